//! The step that tries the templates of each changed group before any group rolls, so that a
//! missing property stops no running instance.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{ResourceExt, api::DynamicObject};
use trimtab_controller::Result;
use trimtab_core::Plan;
use trimtab_reconciler::{Handle, Step};

use super::{
    BOSHDeployment, builtin,
    context::{Context, PassData},
    data::with_each_group,
    group::Group,
    metadata::Metadata,
    pod_status,
};
use crate::names;

/// The annotation of a workload that holds its [`mark`]. Once it is there, the Pod can go.
pub(super) const CHECKED: &str = "bosh.trimtab.dev/checked";

pub(super) struct Checks {
    pub(super) metadata: Metadata,
    pub(super) data: Handle<Secret>,
}

impl Step<BOSHDeployment, PassData> for Checks {
    type Child = Pod;

    async fn desired(&self, cx: &Context) -> Result<Vec<Pod>> {
        let check = |group: &Group, data: &Secret| {
            let mark = mark(group, data);
            if group.spec.instances == 0 || cx.data(|pass| pass.checked.contains(&mark)) {
                return Ok(Vec::new());
            }
            let task = format!("check-{}", group.spec.name);
            let name = names::task_pod(&cx.parent().name_any(), &task, &mark);
            let (mut jobs, count) = (group.jobs_by_image(), instances_to_try(group));
            jobs.values_mut().for_each(|arguments| arguments.insert(0, &count));
            Ok(vec![builtin::task(&self.metadata, cx.parent(), &name, "check", jobs, Some(group))?])
        };
        with_each_group(cx, self.data, check).await
    }

    async fn apply(&self, cx: &Context, plan: Plan) -> Result<Plan> {
        pod_status::apply(cx, plan).await
    }
}

/// The bootstrap instance, and one other.
fn instances_to_try(group: &Group) -> String {
    group.spec.instances.min(2).to_string()
}

/// Differs whenever what is tried does, and tells nothing about the data.
pub(super) fn mark(group: &Group, data: &Secret) -> String {
    let version = [data.uid(), data.resource_version()].map(Option::unwrap_or_default);
    let count = instances_to_try(group);
    let images = group.containers.iter().map(|container| container.image.as_str());
    let parts = Vec::from_iter(
        [&*group.secret, &version[0], &version[1], &count].into_iter().chain(images),
    );
    names::digest(&parts)[..16].to_owned()
}

pub(super) fn marks(workloads: &[DynamicObject]) -> BTreeSet<String> {
    workloads.iter().filter_map(|workload| workload.annotations().get(CHECKED).cloned()).collect()
}
