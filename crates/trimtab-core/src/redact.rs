//! Keeps a Secret's values out of diffs.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

/// Shorter values would match by chance, and the match would give them away.
const SHORTEST_COPY: usize = 4;

/// Hides the values on both sides of a change, so that it still shows which of them differ.
pub(crate) fn secret(before: &mut Value, after: &mut Value) {
    let mut values = Vec::new();
    for side in [&*before, &*after] {
        for encoded in
            side["data"].as_object().into_iter().flatten().filter_map(|(_, v)| v.as_str())
        {
            let plain =
                STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            values.extend(plain.into_iter().chain([encoded.to_owned()]));
        }
    }
    values.retain(|value| value.len() >= SHORTEST_COPY);

    let (old, new) = (before["data"].clone(), after["data"].clone());
    for (side, other, changed) in
        [(before, new, "(hidden, before)"), (after, old, "(hidden, after)")]
    {
        for (name, value) in entries(side, "/data") {
            let differs = other.get(name).is_some_and(|other| other != value);
            *value = if differs { changed } else { "(hidden)" }.into();
        }
        // Other tools keep copies of the whole object in annotations of their own.
        for (name, value) in entries(side, "/metadata/annotations") {
            let is_copy = |text: &str| values.iter().any(|secret| text.contains(secret));
            let is_ours = name.starts_with("trimtab.dev/");
            if name == crate::names::LAST_APPLIED
                || (!is_ours && value.as_str().is_some_and(is_copy))
            {
                *value = "(hidden)".into();
            }
        }
    }
}

fn entries<'a>(
    object: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Value)> {
    object.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten()
}
