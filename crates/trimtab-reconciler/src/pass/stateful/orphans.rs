//! The Pods of a StatefulSet while it is replaced around them.

use serde_json::{Value, json};
use trimtab_controller::Result;
use trimtab_core::{
    Object,
    internal::{ownership::can_reference, workloads::items},
};
use trimtab_runtime::internal::patch;

use super::replicas::{Source, pods};
use crate::{Context, Parent, decide::growth::ordinals};

fn owners(pod: &Object) -> &[Value] {
    items(&pod.value()["metadata"]["ownerReferences"])
}

/// Makes the parent a second owner of the Pods of `set`, or with `false` no longer. Without that,
/// a parent that is deleted between `set` and its successor would leave the Pods running for ever.
pub(super) async fn set_parent_as_owner<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    set: &Object,
    is_owner: bool,
) -> Result<()> {
    let (pass, parent) = (cx.pass(), cx.pass().parent());
    let Some((uid, set_uid)) = parent.uid().zip(set.uid()) else { return Ok(()) };
    if !can_reference(cx.owner(), set.key()) || !set.is_owned_by(uid) {
        return Ok(());
    }
    let pods = pods(cx, set, if is_owner { Source::Server } else { Source::Cache }).await?;
    let is_due = |pod: &&Object| pod.is_owned_by(set_uid) && pod.is_owned_by(uid) != is_owner;
    for pod in pods.values().filter(is_due) {
        let (api_version, key) = (parent.api_version(), parent.key());
        let ours =
            json!({"apiVersion": api_version, "kind": key.kind, "name": key.name, "uid": uid});
        let others = owners(pod).iter().filter(|owner| owner["uid"] != uid);
        let all = Vec::from_iter(others.chain(is_owner.then_some(&ours)));
        let operation = json!({"op": "add", "path": "/metadata/ownerReferences", "value": all});
        patch(pass.cluster(), pod, pass.field_manager(), vec![operation], false).await?;
    }
    Ok(())
}

/// How many replicas `successor` needs to keep the Pods that its predecessor has left.
pub(super) async fn replicas_to_keep<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    successor: &Object,
) -> Result<i64> {
    let is_orphan = |pod: &Object| {
        !pod.is_terminating() && owners(pod).iter().all(|owner| owner["controller"] != true)
    };
    let pods = pods(cx, successor, Source::Server).await?;
    let last = pods.into_iter().rfind(|(_, pod)| is_orphan(pod));
    Ok(last.map_or(0, |(ordinal, _)| ordinal + 1 - ordinals(successor).start))
}
