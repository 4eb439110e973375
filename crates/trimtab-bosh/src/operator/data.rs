//! The step that gives each instance group a Secret with all that its jobs may know.
//!
//! A group rolls when its Secret changes, so the Secret holds nothing about other groups but links.
//!
//! New data goes into a new Secret, which only the new Pod template names. A Pod that restarts
//! before its turn in the rollout so finds the data that belongs to its images, and a bad edit
//! reaches no further than the Pod at which the rollout stops.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use trimtab_controller::{Error, Result};
use trimtab_core::Plan;
use trimtab_reconciler::{Handle, Step};

use super::{
    BOSHDeployment, State,
    context::{Context, PassData, earlier_result, manifest, manifest_groups},
    group::{Group, KEY},
    metadata::Metadata,
    releases, state,
};
use crate::{Links, error::invalid, group_data};

pub(super) struct GroupData(pub(super) Metadata);

impl Step<BOSHDeployment, PassData> for GroupData {
    type Child = Secret;

    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        let (name, namespace) =
            (cx.parent().name_any(), cx.parent().namespace().unwrap_or_default());
        let (manifest, mut groups) = (manifest(cx)?, manifest_groups(cx)?);
        let is_builtin = cx.parent().has_builtin_runtime();
        let gathered = is_builtin.then(|| releases::job_specs(cx, &groups)).transpose()?;
        let specs = gathered.as_ref().unwrap_or(&sources.specs);
        let links = Links::resolve(&manifest, specs, &name, &namespace).map_err(invalid)?;

        let describe = if is_builtin { group_data::for_runtime } else { group_data::for_image };
        let stored = cx.data(|pass| std::mem::take(&mut pass.stored_data));
        let secret = |group: &mut Group| {
            let text = describe(&manifest, &group.spec, &links).to_string();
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

/// What `make` returns for each group and its stored Secret, in a step that comes after `step`.
pub(super) async fn with_each_group<T>(
    cx: &Context,
    step: Handle<Secret>,
    make: impl Fn(&Group, &Secret) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let (secrets, mut made) = (cx.children(step).await?, Vec::new());
    for group in cx.data(|pass| pass.groups.clone()).iter() {
        let unstored = || Error::retry(format!("Secret {} was not stored", group.secret));
        let data = secrets.iter().find(|it| it.name_any() == group.secret).ok_or_else(unstored)?;
        made.extend(make(group, data)?);
    }
    Ok(made)
}
