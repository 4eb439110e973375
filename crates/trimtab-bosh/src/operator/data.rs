//! The step that gives each instance group a Secret with all that its jobs may know.
//!
//! A group rolls when its Secret changes, so the Secret holds nothing about other groups but links.
//!
//! New data goes into a new Secret, which only the new Pod template names. A Pod that restarts
//! before its turn in the rollout so finds the data that belongs to its images, and a bad edit
//! reaches no further than the Pod at which the rollout stops.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use trimtab_controller::Result;
use trimtab_core::Plan;
use trimtab_reconciler::Step;

use super::{
    BOSHDeployment, State,
    context::{Context, PassData, earlier_result},
    group::{Group, KEY, groups},
    metadata::Metadata,
    state,
};
use crate::{Instance, Job, Links, Manifest, error::invalid};

pub(super) struct GroupData(pub(super) Metadata);

impl Step<BOSHDeployment, PassData> for GroupData {
    type Child = Secret;

    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        let full = earlier_result(cx, |pass| pass.interpolated.take())?;
        let (name, namespace) =
            (cx.parent().name_any(), cx.parent().namespace().unwrap_or_default());
        let manifest = Manifest::new(&full).map_err(invalid)?;
        let links =
            Links::resolve(&manifest, &sources.specs, &name, &namespace).map_err(invalid)?;
        let mut groups = groups(&name, &manifest, &sources.images).map_err(invalid)?;

        let stored = cx.data(|pass| std::mem::take(&mut pass.stored_data));
        let secret = |group: &mut Group| {
            let mut data = describe(group, &links);
            // Whatever features serde_json is built with, the same data must be the same text.
            data.sort_all_objects();
            let text = data.to_string();
            // Nothing tells when the Jobs of an errand are done with a Secret, so it has only one.
            let immutable = (!group.spec.errand).then_some(true);
            if !group.spec.errand {
                group.secret =
                    format!("{}-{}", group.secret, number(&group.secret, &text, &stored));
            }
            Ok(Secret { immutable, ..self.0.secret(cx.parent(), &group.secret, [(KEY, &*text)])? })
        };
        let secrets = groups.iter_mut().map(secret).collect();
        cx.data(|pass| pass.groups = groups.into());
        secrets
    }

    async fn on_success(&self, cx: &Context, _: &Plan) -> Result<()> {
        state::reach(cx, State::DataGathered)
    }
}

/// The number of the stored Secret `STEM-NUMBER` that holds `text`, or else the next one. A hash of
/// `text` in the name would let anyone who can read the workload test a guess at a credential.
fn number(stem: &str, text: &str, stored: &[Secret]) -> u64 {
    let numbered = stored.iter().filter_map(|secret| {
        let name = secret.metadata.name.as_deref()?;
        let number: u32 = name.strip_prefix(stem)?.strip_prefix('-')?.parse().ok()?;
        Some((u64::from(number), secret))
    });
    let holds_text = |secret: &Secret| {
        let held = secret.data.as_ref().and_then(|data| data.get(KEY));
        secret.metadata.deletion_timestamp.is_none()
            && held.is_some_and(|it| it.0 == text.as_bytes())
    };
    let same = numbered.clone().filter(|(_, secret)| holds_text(secret)).map(|(number, _)| number);
    same.max().or(numbered.map(|(number, _)| number + 1).max()).unwrap_or(1)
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
