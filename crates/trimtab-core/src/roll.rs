//! The fingerprint in a Pod template, which rolls a workload when its inputs change.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{
    Object,
    fields::{applied_owner_uids, entries, holds},
    hash::{Digest, canonical},
    managers::{UNTRACKED, label_applier},
    names,
    object::items,
    owner::marked_identity,
};

/// Folds one more input into the fingerprint that rolls a workload.
///
/// `key` is the uid of a Secret, so that whoever can read the workload but not the Secret cannot
/// test a guess at `content`. It is empty for an input that is not secret.
pub fn fingerprint(previous: Option<&str>, key: &str, content: &Value) -> String {
    // HMAC takes a key of any length.
    let digest = Hmac::<Sha256>::new_from_slice(key.as_bytes())
        .map(|mac| mac.chain_update(canonical(&json!([previous, content]))).finalize());
    digest.map(|digest| Digest::truncate(&digest.into_bytes()).hex()).unwrap_or_default()
}

/// `desired` with the fingerprints that `live` had in a backup, if any differ.
///
/// A restore gives each Secret a new uid, and so changes fingerprints whose inputs are the same.
/// The old uids are lost, so that cannot be checked. But the Pods of a restored workload started
/// after the restore, with the inputs as they are. So the first apply records that each new
/// fingerprint stands for the old one, which stays in the template until an input changes.
pub(crate) fn keep_fingerprints(desired: &Object, live: &Object, manager: &str) -> Option<Object> {
    let recorded = live.annotation(names::INPUTS_ALIAS);
    let is_recreated = is_recreated(desired, live, manager);
    if recorded.is_none() && !is_recreated {
        return None;
    }
    let (mut aliased, mut aliases) = (desired.clone(), Vec::new());
    for_each_template(aliased.value_mut(), live.value(), &mut |template, stored| {
        let Some(new) = fingerprint_of(template) else { return };
        let old = if is_recreated && refers_to_secret(stored) {
            fingerprint_of(stored)
        } else {
            recorded.and_then(|all| {
                all.split(',').find_map(|it| it.strip_prefix(new)?.strip_prefix('='))
            })
        };
        if let Some(old) = old.filter(|old| *old != new) {
            aliases.push(format!("{new}={old}"));
            template["metadata"]["annotations"][names::INPUTS] = old.into();
        }
    });
    aliased.set_annotation(names::INPUTS_ALIAS, &aliases.join(","));
    (!aliases.is_empty()).then_some(aliased)
}

/// Whether another tool created the child `live` from a copy, and no reconciler has applied it
/// since. That is not so for an orphan, or a child whose `managedFields` were cleared: their Pods
/// are old, and their Secrets have the same uids.
fn is_recreated(desired: &Object, live: &Object, manager: &str) -> bool {
    if marked_identity(live).is_none_or(|identity| marked_identity(desired) != Some(identity)) {
        return false;
    }
    match label_applier(live, manager) {
        // Removing a reference also removes it from `managedFields`, so these were copied.
        Some(entry) => applied_owner_uids(entry).any(|uid| !live.is_owned_by(&uid)),
        None => {
            let has_set_label = |entry: &Value| {
                entry["manager"] != UNTRACKED && holds(entry, &["metadata", "labels", names::OWNER])
            };
            live.label(names::OWNER) != desired.label(names::OWNER)
                || entries(live).iter().any(has_set_label)
        }
    }
}

fn fingerprint_of(template: &Value) -> Option<&str> {
    template["metadata"]["annotations"][names::INPUTS].as_str()
}

/// Visits each Pod template with a fingerprint, and what `live` has in its place. A custom
/// resource can have templates anywhere.
fn for_each_template(
    desired: &mut Value,
    live: &Value,
    visit: &mut impl FnMut(&mut Value, &Value),
) {
    match desired {
        template if fingerprint_of(template).is_some() => visit(template, live),
        Value::Object(map) => {
            map.iter_mut().for_each(|(field, it)| for_each_template(it, &live[field], visit));
        }
        Value::Array(list) => {
            list.iter_mut()
                .zip(items(live))
                .for_each(|(it, live)| for_each_template(it, live, visit));
        }
        _ => {}
    }
}

/// The fingerprint of a template that uses no Secret depends on no uid, so it can be trusted.
fn refers_to_secret(value: &Value) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(field, below)| field.starts_with("secret") || refers_to_secret(below))
        || items(value).iter().any(refers_to_secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(parent: &str, fingerprint: &str, volume: &str, mut metadata: Value) -> Object {
        metadata["name"] = "web".into();
        metadata["labels"][names::OWNER] = parent.into();
        metadata["annotations"][names::PARENT] = format!("a.b/Kiln/yard/small/{parent}").into();
        let pod = json!({"volumes": [{volume: {}}]});
        let template =
            json!({"metadata": {"annotations": {names::INPUTS: fingerprint}}, "spec": pod});
        let spec = json!({"template": template});
        Object::new(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn only_a_restored_workload_keeps_its_fingerprint_and_only_until_an_input_changes() {
        let held = |manager: &str, operation: &str, references: Value| {
            let labels = json!({format!("f:{}", names::OWNER): {}});
            let fields =
                json!({"f:metadata": {"f:labels": labels, "f:ownerReferences": references}});
            json!({"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]})
        };
        let (none, reference) = (Value::Null, json!({r#"k:{"uid":"1"}"#: {}}));
        let alias = |text: &str| json!({"annotations": {names::INPUTS_ALIAS: text}});
        #[rustfmt::skip]
        let cases = [
            ("restored with managedFields", "1", "secret", held("us", "Apply", reference), true),
            ("restored without", "1", "secret", held("backup", "Update", none.clone()), true),
            ("restored untracked", "1", "secret", json!({}), true),
            ("restored under the same parent", "2", "secret", held("backup", "Update", none.clone()), true),
            ("restored, with no Secret", "1", "configMap", held("backup", "Update", none.clone()), false),
            ("orphaned", "1", "secret", held("us", "Apply", none.clone()), false),
            ("a former manager's", "2", "secret", held("former", "Apply", none.clone()), false),
            ("managedFields cleared", "2", "secret", json!({}), false),
            ("cleared, then applied by another", "2", "secret", held(UNTRACKED, "Update", none), false),
            ("taken back", "2", "secret", alias("new=old"), true),
            ("taken back, and an input changed", "2", "secret", alias("earlier=old"), false),
        ];
        for (case, parent, volume, metadata, is_kept) in cases {
            let desired = workload("2", "new", volume, json!({}));
            let kept =
                keep_fingerprints(&desired, &workload(parent, "old", volume, metadata), "us");
            let expected = is_kept.then(|| workload("2", "old", volume, alias("new=old")));
            assert_eq!(kept, expected, "{case}");
        }
    }

    #[test]
    fn the_fingerprint_is_pinned_because_a_change_rolls_every_workload() {
        assert_eq!(fingerprint(None, "", &json!({"a": "1"})), "cf97469a788cfa8487405e0d43ec5c9f");
        assert_eq!(
            fingerprint(Some("x"), "uid", &json!({"a": "1"})),
            "e9568c13b7cb24b7e12b75281e009d05"
        );
    }
}
