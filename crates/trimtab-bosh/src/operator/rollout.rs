//! The step that applies the workloads, in the order that `update.serial` gives.

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{ResourceExt, api::DynamicObject, core::Expression};
use trimtab_controller::{Error, Result};
use trimtab_core::{Change, Object, Plan};
use trimtab_reconciler::{Handle, Step};
use trimtab_runtime::Error as RuntimeError;

use super::{
    BOSHDeployment, State,
    context::{Context, PassData},
    data::with_each_group,
    disks,
    group::Group,
    metadata::{DEPLOYMENT_LABEL, Metadata},
    pod, pod_status, state, workload,
};
use crate::names;

pub(super) struct Rollout {
    pub(super) metadata: Metadata,
    pub(super) data: Handle<Secret>,
}

impl Step<BOSHDeployment, PassData> for Rollout {
    type Child = DynamicObject;

    async fn desired(&self, cx: &Context) -> Result<Vec<DynamicObject>> {
        let objects =
            |group: &_, data: &_| workload::objects(&self.metadata, cx.parent(), group, data);
        with_each_group(cx, self.data, objects).await
    }

    async fn diff(&self, cx: &Context, desired: Vec<Object>) -> Result<Plan> {
        let plan = cx.plan(desired).await?;
        for group in cx.data(|pass| pass.groups.clone()).iter() {
            disks::refuse_migration(&cx.parent().name_any(), group, &plan)?;
            disks::refuse_foreign_claims(cx, group, &plan).await?;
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
        if cx.parent().has_builtin_runtime()
            && result.as_ref().is_err_and(Error::is_wait)
            && let Some(failure) = failed_pod(cx, &groups).await?
        {
            return Err(failure);
        }
        result.map_err(with_remedy)
    }
}

/// Why a Pod that already has its group's current data and images does not run. Other Pods are
/// about to be replaced, which may be what mends them.
async fn failed_pod(cx: &Context, groups: &[Group]) -> Result<Option<Error>> {
    let deployment = names::label(&cx.parent().name_any());
    let pods = cx.list::<Pod>(Expression::Equal(DEPLOYMENT_LABEL.into(), deployment)).await?;
    let is_current = |pod: &&Pod, group: &Group| {
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let images = pod.spec.iter().flat_map(|spec| &spec.containers).map(|it| it.image.as_ref());
        let mut images = images.zip(&group.containers);
        pod.labels().get(pod::GROUP_LABEL) == Some(&group.name)
            && volumes
                .any(|it| it.secret.iter().any(|it| it.secret_name.as_ref() == Some(&group.secret)))
            && images.all(|(image, container)| image == Some(&container.image))
    };
    let services = groups.iter().filter(|group| !group.spec.errand);
    let mut current =
        services.flat_map(|group| pods.iter().filter(move |pod| is_current(pod, group)));
    Ok(current.find_map(|pod| {
        let message = format!("Pod {}: {}", pod.name_any(), pod_status::failure(pod)?);
        Some(Error::permanent(message).with_reason("ChildFailed"))
    }))
}

/// Of all that a manifest decides, only whether a group has a disk is immutable.
fn with_remedy(error: Error) -> Error {
    let all = error.downcast_ref().map_or(&[][..], RuntimeError::each);
    let explain = |error: &RuntimeError| match error {
        RuntimeError::Immutable { key, fields, .. } => Some(format!(
            "{key}: {} cannot change; undo the edit, or run \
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
