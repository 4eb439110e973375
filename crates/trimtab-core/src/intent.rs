//! Tells a change of what is desired from a repair of what someone else has changed.

use serde_json::Value;

use crate::{
    Change, Object, ObjectKey, fields, names,
    object::{items, pairs},
};

/// Whether the change applies again what was applied last.
pub fn is_repair(change: &Change) -> bool {
    let (Some(desired), Some(live)) = (change.desired(), change.live()) else { return false };
    // The stamp leaves a Secret's values out. Whoever else changes one becomes its manager.
    let has_new_value = || {
        let (ours, wanted) =
            (fields::owned_part(live, desired.manager()), desired.object().value());
        pairs(&ours["data"]).any(|(key, value)| wanted["data"][key] != *value)
    };
    change.stamp() == live.annotation(names::STAMP) && !(live.key().is_secret() && has_new_value())
}

/// Differs whenever what the change desires does. It covers a Secret's values, so never show it.
pub fn intent(change: &Change) -> String {
    match (change.desired(), change.live()) {
        (Some(desired), _) => desired.digest.hex(),
        (None, Some(_)) => String::new(),
        (None, None) => change.diff(),
    }
}

/// The fields of `live` that `manager` has applied and still holds, without the stamp.
pub fn applied_part(live: &Object, manager: &str) -> Option<Object> {
    let mut part = fields::owned_part(live, manager);
    part["metadata"].get_mut("annotations")?.as_object_mut()?.remove(names::STAMP);
    Object::new(part).ok()
}

/// Whether `workload` mounts this ConfigMap or Secret, or takes variables from it.
pub fn reads_config(workload: &Object, config: &ObjectKey) -> bool {
    fn refers(value: &Value, prefix: &str, name: &str) -> bool {
        let is_reference = |(field, below): (&String, &Value)| {
            let has_name = below["name"] == name || below["secretName"] == name;
            (field.starts_with(prefix) && has_name) || refers(below, prefix, name)
        };
        pairs(value).any(is_reference) || items(value).iter().any(|it| refers(it, prefix, name))
    }
    let prefix = match config.group_kind() {
        ("", "ConfigMap") => "configMap",
        ("", "Secret") => "secret",
        _ => return false,
    };
    workload.key().namespace == config.namespace
        && refers(&workload.value()["spec"], prefix, &config.name)
}
