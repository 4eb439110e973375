//! Keeps a group from starting on the wrong disks. A claim is found by its name alone.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{ResourceExt, core::Expression};
use trimtab_controller::Result;
use trimtab_core::{Change, Object, Plan, internal::workloads::replicas};

use super::{
    context::Context,
    group::Group,
    metadata::DEPLOYMENT_LABEL,
    pod::{DISK, GROUP_LABEL},
};
use crate::{error::invalid, names};

/// A director moves the disks of a renamed group. A claim cannot be renamed, so here the group would
/// start on empty ones, and the one that has the data would be removed.
pub(super) fn refuse_migration(deployment: &str, group: &Group, plan: &Plan) -> Result<()> {
    let undesired = || plan.entries().iter().filter(|it| it.desired().is_none());
    let leaves_disks = |former: &&String| {
        let name = names::group(deployment, former);
        undesired().filter_map(Change::live).any(|live| live.key().name == name && has_disks(live))
    };
    match group.spec.migrated_from.iter().find(leaves_disks) {
        Some(former) if group.spec.disk_mib.is_some() => Err(invalid(format!(
            "instance group {:?} is migrated_from {former:?}, whose disks cannot be moved; keep the \
             old name, or put their data in the claims {}-{}-INDEX and remove migrated_from",
            group.spec.name, DISK, group.name
        ))),
        _ => Ok(()),
    }
}

/// The group `b-c` of a deployment `a` and the group `c` of a deployment `a-b` have the same name,
/// so a new instance of one would take a claim that the other has left.
pub(super) async fn refuse_foreign_claims(cx: &Context, group: &Group, plan: &Plan) -> Result<()> {
    let is_set = |it: &&Change| it.key().kind == "StatefulSet" && it.key().name == group.name;
    let live = plan.entries().iter().find(is_set).and_then(Change::live);
    let with_disks = live.filter(|set| has_disks(set));
    let new = with_disks.map_or(0, replicas)..i64::from(group.spec.instances);
    if group.spec.errand || group.spec.disk_mib.is_none() || new.is_empty() {
        return Ok(());
    }
    let (ours, stem) = (names::label(&cx.parent().name_any()), format!("{DISK}-{}-", group.name));
    let of_group = Expression::Equal(GROUP_LABEL.into(), group.name.clone());
    for claim in cx.list::<PersistentVolumeClaim>(of_group).await? {
        let name = claim.name_any();
        let index = name.strip_prefix(&stem).and_then(|index| index.parse().ok());
        if let Some(other) = claim.labels().get(DEPLOYMENT_LABEL).filter(|other| **other != ours)
            && index.is_some_and(|index| new.contains(&index))
        {
            return Err(invalid(format!(
                "instance group {:?} would take the claim {name} of the deployment {other}; rename the \
                 group, or hand the claim over by setting its label {DEPLOYMENT_LABEL} to {ours}",
                group.spec.name
            )));
        }
    }
    Ok(())
}

fn has_disks(workload: &Object) -> bool {
    workload.value()["spec"]["volumeClaimTemplates"][0].is_object()
}
