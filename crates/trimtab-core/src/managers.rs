//! Tells an object's field managers apart: reconcilers, deployment tools and restorers.

use serde_json::Value;

use crate::{
    Object,
    fields::{entries, holds, is_applied_by, subresource},
    names,
};

/// The server's name for the manager of whatever an object had before fields were tracked.
pub(crate) const UNTRACKED: &str = "before-first-apply";

/// The labels that only trimtab sets, and by which a restorer is therefore known. A parent's uid
/// changes in a restore, and the restorer then loses the owner label, but not the operator label.
pub(crate) const MARKS: [&str; 3] = [names::SET_MEMBER, names::OWNER, names::OPERATOR];

/// Who else holds fields that came from a manifest.
pub const MANIFEST_MANAGERS: &[&str] = &[
    "Terraform",
    "argocd-application-controller",
    "argocd-controller",
    UNTRACKED,
    "helm",
    "helm-controller",
    "kapp",
    "kubectl",
    "kustomize-controller",
];

pub(crate) fn is_other(entry: &Value, manager: &str) -> bool {
    subresource(entry).is_empty() && !is_applied_by(entry, manager, "")
}

pub(crate) fn is_named(entry: &Value, names: &[&str]) -> bool {
    names.iter().any(|name| entry["manager"] == *name)
}

/// Whether one of the `former` managers, other than `manager`'s applies, holds fields of `live`.
pub fn has_manager(live: &Object, manager: &str, former: &[&str]) -> bool {
    entries(live).iter().any(|entry| is_other(entry, manager) && is_named(entry, former))
}

/// The entry of the reconciler that applied the owner label, be that `manager` or another. A
/// deployment tool that applied the label has only restored the object.
pub(crate) fn label_applier<'a>(live: &'a Object, manager: &str) -> Option<&'a Value> {
    entries(live).iter().find(|entry| {
        entry["operation"] == "Apply"
            && holds(entry, &["metadata", "labels", names::OWNER])
            && (entry["manager"] == manager || !is_named(entry, MANIFEST_MANAGERS))
    })
}

/// The managers that hold one of trimtab's labels without having applied it as `manager`. A tool
/// that restores a backup becomes the manager of every field in this way.
pub fn restorers<'a>(live: &'a Object, manager: &str) -> Vec<&'a str> {
    let is_restorer = |entry: &&Value| {
        is_other(entry, manager) && MARKS.iter().any(|it| holds(entry, &["metadata", "labels", it]))
    };
    entries(live).iter().filter(is_restorer).filter_map(|it| it["manager"].as_str()).collect()
}
