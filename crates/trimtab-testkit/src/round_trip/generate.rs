//! Random values that follow a CRD's OpenAPI schema.

use fastrand::Rng;
use serde_json::{Value, json};

const TEXTS: [&str; 8] = ["a", "b-2", "10", "", "x,y z", "Ä/\"\n", "a.example", "1Gi"];

/// A value for `schema`. `fullness`, from 0 to 1, says how many optional parts it has.
pub(super) fn generate(schema: &Value, fullness: f64, rng: &mut Rng) -> Value {
    if let Some(listed) = schema["enum"].as_array() {
        return rng.choice(listed).cloned().unwrap_or_default();
    }
    let count = |least: &str, most: &str, rng: &mut Rng| {
        let wanted = rng.u64(..=(fullness * 3.0).ceil() as u64);
        wanted
            .min(schema[most].as_u64().unwrap_or(u64::MAX))
            .max(schema[least].as_u64().unwrap_or(0))
    };
    match schema["type"].as_str().unwrap_or_default() {
        "object" if schema["additionalProperties"].is_object() => {
            let keys =
                (0..count("minProperties", "maxProperties", rng)).map(|nth| format!("key-{nth}"));
            keys.map(|key| (key, generate(&schema["additionalProperties"], fullness, rng)))
                .collect()
        }
        "object" => object(schema, fullness, rng),
        "array" => {
            let mut items = Vec::<Value>::new();
            let keys = Vec::from_iter(names(&schema["x-kubernetes-list-map-keys"]));
            let is_set = schema["x-kubernetes-list-type"] == "set" || schema["uniqueItems"] == true;
            for _ in 0..count("minItems", "maxItems", rng) {
                let new = generate(&schema["items"], fullness, rng);
                let is_twin = |old: &Value| {
                    (is_set && *old == new)
                        || (!keys.is_empty() && keys.iter().all(|it| old[it] == new[it]))
                };
                items.extend((!items.iter().any(is_twin)).then_some(new));
            }
            items.into()
        }
        "boolean" => rng.bool().into(),
        "integer" => (number(schema, rng) as i64).into(),
        "number" => number(schema, rng).into(),
        "string" => text(schema, rng).into(),
        // An integer or a string, or anything at all.
        _ if rng.bool() => rng.u8(..).into(),
        _ => text(schema, rng).into(),
    }
}

fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn object(schema: &Value, fullness: f64, rng: &mut Rng) -> Value {
    // A Rust enum with data is one of several sets of required fields.
    let variants = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
    let chosen = rng.choice(variants).unwrap_or(&Value::Null);
    let requires = |schema: &Value, name: &str| names(&schema["required"]).any(|it| it == name);
    let mut object = json!({});
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_optional = !variants.iter().any(|variant| requires(variant, name));
        if requires(schema, name) || requires(chosen, name) || (is_optional && rng.f64() < fullness)
        {
            object[name] = generate(field, fullness, rng);
        }
    }
    object
}

fn number(schema: &Value, rng: &mut Rng) -> f64 {
    let (least, most) = (schema["minimum"].as_f64(), schema["maximum"].as_f64());
    let usual = [0.0, 1.0, 2.5, 7.0, 80.0, 443.0, 100_000.0, -1.0];
    let chosen =
        rng.choice(Vec::from_iter(usual.into_iter().chain(least).chain(most))).unwrap_or_default();
    chosen.min(most.unwrap_or(f64::MAX)).max(least.unwrap_or(f64::MIN))
}

fn text(schema: &Value, rng: &mut Rng) -> String {
    let digit = rng.u8(1..=9);
    match schema["format"].as_str().unwrap_or_default() {
        "date-time" => format!("2026-01-0{digit}T00:00:00Z"),
        "date" => format!("2026-01-0{digit}"),
        "ip" | "ipv4" => format!("192.0.2.{digit}"),
        "ipv6" => format!("2001:db8::{digit}"),
        "uri" => format!("https://{digit}.example/"),
        "uuid" => format!("00000000-0000-4000-8000-00000000000{digit}"),
        "byte" => format!("AAA{digit}"),
        _ => {
            let length =
                |bound: &str| schema[bound].as_u64().and_then(|it| usize::try_from(it).ok());
            let text = format!(
                "{:a<1$}",
                rng.choice(TEXTS).unwrap_or_default(),
                length("minLength").unwrap_or(0).min(4096)
            );
            text.chars().take(length("maxLength").unwrap_or(usize::MAX)).collect()
        }
    }
}
