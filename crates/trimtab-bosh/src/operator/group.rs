use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    BOSHDeployment,
    image::ImageTemplate,
    ports::{self, Port},
};
use crate::{Error, InstanceGroup, Job, Manifest, names, runtime};

/// The key of a group's data in its Secret.
pub(super) const KEY: &str = "group.json";

/// An instance group with its names in Kubernetes, all checked before any group's data is written.
pub(super) struct Group {
    pub(super) spec: InstanceGroup,
    /// The name of its workload and Service.
    pub(super) name: String,
    /// The name of the Secret with its data.
    pub(super) secret: String,
    /// Its place in the rollout; none for an errand.
    pub(super) stage: Option<usize>,
    pub(super) containers: Vec<Container>,
    pub(super) ports: Vec<Port>,
    /// The ConfigMap with the built-in runtime, if that runs the jobs.
    pub(super) runtime: Option<String>,
}

impl Group {
    /// The volume with its data.
    pub(super) fn data_volume(&self) -> Value {
        json!({"name": "group", "secret": {"secretName": self.secret}})
    }

    /// The names of the jobs in each of its images.
    pub(super) fn jobs_by_image(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for container in &self.containers {
            jobs.entry(container.image.as_str()).or_default().push(container.job.name.as_str());
        }
        jobs
    }
}

/// Where a container finds its group's data. With `subPath`, a running errand keeps the data that
/// it started with.
pub(super) fn data_mount() -> Value {
    json!({"name": "group", "mountPath": format!("/var/vcap/bosh/{KEY}"), "subPath": KEY, "readOnly": true})
}

/// The ConfigMap with the files of the built-in runtime.
pub(super) fn runtime_files(deployment: &BOSHDeployment) -> String {
    names::runtime_config_map(&deployment.name_any(), "runtime")
}

pub(super) struct Container {
    pub(super) name: String,
    pub(super) job: Job,
    pub(super) image: String,
}

pub(super) fn groups(
    deployment: &BOSHDeployment,
    manifest: &Manifest,
    images: &ImageTemplate,
) -> Result<Vec<Group>, Error> {
    let (workloads, stages) = (names::groups(&deployment.name_any(), manifest)?, manifest.stages());
    let is_builtin = deployment.has_builtin_runtime();
    let group = |spec: &InstanceGroup| {
        let jobs =
            Vec::from_iter(spec.jobs.iter().filter(|job| !(is_builtin && runtime::is_bpm(job))));
        if jobs.is_empty() {
            let problem =
                format!("instance group {:?} has no job to run; add one, or remove it", spec.name);
            return Err(Error::invalid(&manifest.source, problem));
        }
        let names = names::containers(spec)?;
        let container = |job: &Job| {
            if is_builtin {
                runtime::check_folder_name(&manifest.source, "job", &job.name)?;
            }
            let image = images.image(spec, job)?;
            Ok(Container { name: names[&job.name].clone(), job: job.clone(), image })
        };
        Ok(Group {
            spec: spec.clone(),
            name: workloads[&spec.name].clone(),
            secret: format!("{}.instance-group", workloads[&spec.name]),
            stage: stages.iter().position(|stage| stage.iter().any(|it| it.name == spec.name)),
            containers: jobs.into_iter().map(container).collect::<Result<_, Error>>()?,
            ports: ports::of(&manifest.source, spec)?,
            runtime: is_builtin.then(|| runtime_files(deployment)),
        })
    };
    manifest.groups.iter().map(group).collect()
}
