//! The least permissions that cover what the components declared.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{
    core::v1::PersistentVolumeClaim, events::v1::Event, rbac::v1::PolicyRule,
    storage::v1::StorageClass,
};
use serde_json::{Value, json};
use trimtab_runtime::Kind;

use crate::{needs::Declaration, server::Installation};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A role called `name` and its binding to the operator's account, in one namespace or across the
/// cluster. Without rules there is neither.
pub fn grant(to: &Installation, name: &str, namespace: Option<&str>, rules: Value) -> Vec<Value> {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let mut metadata = json!({"name": name});
    namespace.inspect(|namespace| metadata["namespace"] = (*namespace).into());
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": to.name, "namespace": to.namespace}],
    });
    if rules == json!([]) { Vec::new() } else { vec![role, binding] }
}

/// The rules for the kinds that `wanted` accepts, one per group and set of verbs.
pub(super) fn rules(declared: &Declaration, wanted: impl Fn(&Kind) -> bool) -> Vec<PolicyRule> {
    let Declaration { parents, needs, .. } = declared;
    let mut verbs = BTreeMap::<(String, String), BTreeSet<&str>>::new();
    let mut allow = |kind: &Kind, subresource: &str, more: &[&'static str]| {
        let resource = kind.resource();
        if wanted(kind) {
            verbs
                .entry((resource.group.clone(), format!("{}{subresource}", resource.plural)))
                .or_default()
                .extend(more);
        }
    };
    for (kind, _) in parents {
        // `patch` stores a finalizer, which any child outside the parent's namespace calls for.
        allow(kind, "", &["get", "list", "watch", "patch"]);
        allow(kind, "/status", &["patch"]);
        if !needs.children.is_empty() {
            // An owner reference with `blockOwnerDeletion` needs this where admission checks it.
            allow(kind, "/finalizers", &["update"]);
        }
        allow(&Kind::of::<Event>(), "", &["create"]);
    }
    needs
        .children
        .iter()
        .for_each(|kind| allow(kind, "", &["get", "list", "watch", "create", "patch", "delete"]));
    needs.retired.iter().for_each(|kind| allow(kind, "", &["get", "list", "watch", "delete"]));
    needs.inputs.iter().for_each(|kind| allow(kind, "", &["get", "list", "watch"]));
    if needs.children.contains(&Kind::of::<PersistentVolumeClaim>()) {
        allow(&Kind::of::<StorageClass>(), "", &["get"]);
    }

    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for ((group, resource), verbs) in verbs {
        resources.entry((group, verbs)).or_default().push(resource);
    }
    let rule = |((group, verbs), resources): ((String, BTreeSet<&str>), Vec<String>)| PolicyRule {
        api_groups: Some(vec![group]),
        resources: Some(resources),
        verbs: verbs.into_iter().map(str::to_owned).collect(),
        ..PolicyRule::default()
    };
    resources.into_iter().map(rule).collect()
}
