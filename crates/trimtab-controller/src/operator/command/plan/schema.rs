//! What a changed schema does to one stored object.

use serde_json::Value;
use trimtab_core::internal::workloads::items;

/// The fields that the server would drop from `object`, and the new requirements that it does not
/// meet. Its status is the operator's to write again.
pub(super) fn harms(old: &Value, new: &Value, object: &Value) -> Vec<String> {
    let mut content = object.clone();
    if let Some(fields) = content.as_object_mut() {
        fields.remove("status");
    }
    let mut found = Vec::new();
    compare(old, new, &content, "", &mut found);
    found
}

fn compare(old: &Value, new: &Value, value: &Value, path: &str, found: &mut Vec<String>) {
    let is_changed = |keyword: &&str| new.get(keyword).is_some_and(|it| *it != old[keyword]);
    for keyword in CHECKED.into_iter().filter(is_changed).filter(|it| !meets(value, it, &new[it])) {
        found.push(format!(
            "newly requires {keyword}: {} of {path}, which is not met by",
            new[keyword]
        ));
    }
    for keyword in UNCHECKED.into_iter().filter(is_changed) {
        found.push(format!("has a new {keyword} for {path}, which only the server can check, on"));
    }
    items(value)
        .iter()
        .for_each(|item| compare(&old["items"], &new["items"], item, &format!("{path}[]"), found));

    let Some(fields) = value.as_object().filter(|_| new["type"] == "object") else { return };
    let below =
        |field: &str| if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") };
    for field in items(&new["required"]).iter().filter(|it| !items(&old["required"]).contains(it)) {
        let field = field.as_str().unwrap_or_default();
        if !fields.contains_key(field) && new["properties"][field].get("default").is_none() {
            found.push(format!("newly requires {}, which is missing in", below(field)));
        }
    }
    let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
    for (field, value) in fields {
        match (schema_of(new, field), new["properties"].get(field)) {
            _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&field.as_str()) => {}
            (Some(schema), named) => {
                let path = below(if named.is_some() { field } else { "*" });
                compare(schema_of(old, field).unwrap_or(&Value::Null), schema, value, &path, found);
            }
            _ if new["x-kubernetes-preserve-unknown-fields"] == true => {}
            _ => found.push(format!("drops the field {}, whose value is lost in", below(field))),
        }
    }
}

fn schema_of<'a>(parent: &'a Value, field: &str) -> Option<&'a Value> {
    parent["properties"].get(field).or(parent.get("additionalProperties"))
}

const CHECKED: [&str; 10] = [
    "type",
    "enum",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

const UNCHECKED: [&str; 2] = ["pattern", "x-kubernetes-validations"];

fn meets(value: &Value, keyword: &str, wanted: &Value) -> bool {
    let size = match value {
        Value::Null => return true,
        Value::String(text) => Some(text.chars().count() as f64),
        Value::Array(list) => Some(list.len() as f64),
        Value::Object(map) => Some(map.len() as f64),
        other => other.as_f64(),
    };
    match (keyword, wanted.as_str()) {
        ("type", Some("string")) => value.is_string(),
        ("type", Some("integer")) => value.is_i64(),
        ("type", Some("number")) => value.is_number(),
        ("type", Some("boolean")) => value.is_boolean(),
        ("type", Some("array")) => value.is_array(),
        ("type", _) => value.is_object(),
        ("enum", _) => items(wanted).contains(value),
        _ if keyword.starts_with("min") => size >= wanted.as_f64(),
        _ => size <= wanted.as_f64(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_new_and_concerns_the_object_is_a_harm() {
        let schema = |spec: &Value| json!({"type": "object", "properties": {"spec": spec}});
        let object = json!({"kind": "Kiln", "spec": {"size": 3, "parts": [{"name": "lid"}]}, "status": {"old": 1}});
        let parts = json!({"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}}}});
        let old = json!({"type": "object", "properties": {"size": {"type": "integer"}, "unused": {}, "parts": parts}});
        for (pointer, value, expected) in [
            ("/properties/unused", json!({"pattern": "a"}), ""),
            ("/properties/size", json!({"type": "number", "minimum": 3}), ""),
            ("/properties/size", json!({"maximum": 2}), "newly requires maximum: 2 of spec.size"),
            (
                "/properties/size",
                json!({"type": "string"}),
                r#"newly requires type: "string" of spec.size"#,
            ),
            ("/properties/size", json!({"enum": [1]}), "newly requires enum: [1] of spec.size"),
            ("/properties/parts/items/properties", json!({}), "drops the field spec.parts[].name"),
            (
                "/properties/parts/items",
                json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
                "",
            ),
            (
                "/properties/parts/items",
                json!({"type": "object", "additionalProperties": {"maxLength": 2}}),
                "newly requires maxLength: 2 of spec.parts[].*",
            ),
            (
                "/properties/parts/items/properties/name",
                json!({"pattern": "^a"}),
                "has a new pattern for spec.parts[].name",
            ),
            ("/required", json!(["size", "fuel"]), "newly requires spec.fuel"),
        ] {
            let mut new = old.clone();
            new["required"] = json!([]);
            *new.pointer_mut(pointer).unwrap() = value;
            let found = harms(&schema(&old), &schema(&new), &object).join("\n");
            assert_eq!(found.split(", wh").next(), Some(expected), "{found}");
            assert!(found.lines().count() <= 1, "{found}");
        }
    }
}
