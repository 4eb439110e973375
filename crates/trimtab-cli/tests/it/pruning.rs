//! What is pruned is gone, and what is to stay is kept and named.

use anyhow::Result;
use serde_json::json;

use crate::shell::{Shell, config_map, document};

const PRUNE: &str = "apply -f - --set shop --prune --timeout 1m";

#[tokio::test]
async fn a_member_with_a_keep_mark_or_another_controller_is_kept_and_named() -> Result<()> {
    let shell = Shell::new().await?;
    let marked =
        |name: &str, mark: &str| config_map(&format!("{name}, annotations: {{{mark}}}"), "{}");
    let input = marked("argo", "argocd.argoproj.io/sync-options: Prune=false")
        + &marked("helm", "helm.sh/resource-policy: keep")
        + &marked("overruled", "helm.sh/resource-policy: keep, trimtab.dev/prune: 'true'")
        + &config_map("claimed", "{}");
    shell.run(PRUNE, input)?.expect(0, "4 create");
    shell.here("create secret generic boss")?;
    let boss = json!({"apiVersion": "v1", "kind": "Secret", "name": "boss", "uid": shell.uid("secret/boss")?, "controller": true});
    shell.here(&format!(
        "patch cm/claimed -p {}",
        json!({"metadata": {"ownerReferences": [boss]}})
    ))?;

    for line in [PRUNE, "delete --set shop"] {
        (shell.run(line, config_map("other", "{}"))?.expect(0, "1 delete, 3 unchanged"))
            .expect(0, "/argo (not desired, but protected by argocd.argoproj.io/sync-options: Prune=false)")
            .expect(0, "/helm (not desired, but protected by helm.sh/resource-policy: keep)")
            .expect(0, "/claimed (not desired, but controlled by Secret boss)");
    }
    ["cm/argo", "cm/helm", "cm/claimed"].iter().try_for_each(|it| shell.uid(it).map(drop))
}

#[tokio::test]
async fn a_keep_mark_in_the_input_alone_prevents_a_replacement() -> Result<()> {
    let shell = Shell::new().await?;
    let fixed = |name: &str, data: &str| config_map(name, data) + "immutable: true\n";
    shell.run(PRUNE, fixed("knobs", "{a: b}"))?.expect(0, "1 create");
    let marked = fixed("knobs, annotations: {trimtab.dev/prune: 'false'}", "{a: c}");
    shell.run("apply -f - --set shop --replace", marked)?.expect(2, "it is protected");
    assert_eq!(shell.live("cm/knobs")?["data"]["a"], "b");
    Ok(())
}

#[tokio::test]
async fn an_object_goes_although_its_version_stops_being_served_in_the_same_run() -> Result<()> {
    let shell = Shell::new().await?;
    let oven = format!("ovens.v1beta1.{}.example.com/small", shell.namespace);
    // Of these two, v1 is the one that the server prefers.
    let both = shell.ovens(&[("v1", true, false), ("v1beta1", true, true)], "");
    shell.run(PRUNE, both + &shell.oven("v1", "small"))?.expect(0, "2 create");

    let none = shell.ovens(&[("v1", false, false), ("v1beta1", false, true)], "");
    shell.run(PRUNE, none)?.expect(2, "could never be deleted");

    // The wait gives the server time to stop serving the version.
    let one = shell.ovens(&[("v1", false, false), ("v1beta1", true, true)], "");
    shell.run(&format!("{PRUNE} --wait"), one)?.expect(0, "delete Oven");
    assert!(shell.live(&oven)?.is_null());
    Ok(())
}

#[tokio::test]
async fn a_member_that_moves_to_a_version_of_the_same_input_is_an_update() -> Result<()> {
    let shell = Shell::new().await?;
    shell
        .run(PRUNE, shell.ovens(&[("v1", true, true)], "") + &shell.oven("v1", "small"))?
        .expect(0, "2 create");
    let next =
        shell.ovens(&[("v1", false, false), ("v2", true, true)], "") + &shell.oven("v2", "small");
    shell.run("plan -f - --set shop --prune", &next)?.expect(1, "2 update");
    shell.run(PRUNE, &next)?.expect(0, "2 update");
    shell.run("plan -f - --set shop --prune", &next)?.expect(0, "2 unchanged");
    Ok(())
}

#[tokio::test]
async fn aggregated_roles_stay_deleted() -> Result<()> {
    let shell = Shell::new().await?;
    let ours = &shell.namespace;
    let role = |name: &str, part_of: &str, body: &str| {
        let metadata = format!("{ours}-{name}, labels: {{{ours}: {part_of}}}");
        document("rbac.authorization.k8s.io/v1 ClusterRole", &metadata, body)
    };
    let gathers = |name: &str| {
        format!("aggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{{ours}: {name}}}}}]}}")
    };
    let mut input = role("top", "none", &gathers("top"));
    // By name, the parts would come first.
    for nth in 0..12 {
        let (whole, rules) = (
            format!("whole{nth}"),
            format!("rules: [{{nonResourceURLs: [/{nth}], verbs: [get]}}]"),
        );
        input +=
            &(role(&whole, "top", &gathers(&whole)) + &role(&format!("part{nth}"), &whole, &rules));
    }
    shell.run(PRUNE, input)?.expect(0, "25 create");
    shell.until(&format!("clusterrole/{ours}-top"), |it| it["rules"][11].is_object()).await;

    let deleted = shell.run("delete --set shop", "")?.expect(0, "25 delete").out;
    let (top, part) = (deleted.find("-top"), deleted.find("-part"));
    assert!(top < deleted.find("-whole") && deleted.rfind("-whole") < part, "{deleted}");
    assert!(!shell.here("get clusterroles -o name")?.contains(ours));
    Ok(())
}

#[tokio::test]
async fn a_member_stays_while_it_owns_a_desired_one_through_others() -> Result<()> {
    let shell = Shell::new().await?;
    shell.run(PRUNE, config_map("top", "{}") + &config_map("low", "{}"))?.expect(0, "2 create");
    shell.here("create configmap middle")?;
    for (owner, dependent) in [("top", "middle"), ("middle", "low")] {
        let uid = shell.uid(&format!("cm/{owner}"))?;
        let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid}]);
        shell.here(&format!(
            "patch cm/{dependent} -p {}",
            json!({"metadata": {"ownerReferences": owners}})
        ))?;
    }
    shell
        .run(PRUNE, config_map("low", "{}"))?
        .expect(0, "/top (not desired, but deleting it would destroy");
    Ok(())
}
