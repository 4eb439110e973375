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
    pod, pod_status, scale_down, state, workload,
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

    async fn diff(&self, cx: &Context, mut desired: Vec<Object>) -> Result<Plan> {
        let mut plan = cx.plan(desired.clone()).await?;
        // A preview shows where a scale-down ends.
        if !cx.is_preview() {
            let live = Vec::from_iter(plan.entries().iter().filter_map(Change::live));
            let mut is_scaling_down = false;
            for object in &mut desired {
                let Some(live) = live.iter().find(|it| it.key() == object.key()) else { continue };
                if let Some(next) = scale_down::next(object, live)? {
                    (*object, is_scaling_down) = (next, true);
                }
            }
            if is_scaling_down {
                let live = Vec::from_iter(live.into_iter().cloned());
                plan = cx.plan_against(desired, &live).await?;
            }
        }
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
        match result {
            Err(wait) if wait.is_wait() && cx.parent().has_builtin_runtime() => {
                Err(with_cause(cx, &groups, wait).await?)
            }
            result => result.map_err(with_remedy),
        }
    }
}

/// Says what the Pods behind a wait are doing. The failure of one makes it a stall.
async fn with_cause(cx: &Context, groups: &[Group], wait: Error) -> Result<Error> {
    let deployment = names::label(&cx.parent().name_any());
    let all = &cx.list::<Pod>(Expression::Equal(DEPLOYMENT_LABEL.into(), deployment)).await?;
    let pods = groups.iter().filter(|group| !group.spec.errand).flat_map(|group| {
        let is_member = |pod: &&Pod| pod.labels().get(pod::GROUP_LABEL) == Some(&group.name);
        all.iter().filter(is_member).map(move |pod| (pod, group))
    });
    // The others are about to be replaced, which may be what mends them.
    for (pod, _) in pods.clone().filter(|(pod, group)| is_current(pod, group)) {
        if let Some(failure) = pod_status::failure(pod) {
            let message = format!("Pod {}: {failure}", pod.name_any());
            return Ok(Error::permanent(message).with_reason("ChildFailed"));
        }
    }
    Ok(match pods.filter_map(|(pod, _)| pod_status::activity(pod)).next() {
        Some(activity) => {
            Error::wait(format!("{wait}; {activity}")).with_reason(wait.reason().to_owned())
        }
        None => wait,
    })
}

/// Whether the Pod has its group's current data and images.
fn is_current(pod: &Pod, group: &Group) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let mut secrets =
        spec.volumes.iter().flatten().filter_map(|it| it.secret.as_ref()?.secret_name.as_ref());
    let has_image = |image| spec.containers.iter().any(|it| it.image.as_ref() == Some(image));
    secrets.any(|name| *name == group.secret)
        && group.containers.iter().all(|it| has_image(&it.image))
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
