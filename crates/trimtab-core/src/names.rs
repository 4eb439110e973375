//! The labels and annotations that trimtab stores in clusters. They outlive releases.

/// Label on every child: the operator that watches it.
pub const OPERATOR: &str = "trimtab.dev/operator";
/// Label on every child: the uid of its parent, or for a kept child a hash of the parent's name.
pub const OWNER: &str = "trimtab.dev/owner";
/// Label on every child: the step that made it. It routes, and proves nothing.
pub const STEP: &str = "trimtab.dev/step";
/// Annotation on every child: `GROUP/KIND/NAMESPACE/NAME/OWNER` of its parent.
pub const PARENT: &str = "trimtab.dev/parent";
/// Annotation on every applied object: a hash of what was desired.
pub const STAMP: &str = "trimtab.dev/hash";
/// Annotation on a Pod template: a fingerprint of the inputs that roll it.
pub const INPUTS: &str = "trimtab.dev/inputs";
/// Annotation on a restored workload: `NEW=OLD` for each fingerprint that the restore changed.
pub(crate) const INPUTS_ALIAS: &str = "trimtab.dev/inputs-alias";
/// Annotation on a generated child, or on the Secret of an operator's webhooks. When its desired
/// value changes, the content is generated anew.
pub const ROTATION: &str = "trimtab.dev/rotation";
/// Annotation that users set to `"false"` to keep trimtab from deleting an object.
pub const PRUNE: &str = "trimtab.dev/prune";
/// Annotation that users set to `"true"` to pause a parent.
pub const PAUSED: &str = "trimtab.dev/paused";
/// Label that users set to a number on a parent. In a paced rollout, lower ones restart first.
pub const ROLLOUT_ORDER: &str = "trimtab.dev/rollout-order";
/// Annotation that users set to `exists` or `condition=TYPE` to say when an object is ready.
pub const READY_WHEN: &str = "trimtab.dev/ready-when";
/// Label on the members of an ApplySet: the set's id.
pub const SET_MEMBER: &str = "applyset.kubernetes.io/part-of";
/// Annotation on the members of a set: its `NAMESPACE/NAME`, for people to read.
pub const SET: &str = "trimtab.dev/set";
/// Label on the inventory of an ApplySet: the set's id.
pub const SET_ID: &str = "applyset.kubernetes.io/id";
/// The annotation that client-side `kubectl apply` leaves behind.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether `text` is a lower-case DNS name, as API groups and most object names are.
pub fn is_domain(text: &str) -> bool {
    let part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    text.len() <= 253 && text.split('.').all(part)
}
