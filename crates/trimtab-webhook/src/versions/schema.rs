//! What a conversion needs to know from a version's OpenAPI schema.

use serde_json::{Map, Value, json};
use trimtab_core::internal::workloads::items;

/// Two sets of values for missing fields, which differ wherever the schema allows.
#[derive(Clone, Copy)]
pub(super) enum Placeholders {
    First,
    Second,
}

/// The schema of a field of an object, or of an entry of a map.
pub(super) fn of_field<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

/// Gives a placeholder to each field that `value` lacks and a whole object has: those that are
/// required, and those with a default.
pub(super) fn fill(mut value: Value, schema: &Value, with: Placeholders) -> Value {
    match &mut value {
        Value::Object(fields) => {
            let is_unset = |field: &Value, schema: &Value| {
                field.is_null() && schema["type"].is_string() && schema["nullable"] != true
            };
            fields.retain(|name, field| !is_unset(field, of_field(schema, name)));
            let has = |name: &Value| name.as_str().is_some_and(|name| fields.contains_key(name));
            // A Rust enum with data is one of several sets of required fields.
            let variants = items(&schema["oneOf"]);
            let begun = variants.iter().find(|it| items(&it["required"]).iter().any(has));
            let schemas = begun.or(pick(variants, with)).into_iter().chain([schema]);
            let required = schemas.flat_map(|it| items(&it["required"])).filter_map(Value::as_str);
            let properties = schema["properties"].as_object().into_iter().flatten();
            let defaulted = properties
                .filter(|(_, it)| !it["default"].is_null())
                .map(|(name, _)| name.as_str());
            for name in required.chain(defaulted) {
                fields.entry(name).or_insert_with(|| placeholder(of_field(schema, name), with));
            }
            for (name, field) in fields {
                *field = fill(field.take(), of_field(schema, name), with);
            }
        }
        Value::Array(list) => {
            list.iter_mut().for_each(|it| *it = fill(it.take(), &schema["items"], with))
        }
        _ => {}
    }
    value
}

fn pick<T>(values: &[T], with: Placeholders) -> Option<&T> {
    match with {
        Placeholders::First => values.first(),
        Placeholders::Second => values.last(),
    }
}

fn placeholder(schema: &Value, with: Placeholders) -> Value {
    let (default, mut values) = (&schema["default"], examples(schema));
    if !default.is_null() {
        values.retain(|it| it != default);
        values.insert(0, default.clone());
    }
    pick(&values, with).cloned().unwrap_or_default()
}

/// Values that decode as the schema's Rust type, once they are [filled](fill). There are at least
/// two, if it has as many.
pub(super) fn examples(schema: &Value) -> Vec<Value> {
    let listed = Vec::from_iter(items(&schema["enum"]).iter().filter(|it| !it.is_null()).cloned());
    let least = schema["minimum"].as_f64().unwrap_or(0.0).max(0.0) as i64;
    let pair = match (schema["type"].as_str(), schema["format"].as_str()) {
        _ if !listed.is_empty() => return listed,
        (Some("object"), _) if schema["additionalProperties"].is_object() => {
            json!([{}, {"1": placeholder(&schema["additionalProperties"], Placeholders::Second)}])
        }
        (Some("object"), _) => json!([{}]),
        (Some("array"), _) => json!([[], [placeholder(&schema["items"], Placeholders::Second)]]),
        (Some("boolean"), _) => json!([false, true]),
        (Some("integer" | "number"), _) => json!([least, least.saturating_add(1)]),
        (_, Some("date-time")) => json!(["1970-01-01T00:00:00Z", "1971-01-01T00:00:00Z"]),
        (_, Some("date")) => json!(["1970-01-01", "1971-01-01"]),
        (_, Some("ip" | "ipv4")) => json!(["192.0.2.0", "192.0.2.1"]),
        (_, Some("ipv6")) => json!(["2001:db8::", "2001:db8::1"]),
        (_, Some("uri")) => json!(["https://a.invalid/", "https://b.invalid/"]),
        (_, Some("uuid")) => {
            json!([0, 1].map(|n| format!("00000000-0000-0000-0000-00000000000{n}")))
        }
        (_, Some("byte")) => json!(["", "MQ=="]),
        _ => json!(["", "1"]),
    };
    items(&pair).to_vec()
}

/// What two values have in common, if anything.
pub(super) fn common(one: &Value, other: &Value) -> Option<Value> {
    match (one, other) {
        _ if one == other => Some(one.clone()),
        (Value::Object(one), Value::Object(other)) => {
            let shared = |(name, value): (&String, &Value)| {
                Some((name.clone(), common(value, other.get(name)?)?))
            };
            let fields: Map<_, _> = one.iter().filter_map(shared).collect();
            fields.values().any(|it| !it.is_null()).then(|| fields.into())
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).map(|(one, other)| common(one, other)).collect()
        }
        _ => None,
    }
}

/// Removes the `null` that a Rust type writes for an unset option, which the server would store.
/// In free-form JSON a `null` is data, and stays.
pub(super) fn drop_nulls(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            drop_nulls(field, of_field(schema, name));
            !field.is_null() || schema["properties"][name].is_null()
        }),
        Value::Array(list) => list.iter_mut().for_each(|item| drop_nulls(item, &schema["items"])),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_two_fillings_have_in_common_is_the_part_that_was_given() {
        let object = |required: &[&str], properties| json!({"type": "object", "required": required, "properties": properties});
        let (text, number) =
            (json!({"type": "string"}), json!({"type": "integer", "minimum": 1.0}));
        let port = object(&["name", "port"], json!({"name": text, "port": number}));
        let schema = object(
            &["mode", "ports", "main", "tags", "since", "source"],
            json!({
                "mode": {"type": "string", "enum": ["A", "B"]},
                "loud": {"type": "boolean", "default": true},
                "ports": {"type": "array", "items": port},
                "main": port,
                "tags": {"type": "object", "additionalProperties": text},
                "since": {"type": "string", "format": "date-time"},
                "source": {"type": "object", "properties": {"git": text, "oci": text}, "oneOf": [{"required": ["git"]}, {"required": ["oci"]}]},
            }),
        );
        for part in
            [json!({"mode": "B"}), json!({"ports": [{"name": "web"}], "source": {"oci": "a"}})]
        {
            let [first, second] = [Placeholders::First, Placeholders::Second]
                .map(|it| fill(part.clone(), &schema, it));
            assert_eq!(
                (&first["main"], &second["tags"]),
                (&json!({"name": "", "port": 1}), &json!({"1": "1"}))
            );
            assert_eq!(common(&first, &second), Some(part));
        }
    }

    #[test]
    fn a_null_in_free_form_json_stays() {
        let schema = json!({"properties": {"unset": {"type": "string"}, "free": {"x-kubernetes-preserve-unknown-fields": true}}});
        let mut value = json!({"unset": null, "free": {"key": null}});
        drop_nulls(&mut value, &schema);
        assert_eq!(value, json!({"free": {"key": null}}));
    }
}
