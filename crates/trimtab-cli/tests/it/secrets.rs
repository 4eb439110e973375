//! No command prints a Secret's value, wherever it is written.

use anyhow::Result;

use crate::shell::{Ran, Shell};

#[track_caller]
fn assert_hidden(ran: &Ran) {
    assert!(![&ran.out, &ran.err].iter().any(|text| text.contains("plum")), "{ran:#?}");
}

#[tokio::test]
async fn a_misspelt_secret_is_hidden_with_or_without_a_dry_run() -> Result<()> {
    let shell = Shell::new().await?;
    let new = format!("{}-new", shell.namespace);
    let namespace =
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {new}}}}}\n---\n");
    for (kind, body) in [
        ("Secret", "stringdata: {pin: plum}"),
        ("Secret", "spec: {stringData: {pin: plum}}"),
        ("ConfigMap", "stringData: {pin: plum}"),
        ("secret", "data: {pin: plum}"),
    ] {
        for place in [&new, &shell.namespace] {
            let metadata = format!("metadata: {{name: till, namespace: {place}}}");
            let input = format!("{namespace}{{apiVersion: v1, kind: {kind}, {metadata}, {body}}}");
            for line in ["plan -f - --set shop", "plan -f - --set shop -o json"] {
                let ran = shell.run(line, &input)?;
                assert!(ran.out.contains("(hidden)") || ran.err.contains(kind), "{ran:#?}");
                assert_hidden(&ran);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn another_tools_copy_in_an_annotation_is_hidden() -> Result<()> {
    let shell = Shell::new().await?;
    let copy = r#"example.com/original={"pin":"plum\npear"}"#;
    shell.kubectl(&format!(
        "-n {} create secret generic till --from-literal=pin=plum\npear",
        shell.namespace
    ))?;
    shell.kubectl(&format!("-n {} annotate secret till {copy}", shell.namespace))?;
    let till = "{apiVersion: v1, kind: Secret, metadata: {name: till}, stringData: {pin: fig}}";
    for line in ["get secret/till", "import secret/till", "plan -f - --set shop --adopt"] {
        let ran = shell.run(line, till)?;
        assert!(ran.out.contains("example.com/original: (hidden)"), "{ran:#?}");
        assert_hidden(&ran);
    }
    shell.run("get secret/till --show-secrets", "")?.expect(0, "plum");
    Ok(())
}
