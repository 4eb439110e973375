use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, api::Patch};
use serde_json::{Value, json};
use trimtab_testkit::{eventually, until, until_gone};

use crate::fixtures::{Sandbox, create};

fn pod() -> Value {
    json!({
        "metadata": {"labels": {"app": "test"}},
        "spec": {"containers": [{"name": "main", "image": "app:1"}]},
    })
}

fn workload() -> Value {
    json!({"spec": {"replicas": 2, "selector": {"matchLabels": {"app": "test"}}, "template": pod()}})
}

fn job() -> Value {
    let mut job = json!({"spec": {"backoffLimit": 0, "template": pod()}});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    job
}

fn ended(job: &Job, how: &str) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == how && condition.status == "True")
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

#[tokio::test]
async fn a_deployment_rolls_out_fails_on_request_and_recovers() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let deployments = sandbox.api::<Deployment>();
    let ready = |web: &Deployment| web.status.as_ref().and_then(|status| status.ready_replicas);
    create(&deployments, "web", workload()).await?;
    until(&deployments, "web", |web| ready(web) == Some(2)).await;

    sandbox.cluster.node().fail(&sandbox.namespace, "web");
    until(&deployments, "web", |web| ready(web).is_none()).await;
    sandbox.cluster.node().release(&sandbox.namespace, "web");
    until(&deployments, "web", |web| ready(web) == Some(2)).await;
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_gets_volumes_which_go_with_their_claims() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let (sets, claims) = (sandbox.api::<StatefulSet>(), sandbox.api::<PersistentVolumeClaim>());
    let mut set = workload();
    set["spec"]["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }]);
    create(&sets, "db", set).await?;
    until(&sets, "db", |db| db.status.as_ref().and_then(|s| s.ready_replicas) == Some(2)).await;
    let claim = until(&claims, "data-db-1", |claim| {
        claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound")
    })
    .await;

    sets.delete("db", &Default::default()).await?;
    until_gone(&sandbox.api::<Pod>(), "db-1").await;
    claims.delete("data-db-1", &Default::default()).await?;
    let volume = claim.spec.unwrap().volume_name.unwrap();
    until_gone(&Api::<PersistentVolume>::all(sandbox.cluster.client()), &volume).await;
    Ok(())
}

#[tokio::test]
async fn a_claim_grows_with_its_request_unless_it_is_held() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let (client, class) = (sandbox.cluster.client(), &sandbox.namespace);
    let expandable = json!({"provisioner": "example.com/disk", "allowVolumeExpansion": true});
    create(&Api::<StorageClass>::all(client.clone()), class, expandable).await?;
    let claims = sandbox.api::<PersistentVolumeClaim>();
    let status = |claim: &PersistentVolumeClaim| json!(claim.status);
    let request = |size| json!({"spec": {"resources": {"requests": {"storage": size}}}});

    sandbox.cluster.node().hold(&sandbox.namespace, "held");
    for name in ["held", "free"] {
        let mut claim = request("1Gi");
        claim["spec"]["accessModes"] = json!(["ReadWriteOnce"]);
        claim["spec"]["storageClassName"] = json!(class);
        create(&claims, name, claim).await?;
        until(&claims, name, |claim| status(claim)["phase"] == "Bound").await;
        // Admission finds the class in a cache.
        let (params, grow) = (Default::default(), Patch::Merge(request("2Gi")));
        eventually("a larger request", || claims.patch(name, &params, &grow)).await;
    }
    until(&claims, "free", |claim| status(claim)["capacity"]["storage"] == "2Gi").await;
    let held = until(&claims, "held", |it| status(it)["conditions"][0]["type"] == "Resizing").await;
    assert_eq!(status(&held)["capacity"]["storage"], "1Gi");

    sandbox.cluster.node().release(&sandbox.namespace, "held");
    let grown = until(&claims, "held", |claim| status(claim)["capacity"]["storage"] == "2Gi").await;
    assert_eq!(status(&grown)["conditions"], Value::Null);
    let volume = grown.spec.unwrap().volume_name.unwrap();
    let volume = Api::<PersistentVolume>::all(client).get(&volume).await?;
    assert_eq!(json!(volume.spec)["capacity"]["storage"], "2Gi");
    Ok(())
}

#[tokio::test]
async fn a_daemon_set_runs_one_pod() -> Result<()> {
    let sets = Sandbox::new().await?.api::<DaemonSet>();
    create(&sets, "agent", workload()).await?;
    until(&sets, "agent", |agent| agent.status.as_ref().is_some_and(|s| s.number_ready == 1)).await;
    Ok(())
}

#[tokio::test]
async fn a_job_completes_unless_its_pod_is_annotated_to_fail() -> Result<()> {
    let jobs = Sandbox::new().await?.api::<Job>();
    let mut failing = job();
    failing["spec"]["template"]["metadata"]["annotations"] =
        json!({"testkit.trimtab.dev/outcome": "fail"});
    create(&jobs, "good", job()).await?;
    create(&jobs, "bad", failing).await?;
    until(&jobs, "good", |job| ended(job, "Complete")).await;
    until(&jobs, "bad", |job| ended(job, "Failed")).await;
    Ok(())
}

#[tokio::test]
async fn a_held_pod_is_pending_until_it_is_released() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let pods = sandbox.api::<Pod>();
    let mut annotated = pod();
    annotated["metadata"]["annotations"] = json!({"testkit.trimtab.dev/outcome": "hold"});
    sandbox.cluster.node().hold(&sandbox.namespace, "held-by-n");
    let held = [("held-by-name", pod()), ("held-by-annotation", annotated)];
    for (name, pod) in &held {
        create(&pods, name, pod.clone()).await?;
        until(&pods, name, |pod| pod.spec.as_ref().is_some_and(|s| s.node_name.is_some())).await;
    }
    // The node has had its turn at the held Pods by the time it has started a later one.
    create(&pods, "later", pod()).await?;
    until(&pods, "later", |pod| phase(pod) == "Running").await;
    for (name, _) in &held {
        assert_eq!(phase(&pods.get(name).await?), "Pending", "{name}");
    }

    sandbox.cluster.node().release(&sandbox.namespace, "held");
    for (name, _) in &held {
        until(&pods, name, |pod| phase(pod) == "Running").await;
    }
    Ok(())
}
