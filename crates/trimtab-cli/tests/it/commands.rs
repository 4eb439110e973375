use anyhow::Result;
use serde_json::json;
use trimtab_testkit::eventually;

use crate::shell::{Shell, config_map, deployment, run};

#[tokio::test]
async fn a_user_of_one_namespace_can_plan_apply_watch_prune_and_delete() -> Result<()> {
    let mut shell = Shell::new().await?;
    let namespace = shell.namespace.clone();
    let user = shell.cluster.service_account(&namespace, "dev").await?;
    let resources = "configmaps,deployments.apps";
    shell.kubectl(&format!("-n {namespace} create role dev --verb=* --resource={resources}"))?;
    shell.kubectl(&format!(
        "-n {namespace} create rolebinding dev --role=dev --user={}",
        user.user()
    ))?;
    shell.kubeconfig = user.kubeconfig().into();
    let (knobs, web) = (config_map("knobs", "{a: b}"), deployment("web", ""));
    let both = knobs.clone() + &web;
    eventually("the grant", || async {
        let plan = shell.run("plan -f - --set shop", &both)?;
        anyhow::ensure!(plan.code == Some(1), "{plan:?}");
        Ok(plan.expect(1, "2 create"))
    })
    .await;

    let applied = shell.run("apply -f - --set shop --wait", &both)?.expect(0, "/web: ready");
    assert!(!applied.out.contains('\x1b') && !applied.err.contains('\x1b'), "{applied:?}");
    shell.run("watch --set shop", "")?.expect(0, "/knobs: ready");
    // The namespace is the context's.
    run(&shell.kubeconfig, "plan -f - --set shop", &both)?.expect(0, "2 unchanged");

    shell.run("plan -f - --set shop", &knobs)?.expect(0, "--prune deletes");
    shell.run("plan -f - --set shop --prune", &knobs)?.expect(1, "delete Deployment");
    shell.run("apply -f - --set shop --prune", &knobs)?.expect(0, "1 delete, 1 unchanged");
    shell.run("get deploy/web", "")?.expect(2, "there is no Deployment");
    shell.run("delete --set shop", "")?.expect(0, "1 delete");
    shell.run("get cm trimtab-set-shop", "")?.expect(2, "there is no ConfigMap");
    Ok(())
}

#[tokio::test]
async fn json_lists_every_object_with_its_action() -> Result<()> {
    let shell = Shell::new().await?;
    let input = |names: [&str; 3], data| {
        config_map(names[0], data) + &config_map(names[1], "{}") + &config_map(names[2], "{}")
    };
    shell.run("apply -f - --set shop", input(["a", "b", "c"], "{k: old}"))?.expect(0, "3 create");
    for (command, code) in [("plan", 1), ("apply", 0)] {
        let line = format!("{command} -f - --set shop --prune -o json");
        let report = shell
            .run(&line, input(["a", "b", "d"], "{k: new}"))?
            .expect(code, "+  k: new")
            .json()?;
        let fields = ["action", "group", "kind", "namespace", "name"];
        let changes = report["changes"].as_array().into_iter().flatten();
        let expected = [("update", "a"), ("unchanged", "b"), ("delete", "c"), ("create", "d")];
        assert_eq!(
            Vec::from_iter(changes.map(|change| json!(fields.map(|field| &change[field])))),
            expected.map(|(action, name)| json!([action, "", "ConfigMap", shell.namespace, name]))
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_the_flag_that_lifts_it() -> Result<()> {
    let shell = Shell::new().await?;
    shell.kubectl(&format!("-n {} create configmap knobs", shell.namespace))?;
    let fixed = |data| config_map("knobs", data) + "immutable: true\n";
    shell.run("apply -f - --set shop", fixed("{a: b}"))?.expect(2, "--adopt");
    shell.run("apply -f - --set shop --adopt", fixed("{a: b}"))?.expect(0, "(adopts it)");
    shell.run("plan -f - --set shop", fixed("{a: c}"))?.expect(2, "(data cannot change)");
    shell.run("plan -f - --set shop --replace", fixed("{a: c}"))?.expect(1, "(data cannot change)");
    shell.run("apply -f - --set shop", fixed("{a: c}"))?.expect(2, "--replace");
    shell.run("apply -f - --set shop --replace", fixed("{a: c}"))?.expect(0, "1 replace");
    Ok(())
}

#[tokio::test]
async fn a_secret_is_printed_only_on_request() -> Result<()> {
    let shell = Shell::new().await?;
    let till =
        "{apiVersion: v1, kind: Secret, metadata: {name: till}, stringData: {pin: plum-4471}}";
    for line in [
        "plan -f - --set shop",
        "apply -f - --set shop -o json",
        "get secret/till",
        "import secret/till",
    ] {
        let ran = shell.run(line, till)?;
        assert!(
            ran.out.contains("(hidden)") && !ran.out.contains("plum") && !ran.out.contains("cGx1"),
            "{ran:?}"
        );
    }
    shell.run("get secret/till --show-secrets", "")?.expect(0, "pin: cGx1bS00NDcx");
    let manifest = shell.run("import secret/till --show-secrets", "")?.out;
    assert!(!manifest.contains("trimtab") && manifest.contains("cGx1bS00NDcx"), "{manifest}");
    Ok(())
}

#[tokio::test]
async fn the_servers_warnings_are_shown_and_its_text_cannot_steer_the_terminal() -> Result<()> {
    let shell = Shell::new().await?;
    let old = deployment("web", "nodeSelector: {beta.kubernetes.io/os: linux}");
    let input = old + &config_map("knobs", r#"{a: "\e[2J\u009b2J"}"#);
    shell.run("apply -f - --set shop", &input)?.expect(0, "deprecated since");
    for line in ["get cm/knobs", "get cm/knobs -o json", "plan -f - --set shop --prune"] {
        let ran = shell.run(line, config_map("other", "{}"))?;
        // The set's id is base64, and can hold `2J` too.
        let value = ran.out.lines().find(|line| line.contains("[2J")).unwrap_or_default();
        assert!(
            value.matches("2J").count() == 2 && !ran.out.contains(['\x1b', '\u{9b}']),
            "{ran:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_cannot_be_used_gives_a_remedy() -> Result<()> {
    let shell = Shell::new().await?;
    shell.run("get cm/a --context none", "")?.expect(2, "get-contexts");
    shell.run("get cm/a --kubeconfig none", "")?.expect(2, "cannot use the kubeconfig");
    shell.run("get kiln/a", "")?.expect(2, "api-resources");
    shell.run("get cm", "")?.expect(2, "KIND/NAME");
    run("none".as_ref(), "get cm/a", "")?.expect(2, "set KUBECONFIG");
    Ok(())
}
