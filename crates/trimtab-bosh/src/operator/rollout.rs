//! The step that applies the workloads, in the order that `update.serial` gives.

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DynamicObject};
use trimtab_controller::{Error, Result};
use trimtab_core::{Change, Object, Plan};
use trimtab_reconciler::{Handle, Step};
use trimtab_runtime::Error as RuntimeError;

use super::{
    BOSHDeployment, State,
    context::{Context, PassData},
    group::Group,
    metadata::Metadata,
    pod, state, workload,
};
use crate::{error::invalid, names};

pub(super) struct Rollout {
    pub(super) metadata: Metadata,
    pub(super) data: Handle<Secret>,
}

impl Step<BOSHDeployment, PassData> for Rollout {
    type Child = DynamicObject;

    async fn desired(&self, cx: &Context) -> Result<Vec<DynamicObject>> {
        let secrets = cx.children(self.data).await?;
        let mut objects = Vec::new();
        for group in cx.data(|pass| pass.groups.clone()).iter() {
            let unstored = || Error::retry(format!("Secret {} was not stored", group.secret));
            let data =
                secrets.iter().find(|it| it.name_any() == group.secret).ok_or_else(unstored)?;
            objects.extend(workload::objects(&self.metadata, cx.parent(), group, data)?);
        }
        Ok(objects)
    }

    async fn diff(&self, cx: &Context, desired: Vec<Object>) -> Result<Plan> {
        let plan = cx.plan(desired).await?;
        for group in cx.data(|pass| pass.groups.clone()).iter() {
            refuse_migration(&cx.parent().name_any(), group, &plan)?;
        }
        Ok(plan)
    }

    async fn apply(&self, cx: &Context, plan: Plan) -> Result<Plan> {
        let groups = cx.data(|pass| pass.groups.clone());
        // Services and errands start nothing, and go before the first stage.
        let stage = |change: &Change| {
            let group = groups.iter().find(|group| group.name == change.key().name)?;
            group.stage.filter(|_| change.key().kind == "StatefulSet")
        };
        let result = cx.apply_in_stages(plan, stage).await;
        if result.as_ref().err().is_none_or(Error::is_wait) {
            state::reach(cx, State::Deploying)?;
        }
        result.map_err(with_remedy)
    }
}

/// A director moves the disks of a renamed group. A claim cannot be renamed, so here the group would
/// start on empty ones, and the one that has the data would be removed.
fn refuse_migration(deployment: &str, group: &Group, plan: &Plan) -> Result<()> {
    let undesired = || plan.entries().iter().filter(|it| it.desired().is_none());
    let leaves_disks = |former: &&String| {
        let name = names::group(deployment, former);
        undesired().filter_map(Change::live).any(|live| {
            live.key().name == name && live.value()["spec"]["volumeClaimTemplates"][0].is_object()
        })
    };
    match group.spec.migrated_from.iter().find(leaves_disks) {
        Some(former) if group.spec.disk_mib.is_some() => Err(invalid(format!(
            "instance group {:?} is migrated_from {former:?}, whose disks cannot be moved; keep the \
             old name, or put their data in the claims {}-{}-INDEX and remove migrated_from",
            group.spec.name,
            pod::DISK,
            group.name
        ))),
        _ => Ok(()),
    }
}

/// Of all that a manifest decides, only the disks are immutable.
fn with_remedy(error: Error) -> Error {
    let all = error.downcast_ref().map_or(&[][..], RuntimeError::each);
    let explain = |error: &RuntimeError| match error {
        RuntimeError::Immutable { key, fields, .. } => Some(format!(
            "{key}: {} cannot change; undo the edit, or expand its claims and run \
             `kubectl delete statefulset {} --cascade=orphan`",
            fields.join(", "),
            key.name
        )),
        _ => None,
    };
    match all.iter().map(explain).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
        Some(messages) => {
            Error::permanent(messages.join("; ")).with_reason(error.reason().to_owned())
        }
        None => error,
    }
}
