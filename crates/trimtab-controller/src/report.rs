//! Works out the status that a pass leaves, and whether it has to be written.

use serde_json::{Map, Value, json};
use trimtab_core::{
    Object,
    internal::{applying::owned_status, text::is_qualified_name},
    names,
};

use crate::{Error, rollout::ROLLOUT};

/// Well under the API's limit of 32 KiB, so that a parent with many steps stays small.
const LONGEST_MESSAGE: usize = 2000;

/// The conditions that the controller sets itself.
pub(crate) const OVERALL: [&str; 4] = ["Ready", "Reconciling", "Stalled", "Paused"];

/// A condition, before it has its time and generation.
#[derive(Clone, Debug)]
pub(crate) struct NewCondition {
    pub(crate) type_: String,
    pub(crate) holds: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl NewCondition {
    pub(crate) fn new(type_: &str, holds: bool, reason: &str, message: &str) -> Self {
        // The server would refuse the whole status for one malformed reason.
        let reason: String = reason.chars().filter(char::is_ascii_alphanumeric).take(128).collect();
        let reason = if reason.starts_with(|c: char| c.is_ascii_alphabetic()) {
            reason
        } else {
            "Unknown".into()
        };
        Self { type_: type_.to_owned(), holds, reason, message: clip(message, LONGEST_MESSAGE) }
    }

    /// `Ready`, `Reconciling` and `Stalled`.
    pub(crate) fn overall(error: Option<&Error>) -> [Self; 3] {
        let (reason, message) =
            error.map_or(("Reconciled", String::new()), |it| (it.reason(), it.to_string()));
        let stalled = error.is_some_and(Error::is_permanent);
        let abnormal =
            |type_, holds| Self::new(type_, holds, reason, if holds { &message } else { "" });
        [
            Self::new("Ready", error.is_none(), reason, &message),
            abnormal("Reconciling", error.is_some() && !stalled),
            abnormal("Stalled", stalled),
        ]
    }
}

/// Whether this can be the type of a condition, and is not one that the controller sets itself.
pub fn is_free_condition(type_: &str) -> bool {
    is_qualified_name(type_) && !OVERALL.contains(&type_) && type_ != ROLLOUT
}

pub(crate) fn is_paused(parent: &Object) -> bool {
    !parent.is_terminating()
        && parent.annotation(names::PAUSED).is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

pub(crate) fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes - '…'.len_utf8())])
}

/// How far a pass came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// To its end, so a condition that it did not set is obsolete.
    Complete,
    /// Part of the way, so such a condition stays.
    Partial,
    /// It did not look at this generation.
    Paused,
    /// The kind has no conditions.
    FieldsOnly,
}

/// The status to apply; `None` if that would change nothing.
///
/// `fields` is the whole status as the user's type has it. Of that, only what we own or what
/// differs is applied, so that other writers keep their fields.
pub(crate) fn status(
    live: &Object,
    manager: &str,
    fields: &Value,
    reported: &[NewCondition],
    extent: Extent,
    now: &str,
) -> Option<Value> {
    let (stored, owned) = (&live.value()["status"], owned_status(live, manager));
    let mut status = Map::new();
    let is_field = |name: &str| extent == Extent::FieldsOnly || name != "conditions";
    for (name, value) in present(fields).filter(|(name, _)| is_field(name)) {
        let is_same = same(value, &stored[name]);
        if !is_same || owned.contains_key(name) {
            status.insert(
                name.clone(),
                if is_same { stored[name].clone() } else { without_nulls(value) },
            );
        }
    }

    if extent != Extent::FieldsOnly {
        let mut conditions: Vec<_> = reported.iter().map(|new| condition(live, new, now)).collect();
        let earlier = owned.get("conditions").and_then(Value::as_array).into_iter().flatten();
        let stays = |old: &&Value| {
            extent != Extent::Complete
                && old["type"] != "Paused"
                && old["type"] != ROLLOUT
                && !reported.iter().any(|new| old["type"] == *new.type_)
        };
        conditions.extend(earlier.filter(stays).cloned());
        status.insert("conditions".into(), conditions.into());
        if let Some(generation) = live.generation().filter(|_| extent != Extent::Paused) {
            status.insert("observedGeneration".into(), generation.into());
        }
    }
    let status = Value::Object(status);
    (!same(&status, &Value::Object(owned))).then_some(status)
}

/// Whether someone else has written the `Ready` condition, as a second operator would.
pub(crate) fn is_contested(live: &Object, manager: &str) -> bool {
    let owned = owned_status(live, manager);
    let ours = owned.get("conditions").and_then(Value::as_array);
    live.condition("Ready").is_some_and(|ready| ours.is_none_or(|ours| !ours.contains(ready)))
}

/// Whether `status` differs from the stored one in nothing but the messages of its conditions.
pub(crate) fn only_rewords(live: &Object, manager: &str, status: &Value) -> bool {
    let bare = |mut status: Value| {
        let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
        let conditions = conditions.into_iter().flatten().filter_map(Value::as_object_mut);
        conditions.for_each(|condition| drop(condition.remove("message")));
        status
    };
    same(&bare(status.clone()), &bare(owned_status(live, manager).into()))
}

fn condition(live: &Object, new: &NewCondition, now: &str) -> Value {
    let status = if new.holds { "True" } else { "False" };
    let earlier = live.condition(&new.type_).filter(|earlier| earlier["status"] == status);
    let since = earlier.and_then(|earlier| earlier["lastTransitionTime"].as_str()).unwrap_or(now);
    let mut condition = json!({
        "type": new.type_, "status": status, "reason": new.reason, "message": new.message,
        "lastTransitionTime": since,
    });
    if let Some(generation) = live.generation() {
        condition["observedGeneration"] = generation.into();
    }
    condition
}

/// The fields of a map that are not null.
fn present(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(_) => {
            present(value).map(|(name, it)| (name.clone(), without_nulls(it))).collect()
        }
        Value::Array(list) => list.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

fn same(one: &Value, other: &Value) -> bool {
    one == other || (present(one).count() == present(other).count() && normal(one) == normal(other))
}

/// A form in which values that mean the same are equal. A list whose items only moved counts as
/// the same: one gathered from a hash map would otherwise be rewritten in every pass.
fn normal(value: &Value) -> Value {
    match value {
        Value::Object(_) => {
            let mut entries: Vec<_> = present(value).collect();
            entries.sort_unstable_by_key(|(name, _)| *name);
            entries.into_iter().map(|(name, it)| (name.clone(), normal(it))).collect()
        }
        Value::Array(list) => {
            let mut items: Vec<_> = list.iter().map(normal).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        // The server stores 1.0 as 1.
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok());
            whole.map_or_else(|| value.clone(), Value::from)
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parent(status: &Value, owned: &Value) -> Object {
        let entry = json!({"manager": "us", "operation": "Apply", "subresource": "status", "fieldsV1": {"f:status": owned}});
        let metadata = json!({"name": "x", "generation": 1, "managedFields": [entry]});
        Object::new(
            json!({"apiVersion": "a.b/v1", "kind": "Kiln", "metadata": metadata, "status": status}),
        )
        .unwrap()
    }

    #[test]
    fn only_our_own_or_changed_fields_are_applied() {
        let live = parent(&json!({"ours": [1, 2], "theirs": 1.0}), &json!({"f:ours": {}}));
        for (case, fields, expected) in [
            ("no change", json!({"ours": [1, 2], "theirs": 1.0, "unset": null}), None),
            ("a shuffle", json!({"ours": [2, 1], "theirs": 1}), None),
            ("an edit", json!({"ours": [3], "theirs": 1}), Some(json!({"ours": [3]}))),
            (
                "a new field",
                json!({"ours": [2, 1], "new": 0}),
                Some(json!({"ours": [1, 2], "new": 0})),
            ),
            ("a cleared field", json!({"ours": null}), Some(json!({}))),
        ] {
            assert_eq!(
                status(&live, "us", &fields, &[], Extent::FieldsOnly, "now"),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_new_message_alone_is_a_rewording() {
        let with =
            |reason, message| json!({"conditions": [{"reason": reason, "message": message}]});
        let live = parent(&with("Progressing", "1 of 3"), &json!({"f:conditions": {}}));
        assert!(only_rewords(&live, "us", &with("Progressing", "2 of 3")));
        assert!(!only_rewords(&live, "us", &with("Failed", "1 of 3")));
    }

    #[test]
    fn a_conditions_time_moves_only_with_its_status() {
        let ready = |holds, message| NewCondition::new("Ready", holds, "Why", message);
        let before = condition(&parent(&json!({}), &json!({})), &ready(true, "a"), "then");
        let live = parent(&json!({"conditions": [before]}), &json!({}));
        assert_eq!(condition(&live, &ready(true, "b"), "now")["lastTransitionTime"], "then");
        assert_eq!(condition(&live, &ready(false, "a"), "now")["lastTransitionTime"], "now");
    }
}
