//! Success means that the cluster matches, and `plan` fails where `apply` does.

use anyhow::Result;
use serde_json::json;

use crate::shell::{Shell, config_map, deployment, document, run};

#[tokio::test]
async fn plan_and_apply_refuse_alike_and_suggest_no_flag_that_was_given() -> Result<()> {
    let shell = Shell::new().await?;
    let fixed = |name: &str, data: &str| config_map(name, data) + "immutable: true\n";
    let protected = "protected, annotations: {trimtab.dev/prune: 'false'}";
    shell.here_reading("create -f -", &fixed("theirs", "{a: b}"))?;
    shell.run("apply -f - --set shop", fixed(protected, "{a: b}"))?.expect(0, "1 create");
    let (here, revision) = (&shell.namespace, shell.live("cm/trimtab-set-shop")?);

    for (flags, input, expected) in [
        (format!("-n {here} --adopt --replace"), fixed("theirs", "{a: c}"), "not adopted yet"),
        (format!("-n {here} --replace"), fixed(protected, "{a: c}"), "it is protected"),
        (format!("-n {here}"), config_map("invalid", "{a b: c}"), "a valid config key"),
        (
            format!("-n {here}-not"),
            config_map(&format!("new, namespace: {here}"), "{}"),
            "does not exist",
        ),
    ] {
        for command in ["plan", "apply"] {
            let line = format!("{command} -f - --set shop {flags}");
            let ran = run(&shell.kubeconfig, &line, &input)?.expect(2, expected);
            assert!(!ran.err.contains("--replace") && !ran.err.contains("--adopt"), "{ran:?}");
        }
    }
    assert_eq!(shell.live("cm/trimtab-set-shop")?, revision);
    Ok(())
}

#[tokio::test]
async fn members_of_a_namespace_that_is_being_deleted_are_not_called_unchanged() -> Result<()> {
    for is_member in [false, true] {
        let shell = Shell::new().await?;
        let mut input = config_map("knobs", "{}");
        input.extend(is_member.then(|| document("v1 Namespace", &shell.namespace, "")));
        shell.run("apply -f - --set shop --adopt", &input)?.expect(0, "1 create");
        let uid = shell.uid("cm/knobs")?;
        shell.here(&format!("delete namespace {} --wait=false", shell.namespace))?;

        let ran = shell.run("apply -f - --set shop", &input)?;
        if is_member {
            ran.expect(0, "2 create");
            assert_ne!(shell.uid("cm/knobs")?, uid);
            shell.run("plan -f - --set shop", &input)?.expect(0, "2 unchanged");
        } else {
            ran.expect(2, "/knobs is being deleted");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_field_that_the_server_would_restore_or_trip_over_goes() -> Result<()> {
    let shell = Shell::new().await?;
    let recreate =
        deployment("web", "").replace("\nspec:\n", "\nspec:\n  strategy: {type: Recreate}\n");
    let account = "/spec/template/spec/serviceAccountName";
    for (input, pointer, expected) in [
        (deployment("web", "serviceAccountName: a"), account, Some(json!("a"))),
        (deployment("web", ""), account, None),
        (deployment("web", "serviceAccount: a"), account, Some(json!("a"))),
        (deployment("web", "serviceAccount: b"), account, Some(json!("b"))),
        (deployment("web", "serviceAccountName: ''"), account, None),
        (recreate, "/spec/strategy", Some(json!({"type": "Recreate"}))),
    ] {
        shell.run("plan -f - --set shop", &input)?.expect(1, "0 unchanged");
        shell.run("apply -f - --set shop", &input)?.expect(0, "0 unchanged");
        assert_eq!(shell.live("deploy/web")?.pointer(pointer), expected.as_ref(), "{input}");
        shell.run("plan -f - --set shop", &input)?.expect(0, "1 unchanged");
    }
    Ok(())
}

#[tokio::test]
async fn a_dropped_field_that_another_manager_also_set_is_named() -> Result<()> {
    let shell = Shell::new().await?;
    shell.run("apply -f - --set shop", config_map("knobs", "{a: b, c: d}"))?.expect(0, "1 create");
    shell.here_reading(
        "apply --server-side --field-manager them -f -",
        &config_map("knobs", "{c: d}"),
    )?;
    for (command, code) in [("plan", 1), ("apply", 0)] {
        let ran =
            shell.run(&format!("{command} -f - --set shop"), config_map("knobs", "{a: b}"))?;
        ran.expect(code, "(cannot remove data.c, also set by them)");
    }
    Ok(())
}

#[tokio::test]
async fn a_renumbered_port_is_repaired_and_the_holder_of_a_node_port_is_named() -> Result<()> {
    let shell = Shell::new().await?;
    let service = |name: &str, more: &str| {
        document(
            "v1 Service",
            name,
            &format!("spec: {{type: NodePort, ports: [{{name: http, port: 80{more}}}]}}"),
        )
    };
    shell.run("apply -f - --set shop", service("front", ""))?.expect(0, "1 create");
    let before = shell.live("svc/front")?["spec"]["ports"].take();
    let renumber = json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]);
    shell.here(&format!("patch svc/front --type json -p {renumber}"))?;
    shell.run("plan -f - --set shop", service("front", ""))?.expect(1, "-    port: 81");
    shell.run("apply -f - --set shop", service("front", ""))?.expect(0, "1 update");
    assert_eq!(shell.live("svc/front")?["spec"]["ports"], before);

    let renamed = service("back", &format!(", nodePort: {}", before[0]["nodePort"]));
    shell.run("apply -f - --set shop --prune", renamed)?.expect(2, "/front has node port");
    Ok(())
}

#[tokio::test]
async fn a_dummy_ca_bundle_leaves_the_injected_one_alone() -> Result<()> {
    let shell = Shell::new().await?;
    let input = |labels: &str| {
        let client = "{caBundle: Cg==, service: {namespace: none, name: none}}";
        let webhook = format!("{{clientConfig: {client}, conversionReviewVersions: [v1]}}");
        let conversion = format!("conversion: {{strategy: Webhook, webhook: {webhook}}}");
        let definition = shell.ovens(&[("v1", true, true)], &conversion);
        definition.replace("metadata: {", &format!("metadata: {{labels: {labels}, "))
    };
    shell.run("apply -f - --set shop", input("{a: b}"))?.expect(0, "1 create");
    let definition = format!("crd/ovens.{}.example.com", shell.namespace);
    let bundle = shell.here("config view --flatten -o jsonpath={..certificate-authority-data}")?;
    let pointer = "/spec/conversion/webhook/clientConfig/caBundle";
    let inject = json!([{"op": "add", "path": pointer, "value": bundle}]);
    shell.here(&format!("patch {definition} --type json -p {inject}"))?;

    shell.run("apply -f - --set shop", input("{a: b}"))?.expect(0, "1 unchanged");
    shell.run("apply -f - --set shop", input("{a: c}"))?.expect(0, "1 update");
    assert_eq!(shell.live(&definition)?.pointer(pointer), Some(&json!(bundle)));
    Ok(())
}
