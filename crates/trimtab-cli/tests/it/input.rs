//! What the server stores for a file is what it would store from kubectl.

use anyhow::Result;
use serde_json::{Value, json};

use crate::shell::{Shell, config_map, deployment, run};

const APPLY: &str = "apply -f - --set shop --prune";

fn stored(shell: &Shell, object: &str, pointer: &str) -> Result<Value> {
    let live = shell.run(&format!("get {object} -o json"), "")?.json()?;
    Ok(live.pointer(pointer).cloned().unwrap_or_default())
}

#[tokio::test]
async fn octal_numbers_and_boolean_words_keep_their_types() -> Result<()> {
    let shell = Shell::new().await?;
    let web = |mode: &str, flag: &str| {
        deployment(
            "web",
            &format!(
                "volumes: [{{name: v, secret: {{secretName: s, defaultMode: {mode}, optional: {flag}}}}}]"
            ),
        )
    };
    for (mode, word, flag) in [("0644", "yes", true), ("0o644", "off", false), ("420", "On", true)]
    {
        shell.run(APPLY, web(mode, word))?.expect(0, "Deployment");
        let volume = stored(&shell, "deploy/web", "/spec/template/spec/volumes/0/secret")?;
        assert_eq!(volume, json!({"secretName": "s", "defaultMode": 420, "optional": flag}));
    }
    shell.run(APPLY, web("644", "no"))?.expect(2, "between 0 and 0777");
    for value in ["0644", "yes"] {
        shell
            .run(APPLY, config_map("knobs", &format!("{{a: {value}}}")))?
            .expect(2, "expected string");
    }
    Ok(())
}

#[tokio::test]
async fn odd_text_keys_and_merges_are_stored_as_kubectl_stores_them() -> Result<()> {
    let shell = Shell::new().await?;
    let labelled = "{apiVersion: v1, kind: ConfigMap, metadata: {name: knobs, labels: &base {tier: web, zone: east}}, data: DATA}";
    for (data, expected) in [
        ("{on: '0644', no: 'yes'}", json!({"true": "0644", "false": "yes"})),
        ("{a: =, b: 12:30, c: 2024-01-02}", json!({"a": "=", "b": "12:30", "c": "2024-01-02"})),
        ("{<<: *base, zone: west}", json!({"tier": "web", "zone": "west"})),
        ("{zone: west, <<: *base}", json!({"tier": "web", "zone": "east"})),
    ] {
        shell.run(APPLY, labelled.replace("DATA", data))?.expect(0, "ConfigMap");
        assert_eq!(stored(&shell, "cm/knobs", "/data")?, expected, "{data}");
    }
    Ok(())
}

#[tokio::test]
async fn filler_wrappers_and_encodings_give_the_same_objects() -> Result<()> {
    let shell = Shell::new().await?;
    let (one, two) = (config_map("one", "\n  text: |\n    ö\n    b"), config_map("two", "{}"));
    let plain = one.clone() + &two;
    shell.run(APPLY, &plain)?.expect(0, "2 create");
    assert_eq!(stored(&shell, "cm/one", "/data/text")?, "ö\nb\n");

    let marked = format!("\u{feff}{plain}");
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    for same in [
        format!("---\n\n---\n# A note\n{one}--- # note\n{two}---\n").into(),
        run("none".as_ref(), "render -f - -o json", &plain)?
            .expect(0, r#""kind": "List""#)
            .out
            .into(),
        run("none".as_ref(), "render -f -", &plain)?.out.into(),
        plain.replace('\n', "\r\n").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        marked.into_bytes(),
    ] {
        shell.run("plan -f - --set shop --prune", same)?.expect(0, "2 unchanged");
    }

    let inventory = stored(&shell, "cm/trimtab-set-shop", "")?;
    let new = config_map("new", "{}");
    for (bad, expected) in [
        (utf16(&plain, u16::to_le_bytes), "UTF-16 without a byte order mark"),
        (Vec::new(), "nothing to apply"),
        ("# A note\n".into(), "nothing to apply"),
        ("{apiVersion: v1, kind: List, items: []}".into(), "nothing to apply"),
        (format!("{new}---\na: b: c\n").into(), "<stdin>:7: invalid YAML"),
        (new.repeat(2).into(), "<stdin>:7: ConfigMap new is a duplicate of the one at <stdin>:2"),
    ] {
        shell.run(APPLY, bad)?.expect(2, expected);
    }
    shell.run("plan -f - --set shop --prune", &plain)?.expect(0, "2 unchanged");
    assert_eq!(stored(&shell, "cm/trimtab-set-shop", "")?, inventory);
    Ok(())
}

#[tokio::test]
async fn what_yaml_forbids_and_kubectl_accepts_is_stored_as_kubectl_stores_it() -> Result<()> {
    let (shell, file) = (Shell::new().await?, tempfile::NamedTempFile::new()?);
    let input = deployment("web", "").replace("name: main,", "name: main, args: [apply, -f, -],")
        + &config_map("knobs", "\n  a: \"it\\'s\"# note\n  b: |# note\n    \"c\"# [-]")
        + "---#note\n{apiVersion: v1, kind: Secret, metadata: {name: till}, data: {pin: YR==}}\n";
    std::fs::write(file.path(), &input)?;
    let theirs = shell.cluster.namespace().await?;
    shell.kubectl(&format!("create -n {theirs} -f {}", file.path().display()))?;
    shell.run(APPLY, &input)?.expect(0, "3 create");
    for (object, path) in
        [("deploy/web", ".spec.template.spec"), ("cm/knobs", ".data"), ("secret/till", ".data")]
    {
        let stored = |namespace| {
            shell.kubectl(&format!("get {object} -n {namespace} -o jsonpath={{{path}}}"))
        };
        let ours = stored(&shell.namespace)?;
        assert!(ours.starts_with('{') && ours == stored(&theirs)?, "{object}: {ours}");
    }
    Ok(())
}
