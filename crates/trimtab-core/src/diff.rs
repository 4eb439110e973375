//! The text of a change.

use std::fmt::Write;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::{
    ObjectKey, names,
    object::{items, pairs},
    redact,
    text::printable,
    yaml,
};

/// `Null` stands for an object that is not there.
pub(crate) fn text(key: &ObjectKey, mut before: Value, mut after: Value) -> String {
    if [&before, &after].into_iter().any(|side| redact::is_meant_as_secret(key, side)) {
        (before, after) = redact::change(&before, &after);
    }
    lines(&render(before), &render(after))
}

/// The same for two values that are no objects.
pub(crate) fn of_states(before: &Value, after: &Value) -> String {
    let render =
        |state: &Value| if state.is_null() { String::new() } else { yaml::to_string(state) };
    lines(&render(before), &render(after))
}

fn lines(before: &str, after: &str) -> String {
    let diff = TextDiff::from_lines(before, after);
    let mut out = String::new();
    for (index, hunk) in diff.grouped_ops(3).iter().enumerate() {
        if index > 0 {
            out.push_str(" ...\n");
        }
        for line in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            let sign = match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            let _ = writeln!(out, "{sign}{}", printable(line.value().trim_end_matches('\n')));
        }
    }
    out
}

fn render(mut object: Value) -> String {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
        return String::new();
    };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        // The stamp changes with everything else, and says nothing.
        annotations.remove(names::STAMP);
        if let Some(copy) = annotations.get_mut(names::LAST_APPLIED) {
            *copy = "(a copy of the object)".into();
        }
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    yaml::to_string(&object)
}

/// The part of `live` to show beside `desired` when the server has not merged the two: what is
/// desired now, and what we `owned` before.
pub(crate) fn comparable(owned: &Value, live: &Value, desired: &Value) -> Value {
    match (live, desired) {
        (Value::Object(live), Value::Object(_)) => live
            .iter()
            .filter_map(|(field, value)| match desired.get(field) {
                Some(wanted) => Some((field.clone(), comparable(&owned[field], value, wanted))),
                None => Some((field.clone(), owned.get(field)?.clone())),
            })
            .collect(),
        (Value::Array(live), Value::Array(desired)) if live.len() == desired.len() => {
            let owned = if items(owned).len() == live.len() { owned } else { &Value::Null };
            (0..live.len()).map(|at| comparable(&owned[at], &live[at], &desired[at])).collect()
        }
        _ => live.clone(),
    }
}

/// Adds the paths of the fields and list items that `stored` has and `without` lacks.
pub(crate) fn surplus(stored: &Value, without: &Value, path: &str, found: &mut Vec<String>) {
    for (field, value) in pairs(stored) {
        let path = if path.is_empty() { field.clone() } else { format!("{path}.{field}") };
        match without.get(field) {
            None if value.as_object().is_none_or(serde_json::Map::is_empty) => found.push(path),
            other => surplus(value, other.unwrap_or(&Value::Null), &path, found),
        }
    }
    for (index, item) in items(stored).iter().enumerate() {
        let is_match =
            |it: &&Value| *it == item || it.get("name").is_some_and(|it| *it == item["name"]);
        let aligned = without.get(index).filter(|_| items(without).len() == items(stored).len());
        let path = format!("{path}[{index}]");
        match items(without).iter().find(is_match).or(aligned) {
            Some(other) => surplus(item, other, &path, found),
            None => found.push(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_shows_which_keys_change_and_no_values() {
        let secret = |data: Value| {
            let annotations =
                json!({names::LAST_APPLIED: data.to_string(), "copy": "pin=plum-4471"});
            json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": data})
        };
        let before = secret(json!({"pin": "cGx1bS00NDcx", "same": "c2FtZQ==", "old": "b2xk"}));
        let after = secret(json!({"pin": "cGVhci05OTAy", "same": "c2FtZQ=="}));
        let text = text(&ObjectKey::new("", "Secret", None, "till"), before, after);
        for line in [
            "-  old: (hidden)",
            "-  pin: (hidden, before)",
            "+  pin: (hidden, after)",
            "   same: (hidden)",
        ] {
            assert!(text.lines().any(|shown| shown == line), "{line} in\n{text}");
        }
        for value in ["plum", "cGx1", "cGVh", "c2Ft", "b2xk"] {
            assert!(!text.contains(value), "{text}");
        }
    }

    #[test]
    fn a_local_diff_shows_neither_defaults_nor_the_fields_of_others() {
        let live = json!({"ports": [{"port": 80, "protocol": "TCP"}], "dropped": 1, "theirs": 2});
        let owned = json!({"ports": [{"port": 80}], "dropped": 1});
        let desired = json!({"ports": [{"port": 81}]});
        assert_eq!(comparable(&owned, &live, &desired), owned);
    }
}
