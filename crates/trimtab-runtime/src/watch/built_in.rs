//! The built-in relations.

use trimtab_core::{Object, ObjectKey};

use crate::{Kind, Scope};

/// The kinds that the built-in relations lead to from `kind`, at any depth, each with `scope`.
pub(super) fn kinds_below(kind: &Kind, scope: &Scope) -> Vec<(Kind, Scope)> {
    const POD: (&str, &str) = ("v1", "Pod");
    let resource = kind.resource();
    let kinds: &[_] = match (resource.group.as_str(), resource.kind.as_str()) {
        ("apps", "Deployment") => &[("apps/v1", "ReplicaSet"), POD],
        ("apps", "StatefulSet" | "DaemonSet") => &[("apps/v1", "ControllerRevision"), POD],
        ("apps", "ReplicaSet") | ("batch", "Job") => &[POD],
        ("batch", "CronJob") => &[("batch/v1", "Job"), POD],
        ("", "Service") => &[("discovery.k8s.io/v1", "EndpointSlice")],
        ("", "Namespace") => &[("v1", "ServiceAccount")],
        _ => &[],
    };
    kinds.iter().map(|(api_version, kind)| (Kind::new(api_version, kind), scope.clone())).collect()
}

/// How dependents refer to an object: by its uid, or by name to a Namespace, which owns nothing.
pub(super) fn owner_id(key: &ObjectKey, uid: Option<&str>) -> String {
    match key.group_kind() {
        ("", "Namespace") => format!("/{}", key.name),
        _ => uid.unwrap_or_default().to_owned(),
    }
}

/// The [`owner_id`] of each object that `child` is shown under.
pub(super) fn owner_ids_of(child: &Object) -> Vec<String> {
    let key = child.key();
    if key.group_kind() == ("", "ServiceAccount") {
        return key
            .namespace
            .iter()
            .filter(|_| key.name == "default")
            .map(|it| format!("/{it}"))
            .collect();
    }
    let owners = child.value()["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.filter_map(|owner| owner["uid"].as_str().map(str::to_owned)).collect()
}
