//! An input that repairs what its own dry-runs or lists depend on.

use anyhow::{Result, ensure};
use trimtab_testkit::{Cluster, eventually};

use crate::shell::{Shell, config_map, deployment, document};

const APPLY: &str = "apply -f - --set shop --prune";
const PLAN: &str = "plan -f - --set shop --prune";

#[tokio::test]
async fn a_limit_can_be_raised_and_used_in_one_run() -> Result<()> {
    let shell = Shell::new().await?;
    let (here, admission) =
        (&shell.namespace, "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy");
    let policy = format!(
        "spec:
  paramKind: {{apiVersion: v1, kind: ConfigMap}}
  matchConstraints:
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {here}}}}}
    resourceRules: [{{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}}]
  validations: [{{expression: object.spec.replicas <= int(params.data.most), message: too many}}]"
    );
    let reference = format!("{{name: limit, namespace: {here}, parameterNotFoundAction: Allow}}");
    let binding =
        format!("spec: {{policyName: {here}, validationActions: [Deny], paramRef: {reference}}}");
    let both = document(admission, here, &policy)
        + &document(&format!("{admission}Binding"), here, &binding);
    if shell
        .here_reading("create -f -", &both)
        .is_err_and(|it| it.to_string().contains("no matches for kind"))
    {
        eprintln!("skipped: this server has no ValidatingAdmissionPolicy");
        return Ok(());
    }
    let input = |most: u8, replicas: u8, colour: &str| {
        let web = deployment("web", "")
            .replace("\nspec:\n", &format!("\nspec:\n  replicas: {replicas}\n"));
        web + &config_map("limit", &format!("{{most: '{most}'}}"))
            + &config_map("paint", &format!("{{a: {colour}}}"))
    };
    shell.run(APPLY, input(1, 1, "red"))?.expect(0, "3 create");
    // A change to some other ConfigMap lifts nothing.
    eventually("the policy", || async {
        let plan = shell.run(PLAN, input(1, 2, "blue"))?;
        ensure!(plan.code == Some(2) && plan.err.contains("too many"), "{plan:?}");
        Ok(())
    })
    .await;

    shell.run(PLAN, input(2, 2, "red"))?.expect(1, &format!("tried after ConfigMap {here}/limit"));
    shell.run(APPLY, input(2, 2, "red"))?.expect(0, "2 update");
    assert_eq!(shell.live("deploy/web")?["spec"]["replicas"], 2);
    Ok(())
}

#[tokio::test]
async fn a_quota_can_be_raised_and_used_in_one_run() -> Result<()> {
    let shell = Shell::new().await?;
    let quota = |most: u8| {
        document("v1 ResourceQuota", "most", &format!("spec: {{hard: {{secrets: {most}}}}}"))
    };
    let till = document("v1 Secret", "till", "");
    shell.run(APPLY, quota(0))?.expect(0, "1 create");
    shell.until("quota/most", |it| it["status"]["used"]["secrets"] == "0").await;
    shell.run(PLAN, quota(0) + &till)?.expect(2, "exceeded quota");
    shell.run(APPLY, quota(1) + &till)?.expect(0, "1 create, 1 update");
    Ok(())
}

/// A kind that cannot be listed holds up the deletion of every namespace, hence a cluster apart.
#[tokio::test]
async fn a_dead_conversion_webhook_can_be_removed_and_nothing_unseen_is_pruned() -> Result<()> {
    let shell = Shell::on(Cluster::builder().without_node().start().await?).await?;
    let versions = [("v1", true, true), ("v2", true, false)];
    let (plain, [small, old]) =
        (shell.ovens(&versions, ""), ["small", "old"].map(|it| shell.oven("v2", it)));
    shell.run(APPLY, format!("{plain}{small}{old}"))?.expect(0, "3 create");
    let webhook =
        "{clientConfig: {service: {namespace: none, name: none}}, conversionReviewVersions: [v1]}";
    let dead =
        shell.ovens(&versions, &format!("conversion: {{strategy: Webhook, webhook: {webhook}}}"));
    shell.run(APPLY, format!("{dead}{small}{old}"))?.expect(0, "1 update");
    let ovens = format!("/apis/{}.example.com/v2/ovens?limit=1", shell.namespace);
    eventually("the list to fail", || async {
        shell.kubectl(&format!("get --raw {ovens}")).err().ok_or("it works")
    })
    .await;

    let repaired = shell.run(APPLY, format!("{plain}{small}"))?;
    repaired
        .expect(0, "/old (not desired, but its kind could not be listed")
        .expect(0, "1 update, 2 unchanged");
    shell.run(APPLY, format!("{plain}{small}"))?.expect(0, "1 delete, 2 unchanged");
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_waits_for_its_quota_is_planned_as_one() -> Result<()> {
    let shell = Shell::new().await?;
    let claim = |size: &str, mode: &str| {
        let spec = format!(
            "spec: {{accessModes: [{mode}], resources: {{requests: {{storage: {size}}}}}}}"
        );
        document("v1 PersistentVolumeClaim", "data", &spec)
    };
    let input = |size: &str, mode: &str| {
        let spec = format!("spec: {{hard: {{requests.storage: {size}}}}}");
        document("v1 ResourceQuota", "most", &spec) + &claim(size, mode)
    };
    // A quota can miss a claim that is made in the same moment, until its next resync.
    shell.run(APPLY, claim("1Gi", "ReadWriteOnce"))?.expect(0, "1 create");
    shell.run(APPLY, input("1Gi", "ReadWriteOnce"))?.expect(0, "1 create");
    shell.until("quota/most", |it| it["status"]["used"]["requests.storage"] == "1Gi").await;
    shell
        .run(&format!("{PLAN} --replace"), input("2Gi", "ReadWriteMany"))?
        .expect(1, "1 update, 1 replace");
    Ok(())
}
