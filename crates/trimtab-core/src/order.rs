use std::collections::BTreeMap;

use crate::{
    Object, ObjectKey,
    object::{is_container, items},
    selector::selects,
};

const CLUSTER_ROLE: (&str, &str) = ("rbac.authorization.k8s.io", "ClusterRole");

/// When an object is deleted: higher turns first. That is its [`rank`], except that a custom
/// resource goes before the workload that may have to remove its finalizer.
pub fn deletion_turn(key: &ObjectKey) -> u8 {
    2 * rank(key) + u8::from(!key.is_built_in())
}

/// Groups `items` into those that are deleted at the same time, in order, each group with its
/// [`deletion_turn`].
pub fn by_deletion_turn<T>(
    items: impl IntoIterator<Item = T>,
    live: impl Fn(&T) -> &Object,
) -> Vec<(u8, Vec<T>)> {
    let mut turns = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        turns.entry(deletion_turn(live(&item).key())).or_default().push(item);
    }
    let mut groups = Vec::new();
    for (turn, mut left) in turns.into_iter().rev() {
        // When a part goes, the aggregation controller applies the role that it was part of, and
        // so would create that again. Roles that aggregate each other go together.
        while !left.is_empty() {
            let all = left.iter().map(&live);
            let roles: Vec<_> = all.filter(|it| is_aggregated(it)).cloned().collect();
            let is_part = |item: &T| roles.iter().any(|role| aggregates(role, live(item)));
            let (parts, rest): (Vec<_>, Vec<_>) = left.into_iter().partition(is_part);
            let (now, later) = if rest.is_empty() { (parts, rest) } else { (rest, parts) };
            groups.push((turn, now));
            left = later;
        }
    }
    groups
}

/// Whether it is a ClusterRole whose rules a controller gathers from others.
pub fn is_aggregated(live: &Object) -> bool {
    live.key().group_kind() == CLUSTER_ROLE && live.value()["aggregationRule"].is_object()
}

fn aggregates(role: &Object, part: &Object) -> bool {
    let selectors = items(&role.value()["aggregationRule"]["clusterRoleSelectors"]);
    part.key().group_kind() == CLUSTER_ROLE
        && part.key() != role.key()
        && selectors.iter().any(|selector| selects(selector, &part.metadata()["labels"]))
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
