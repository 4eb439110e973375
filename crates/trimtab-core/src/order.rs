use std::collections::BTreeMap;

use crate::ObjectKey;

/// When an object is deleted: higher turns first. That is its [`rank`], except that a custom
/// resource goes before the workload that may have to remove its finalizer.
pub fn deletion_turn(key: &ObjectKey) -> u8 {
    2 * rank(key) + u8::from(!key.is_built_in())
}

/// Groups `items` by [`deletion_turn`], in the order of deletion.
pub fn by_deletion_turn<T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> &ObjectKey,
) -> Vec<(u8, Vec<T>)> {
    let mut turns = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        turns.entry(deletion_turn(key(&item))).or_default().push(item);
    }
    turns.into_iter().rev().collect()
}

/// When an object is applied: lower ranks first, and one rank at the same time. Deletion runs in
/// reverse.
pub fn rank(key: &ObjectKey) -> u8 {
    match key.group_kind() {
        _ if is_container(key) => 0,
        ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
        | ("networking.k8s.io", "IngressClass")
        | ("scheduling.k8s.io" | "node.k8s.io" | "storage.k8s.io", _) => 1,
        // Binding a role that does not exist needs the `bind` permission, and a token Secret
        // without its account is deleted.
        ("", "ConfigMap" | "Secret" | "PersistentVolume" | "PersistentVolumeClaim")
        | ("networking.k8s.io", "NetworkPolicy")
        | ("rbac.authorization.k8s.io", _) => 2,
        // These put a workload in the path of other requests, so it comes first.
        ("apiregistration.k8s.io" | "admissionregistration.k8s.io", _) => 4,
        _ => 3,
    }
}

pub(crate) fn is_container(key: &ObjectKey) -> bool {
    matches!(
        key.group_kind(),
        ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_needed_comes_before_what_needs_it() {
        let rbac = "rbac.authorization.k8s.io";
        for (first, then) in [
            (("", "Namespace"), ("", "ServiceAccount")),
            (("apiextensions.k8s.io", "CustomResourceDefinition"), ("example.com", "Namespace")),
            (("", "ServiceAccount"), ("", "Secret")),
            ((rbac, "Role"), (rbac, "RoleBinding")),
            (("", "ConfigMap"), ("apps", "Deployment")),
            (
                ("apps", "Deployment"),
                ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
            ),
            (("", "Service"), ("apiregistration.k8s.io", "APIService")),
        ] {
            let rank = |(group, kind)| rank(&ObjectKey::new(group, kind, None, "x"));
            assert!(rank(first) < rank(then), "{first:?} before {then:?}");
        }
    }
}
