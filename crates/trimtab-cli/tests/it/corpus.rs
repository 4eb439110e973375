//! Real projects' manifests.

use anyhow::Result;
use serde_json::{Value, json};
use trimtab::{core::names, runtime::Manifests};
use trimtab_testkit::Cluster;

use crate::shell::{Shell, config_map, run};

const MONITORING: &str = "-f kube-prometheus/manifests";

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn kube_prometheus_applies_at_once_on_an_empty_cluster_and_then_costs_no_write() -> Result<()>
{
    let cluster = Cluster::builder().audit().without_node().start().await?;
    let trimtab = |line: &str| run(cluster.kubeconfig(), line, "");
    let writes = || {
        Ok::<_, anyhow::Error>(
            cluster.audit_log()?.iter().filter(|it| it.request.is_write()).count(),
        )
    };

    trimtab(&format!("apply {MONITORING} --set monitoring"))?.expect(0, "131 create");
    let before = writes()?;
    assert!(before > 131);
    trimtab(&format!("apply {MONITORING} --set monitoring --prune"))?.expect(0, ": 131 unchanged");
    trimtab(&format!("plan {MONITORING} --set monitoring"))?.expect(0, ": 131 unchanged");
    assert_eq!(writes()?, before);

    // Its APIService has no server.
    trimtab("get prom/k8s -n monitoring")?.expect(0, "kind: Prometheus");
    Ok(())
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn what_kubectl_applied_is_adopted_without_touching_a_pod() -> Result<()> {
    let shell = Shell::on(Cluster::start().await?).await?;
    let (client_side, server_side) =
        ("apply --validate=false", "apply --validate=false --server-side");
    // These definitions are too large for the annotation of a client-side apply.
    shell.kubectl(&format!("{server_side} {MONITORING}/setup"))?;
    shell.kubectl("wait --for=condition=Established crd --all")?;
    shell.kubectl(&format!("{client_side} {MONITORING}"))?;
    shell.kubectl(&format!("{server_side} -n {} -f online-boutique/release", shell.namespace))?;

    let workloads = || -> Result<Vec<Value>> {
        shell.kubectl("wait --for=condition=Available deploy --all -A --timeout=120s")?;
        shell.kubectl("rollout status ds -n monitoring --timeout=120s")?;
        let all: Value = serde_json::from_str(&shell.kubectl("get deploy,ds,svc,pod -A -o json")?)?;
        let all = all["items"].as_array().into_iter().flatten();
        Ok(all.flat_map(|it| [it["metadata"]["uid"].clone(), it["spec"].clone()]).collect())
    };
    let before = workloads()?;
    let input = format!("{MONITORING} online-boutique/release --set all");
    shell.run(&format!("apply {input} --adopt"), "")?.expect(0, "166 update");
    assert!(before.len() > 100 && workloads()? == before);
    shell.run(&format!("plan {input}"), "")?.expect(0, ": 166 unchanged");
    Ok(())
}

#[tokio::test]
#[ignore = "needs TRIMTAB_CORPUS"]
async fn a_wait_for_kube_prometheus_names_what_nothing_serves_and_prunes_once_that_is_excused()
-> Result<()> {
    // No container runs here, so there is neither an operator nor a metrics API.
    const UNSERVED: [&str; 3] = ["APIService", "Alertmanager", "Prometheus"];
    let shell = Shell::on(Cluster::start().await?).await?;
    let apply = "apply --set monitoring --prune";
    shell.run(&format!("{apply} {MONITORING} -"), config_map("old", "{}"))?.expect(0, "132 create");
    shell.kubectl("wait --for=condition=Available deploy --all -A --timeout=120s")?;
    shell.kubectl("rollout status ds -n monitoring --timeout=120s")?;

    let ran = shell.run(&format!("{apply} {MONITORING} --wait --timeout 15s"), "")?;
    let ran = ran.expect(2, "trimtab.dev/ready-when=exists");
    let late = ran.err.split_once("timed out waiting for ").map_or("", |(_, late)| late);
    let late: Vec<_> = late.split("), ").filter_map(|it| it.split(' ').next()).collect();
    assert_eq!(late, UNSERVED, "{}", ran.err);
    shell.run("get cm/old", "")?.expect(0, "name: old");

    let corpus = std::path::PathBuf::from(std::env::var("TRIMTAB_CORPUS")?);
    let mut objects =
        Manifests::read([corpus.join("kube-prometheus/manifests")])?.objects().to_vec();
    for object in objects.iter_mut().filter(|it| UNSERVED.contains(&it.key().kind.as_str())) {
        object.set_annotation(names::READY_WHEN, "exists");
    }
    let excused = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    shell.run(&format!("{apply} -f - --wait"), excused)?.expect(0, "3 update, 1 delete");
    shell.run("get cm/old", "")?.expect(2, "there is no ConfigMap");
    Ok(())
}
