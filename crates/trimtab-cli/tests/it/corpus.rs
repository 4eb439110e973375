//! Real projects' manifests.

use anyhow::Result;
use serde_json::Value;
use trimtab_testkit::Cluster;

use crate::shell::{Shell, run};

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
