use proptest::prelude::*;
use serde_json::{Value, json};
use trimtab_core::{Change, Object, Preparation};

use crate::round_trip::seeded;

const VALUE: &str = "plum-4471";

fn till(api_version: &str, kind: &str, mut body: Value) -> Object {
    (body["apiVersion"], body["kind"]) = (api_version.into(), kind.into());
    body["metadata"]["name"] = "till".into();
    Object::new(body).unwrap()
}

/// Everything that the core prints of an object.
fn shown(object: &Object) -> String {
    let created = match Preparation::new("us").prepare(object.clone(), None) {
        Ok(desired) => Change::apply(desired, None).diff(),
        Err(error) => error.to_string(),
    };
    let (deleted, redacted) = (Change::delete(object.clone()).diff(), object.clone().redacted());
    format!("{created}\n{deleted}\n{}\n{object:?}", redacted.value())
}

#[test]
fn a_value_in_the_wrong_place_or_under_a_misspelt_name_is_hidden() {
    let copy = json!({"pin": format!("first\n{VALUE}")}).to_string();
    let data = json!({"data": {"pin": VALUE}});
    for (api_version, kind, body) in [
        ("v1", "Secret", json!({"stringData": {"pin": VALUE}})),
        ("v1", "Secret", json!({"stringdata": {"pin": VALUE}})),
        ("v1", "Secret", json!({"stringData": {format!("pin:{VALUE}"): ""}})),
        ("v1", "Secret", json!({"stringData": {VALUE: null}})),
        ("v1", "Secret", json!({"data": VALUE})),
        ("v1", "Secret", json!({"type": VALUE, "immutable": VALUE, "pin": VALUE})),
        ("v1", "Secret", json!({"spec": data})),
        ("v1", "Secret", json!({"metadata": data})),
        ("v1", "Secret", json!({"metadata": {"labels": {"pin": VALUE}}})),
        ("v1", "Secret", json!({"metadata": {"annotations": {"example.com/copy": copy}}})),
        ("v1", "secret", data.clone()),
        ("v1", "Secrets", data.clone()),
        ("v1", "Secert", json!({"Data": {"pin": VALUE}})),
        ("core/v1", "Secret", json!({"pin": VALUE})),
        ("apps/v1", "Secret", data.clone()),
        ("core.k8s.io/v1", "Secret", data.clone()),
        ("v1", "ConfigMap", json!({"stringData": {"pin": VALUE}})),
    ] {
        let shown = shown(&till(api_version, kind, body));
        assert!(shown.contains("(hidden") && !shown.contains(VALUE), "{shown}");
    }
}

#[test]
fn what_is_known_to_be_safe_and_other_kinds_are_shown() {
    let metadata = json!({
        "labels": {"app.kubernetes.io/name": "shop"},
        "annotations": {"trimtab.dev/prune": "false"},
        "ownerReferences": [{"kind": "Kiln", "name": "big", "controller": true}],
        "managedFields": [{"manager": "us", "fieldsV1": {"f:data": {"f:pin": {}}}}],
    });
    let body = json!({"metadata": metadata, "type": "kubernetes.io/tls", "immutable": true});
    for object in [
        till("v1", "Secret", body),
        till("v1", "ConfigMap", json!({"data": {"colour": "red"}})),
        till("v1", "Service", json!({"spec": {"type": "NodePort"}})),
        till("vault.example.com/v1", "Secret", json!({"spec": {"path": "shop/till"}})),
        till("example.com/v1", "SecretStore", json!({"data": {"path": "shop"}})),
    ] {
        assert_eq!(object.clone().redacted().value(), object.value());
    }
}

#[test]
fn a_redacted_secret_cannot_be_applied_by_mistake() {
    for body in [
        json!({"data": {"pin": "YQ=="}}),
        json!({"stringData": {"pin": VALUE}}),
        json!({"metadata": {"annotations": {"note": VALUE}}}),
    ] {
        let redacted = till("v1", "Secret", body).redacted();
        assert!(Preparation::new("us").prepare(redacted, None).is_err());
    }
}

#[test]
fn base64_is_read_as_go_reads_it() {
    let stored = |text: &str| {
        let secret = till("v1", "Secret", json!({"data": {"pin": text}}));
        let desired = Preparation::new("us").prepare(secret, None).ok()?;
        Some(desired.object().value()["data"]["pin"].clone())
    };
    for (text, expected) in [("YR==", Some("YQ==")), ("YW\r\nJ=", Some("YWI=")), ("YQ", None)] {
        assert_eq!(stored(text), expected.map(Value::from), "{text}");
    }
}

/// The value, somewhere in maps and lists whose keys mean something in a Secret.
fn nest() -> impl Strategy<Value = Value> {
    const KEYS: &[&str] = &[
        "annotations",
        "data",
        "fieldsV1",
        "immutable",
        "labels",
        "managedFields",
        "metadata",
        "ownerReferences",
        "pin",
        "spec",
        "status",
        "stringData",
        "type",
    ];
    Just(json!(VALUE)).prop_recursive(5, 16, 3, |inner| {
        let map = prop::collection::vec((prop::sample::select(KEYS), inner.clone()), 1..4);
        prop_oneof![3 => map.prop_map(Value::from_iter), 1 => inner.prop_map(|item| json!([item]))]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_nesting_shows_a_value(body in nest(), metadata in nest()) {
        let map = |value: Value| if value.is_object() { value } else { json!({"pin": value}) };
        let mut secret = map(body);
        secret["metadata"] = map(metadata);
        (secret["apiVersion"], secret["kind"]) = (json!("v1"), json!("Secret"));
        secret["metadata"]["name"] = json!("till");
        let shown = Object::new(secret).map_or_else(|error| error.to_string(), |it| shown(&it));
        prop_assert!(!shown.contains(VALUE), "{shown}");
    }
}
