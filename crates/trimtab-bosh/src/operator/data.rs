//! The step that gives each instance group a Secret with all that its jobs may know.
//!
//! A group rolls when its Secret changes, so the Secret holds nothing about other groups but links.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use trimtab_controller::Result;
use trimtab_core::Plan;
use trimtab_reconciler::Step;

use super::{BOSHDeployment, Context, Namer, State, Work, handed, invalid, state};
use crate::{
    Error, ImageTemplate, Manifest,
    links::{Instance, Links},
    manifest::{InstanceGroup, Job},
    names,
};

pub(super) const KEY: &str = "group.json";

/// An instance group with its names in Kubernetes, all checked before any group's data is written.
pub(super) struct Group {
    pub(super) spec: InstanceGroup,
    /// The deployment's name in the manifest.
    pub(super) deployment: String,
    /// The name of its workload and Service.
    pub(super) name: String,
    /// Its place in the rollout; none for an errand.
    pub(super) stage: Option<usize>,
    pub(super) containers: Vec<Container>,
}

pub(super) struct Container {
    pub(super) name: String,
    pub(super) job: String,
    pub(super) image: String,
}

impl Group {
    pub(super) fn secret(&self) -> String {
        format!("{}.instance-group", self.name)
    }
}

pub(super) struct Gather(pub(super) Namer);

impl Step<BOSHDeployment, Work> for Gather {
    type Child = Secret;

    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        let sources = handed(cx, |work| work.sources.clone())?;
        let full = handed(cx, |work| work.interpolated.take())?;
        let (name, namespace) =
            (cx.parent().name_any(), cx.parent().namespace().unwrap_or_default());
        let manifest = Manifest::new(&full).map_err(invalid)?;
        let links =
            Links::resolve(&manifest, &sources.specs, &name, &namespace).map_err(invalid)?;
        let groups = groups(&name, &manifest, &sources.images).map_err(invalid)?;

        let secret = |group: &Group| {
            let mut data = describe(group, &links);
            // Whatever features serde_json is built with, the same data must be the same text.
            data.sort_all_objects();
            self.0.secret(cx.parent(), &group.secret(), [(KEY, &*data.to_string())])
        };
        let secrets = groups.iter().map(secret).collect();
        cx.data(|work| work.groups = groups.into());
        secrets
    }

    async fn on_success(&self, cx: &Context, _: &Plan) -> Result<()> {
        state::reach(cx, State::DataGathered)
    }
}

fn groups(name: &str, manifest: &Manifest, images: &ImageTemplate) -> Result<Vec<Group>, Error> {
    let (workloads, stages) = (names::groups(name, manifest)?, manifest.stages());
    let group = |spec: &InstanceGroup| {
        if spec.jobs.is_empty() {
            let problem =
                format!("instance group {:?} has no job to run; add one, or remove it", spec.name);
            return Err(Error::invalid(&manifest.source, problem));
        }
        let names = names::containers(spec)?;
        let container = |job: &Job| {
            let image = images.image(spec, job)?;
            Ok(Container { name: names[&job.name].clone(), job: job.name.clone(), image })
        };
        Ok(Group {
            spec: spec.clone(),
            deployment: manifest.name.clone(),
            name: workloads[&spec.name].clone(),
            stage: stages.iter().position(|stage| stage.iter().any(|it| it.name == spec.name)),
            containers: spec.jobs.iter().map(container).collect::<Result<_, Error>>()?,
        })
    };
    manifest.groups.iter().map(group).collect()
}

fn describe(group: &Group, links: &Links) -> Value {
    let name = &group.spec.name;
    let job = |job: &Job| {
        let consumed = links.consumed_by(name, &job.name).map(|(name, link)| {
            let (instances, properties) = (instances(&link.instances), link.properties.value());
            let link =
                json!({"address": link.address, "instances": instances, "properties": properties});
            (name.to_owned(), link)
        });
        json!({
            "name": job.name,
            "release": {"name": job.release.name, "version": job.release.version},
            "properties": job.properties.value(),
            "links": consumed.collect::<Map<_, _>>(),
        })
    };
    json!({
        "deployment": group.deployment,
        "name": name,
        "instances": instances(links.instances(name)),
        "jobs": group.spec.jobs.iter().map(job).collect::<Value>(),
    })
}

fn instances(instances: &[Instance]) -> Value {
    let describe = |it: &Instance| json!({"index": it.index, "address": it.address, "bootstrap": it.index == 0});
    instances.iter().map(describe).collect()
}
