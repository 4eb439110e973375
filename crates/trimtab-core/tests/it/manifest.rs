use trimtab_core::manifest;

fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}")
}

/// Each object as `location kind name`.
fn read(text: &str) -> Vec<String> {
    let describe = |document: &manifest::Document| {
        let key = document.object.key();
        format!("{} {} {}", document.location, key.kind, key.name)
    };
    manifest::parse("in.yaml", text.as_bytes()).unwrap().iter().map(describe).collect()
}

#[test]
fn s29_blank_documents_are_skipped() {
    let (ash, elm) = (config_map("ash"), config_map("elm"));
    let text = format!("---\n\n---\n# only\n---\n{ash}\n--- # note\n{elm}\n...\n---\nnull\n---\n");
    assert_eq!(read(&text), ["in.yaml:6 ConfigMap ash", "in.yaml:8 ConfigMap elm"]);
    for text in ["", "# nothing\n", "---\n# nothing\n---"] {
        assert!(read(text).is_empty());
    }
}

#[test]
fn s30_a_list_gives_its_items() {
    let (ash, elm) = (config_map("ash"), config_map("elm"));
    let text =
        format!("apiVersion: v1\nkind: List\nitems:\n- {ash}\n- kind: List\n  items: [{elm}]");
    assert_eq!(read(&text), ["in.yaml:4 ConfigMap ash", "in.yaml:5 ConfigMap elm"]);
    for text in ["kind: List\nitems: []", "kind: RoleList\nitems:"] {
        assert!(read(text).is_empty());
    }
}

#[test]
fn the_items_of_a_typed_list_take_its_type() {
    let text = r#"{"apiVersion": "v1", "kind": "SecretList", "items": [
        {"metadata": {"name": "till"}}]}"#;
    assert_eq!(read(text), ["in.yaml:2 Secret till"]);
}

#[test]
fn a_kind_that_only_ends_in_list_is_an_object() {
    let text = "{apiVersion: a.example/v1, kind: AllowList, metadata: {name: guests}}";
    assert_eq!(read(text), ["in.yaml:1 AllowList guests"]);
}

#[test]
fn what_is_no_object_is_refused_with_its_line() {
    for (text, cause) in [
        ("plum", "found text"),
        ("- plum", "found a list"),
        ("{kind: List, items: [~]}", "found nothing"),
        ("{kind: List, items: {a: plum}}", "must be a list"),
        ("{kind: List, itmes: [plum]}", "must be a list"),
        ("{apiVersion: v1, kind: Secret, data: {a: plum}}", "name"),
        ("{apiVersion: v1, metadata: {name: till}, data: {a: plum}}", "kind"),
    ] {
        let text = format!("{}\n---\n{text}", config_map("ash"));
        let error = manifest::parse("in.yaml", text.as_bytes()).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("in.yaml:3: ") && message.contains(cause), "{message}");
        assert!(!format!("{message} {error:?}").contains("plum"), "{message}");
    }
}
