//! Objects that another tool made, or that a backup tool has restored.

use anyhow::Result;
use serde_json::json;

use crate::shell::{Shell, config_map, deployment, document};

const ADOPT: &str = "apply -f - --set shop --adopt";

#[tokio::test]
async fn adoption_takes_the_fields_of_the_former_tool() -> Result<()> {
    let web = |source: &str| {
        deployment("web", "")
            .replace("image: example.com/main", &format!("image: a, env: [{{name: A, {source}}}]"))
    };
    let moved = web("valueFrom: {fieldRef: {fieldPath: metadata.name}}");
    // Helm 3 creates, and Helm 4 and Flux apply.
    for tool in [
        "create --field-manager helm",
        "apply --server-side --field-manager helm",
        "apply --server-side --field-manager kustomize-controller",
        "apply",
    ] {
        let shell = Shell::new().await?;
        shell.here_reading(
            &format!("{tool} -f -"),
            &(config_map("knobs", "{a: b, c: d, e: f}") + &web("value: b")),
        )?;
        let input = config_map("knobs", "{a: b, c: d}") + &moved;
        shell
            .run("plan -f - --set shop --adopt", &input)?
            .expect(1, "-  e: f")
            .expect(1, "value: b");
        shell.run(ADOPT, &input)?.expect(0, "2 update");
        shell.run("plan -f - --set shop", &input)?.expect(0, "2 unchanged");
        shell.run(ADOPT, config_map("knobs", "{a: b}") + &moved)?.expect(0, "1 update");
        assert_eq!(shell.live("cm/knobs")?["data"], json!({"a": "b"}), "{tool}");
    }
    Ok(())
}

/// Makes the objects anew, as a backup tool does.
fn restore(shell: &Shell, objects: &[&str], is_tracked: bool) -> Result<()> {
    for object in objects {
        let mut copy = shell.live(object)?;
        let kept = ["name", "labels", "annotations"].map(|it| (it, copy["metadata"][it].take()));
        copy["metadata"] = kept.into_iter().collect();
        shell.here(&format!("delete {object}"))?;
        shell.here_reading("create --field-manager backup -f -", &copy.to_string())?;
        if !is_tracked {
            shell.here(&format!(
                r#"patch {object} --type merge -p {{"metadata":{{"managedFields":[{{}}]}}}}"#
            ))?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_restored_set_takes_back_what_its_input_names_and_names_the_rest() -> Result<()> {
    for is_tracked in [true, false] {
        let (shell, prune) = (Shell::new().await?, "apply -f - --set shop --prune");
        let (web, till) = (deployment("web", ""), document("v1 Secret", "till", ""));
        let input = |data: &str| config_map("knobs", data) + &web;
        shell.run(prune, input("{a: b, c: d, e: f}") + &till)?.expect(0, "3 create");
        restore(
            &shell,
            &["cm/trimtab-set-shop", "cm/knobs", "deploy/web", "secret/till"],
            is_tracked,
        )?;
        let template = shell.live("deploy/web")?["spec"]["template"].take();

        for (line, code) in [("plan -f - --set shop --prune", 1), (prune, 0)] {
            (shell.run(line, input("{a: b, c: d}"))?.expect(code, "2 update, 1 unchanged"))
                .expect(code, "/knobs (adopts it; cannot remove data.e, which the restore set")
                .expect(code, "/web (adopts it)")
                .expect(code, "/till (not desired, but it is a restored member");
        }
        assert_eq!(shell.live("deploy/web")?["spec"]["template"], template);
        shell.run("plan -f - --set shop --prune", input("{a: b, c: d}"))?.expect(0, "3 unchanged");
        // What the set has applied since the restore is its own again.
        shell.run(prune, input("{a: b}"))?.expect(0, "1 update");
        assert_eq!(shell.live("cm/knobs")?["data"], json!({"a": "b", "e": "f"}));

        shell.run("delete --set shop", "")?.expect(0, "2 delete, 1 unchanged");
        shell.uid("secret/till")?;
        let last = if is_tracked {
            "delete --set shop --adopt"
        } else {
            "apply -f - --set shop --adopt --prune"
        };
        shell.run(last, &web)?.expect(0, "delete Secret");
        assert_eq!(shell.live("cm/trimtab-set-shop")?.is_null(), is_tracked);
    }
    Ok(())
}

#[tokio::test]
async fn a_key_that_the_former_tool_wrote_as_text_goes_too() -> Result<()> {
    let shell = Shell::new().await?;
    let till = |keys: &str| document("v1 Secret", "till", &format!("stringData: {keys}"));
    shell.here_reading("apply --server-side --field-manager helm -f -", &till("{a: a, b: b}"))?;
    shell.run(ADOPT, till("{a: a}"))?.expect(0, "1 update");
    assert_eq!(shell.live("secret/till")?["data"], json!({"a": "YQ=="}));
    Ok(())
}

#[tokio::test]
async fn a_restore_with_kubectl_apply_loses_no_key_that_a_controller_had_set() -> Result<()> {
    let (shell, apply) = (Shell::new().await?, "apply -f - --set shop");
    shell.run(apply, config_map("knobs", "{a: b}"))?.expect(0, "1 create");
    shell.here(r#"patch cm/knobs -p {"data":{"theirs":"c"}}"#)?;
    let mut copy = shell.live("cm/knobs")?;
    copy["metadata"] = json!({"name": "knobs", "labels": copy["metadata"]["labels"], "annotations": copy["metadata"]["annotations"]});
    shell.here("delete cm/knobs")?;
    shell.here_reading("apply -f -", &copy.to_string())?;
    for (data, tally) in [
        ("{a: b}", "1 update"),
        ("{a: b}", "1 unchanged"),
        ("{}", "1 update"),
        ("{}", "1 unchanged"),
    ] {
        shell.run(apply, config_map("knobs", data))?.expect(0, tally);
    }
    assert_eq!(shell.live("cm/knobs")?["data"], json!({"theirs": "c"}));
    Ok(())
}
