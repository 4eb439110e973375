//! Takes a small BOSH manifest to `Deployed` on a private control plane, then applies an ops file.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::ConfigMap};
use kube::{Api, CustomResourceExt, api::Patch};
use serde_json::json;
use trimtab::{
    Operator,
    bosh::operator::{BOSHDeployment, BOSHDeploymentSpec, Bosh, Reference, State},
};
use trimtab_testkit::{Cluster, Tap, Verb, until};

const MANIFEST: &str = "
name: shop
releases: [{name: postgres, version: '17'}, {name: shop, version: 2.4.1}]
instance_groups:
- name: database
  instances: 1
  persistent_disk_type: 10GB
  jobs:
  - {name: postgres, release: postgres, provides: {sql: {as: main}}, properties: {password: ((db_password))}}
- name: web
  instances: 1
  azs: [z1, z2]
  jobs:
  - {name: app, release: shop, consumes: {db: {from: main}}, properties: {password: ((db_password)), tls: ((web_tls))}}
- {name: smoke_tests, lifecycle: errand, instances: 1, jobs: [{name: smoke, release: shop}]}
variables:
- {name: db_password, type: password}
- {name: ca, type: certificate, options: {is_ca: true, common_name: shop}}
- {name: web_tls, type: certificate, options: {ca: ca, common_name: shop.example}}
";

const OPS: &str = "- {type: replace, path: /instance_groups/name=web/instances, value: 3}";

pub(super) async fn run(keep: bool) -> Result<()> {
    println!("Starting etcd, kube-apiserver and kube-controller-manager on loopback.");
    println!("No container runs: a stand-in node reports each Pod as ready.");
    let cluster = Cluster::start().await?;
    cluster.install_crd(BOSHDeployment::crd()).await?;
    let tap = cluster.tap();
    let operator = Operator::new("bosh").client(tap.client()).leader_election(false);
    tokio::select! {
        stopped = operator.with(Bosh::new()).run(std::future::pending()) => {
            bail!("the operator stopped: {stopped:?}")
        }
        played = play(&cluster, &tap, keep) => played,
    }
}

async fn play(cluster: &Cluster, tap: &Tap, keep: bool) -> Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(cluster.client());
    for (name, data) in [("shop", json!({"manifest": MANIFEST})), ("scale", json!({"ops": OPS}))] {
        let map = serde_json::from_value(json!({"metadata": {"name": name}, "data": data}))?;
        maps.create(&Default::default(), &map).await?;
    }
    let deployments = Api::<BOSHDeployment>::default_namespaced(cluster.client());
    let is_deployed = |shop: &BOSHDeployment| {
        shop.status.as_ref().is_some_and(|status| {
            status.state == Some(State::Deployed)
                && status.common.observed_generation == shop.metadata.generation
        })
    };

    println!("\n1. A BOSHDeployment names this manifest:\n{MANIFEST}");
    let spec = BOSHDeploymentSpec::new(Reference::new("configmap", "shop"));
    deployments.create(&Default::default(), &BOSHDeployment::new("shop", spec)).await?;
    until(&deployments, "shop", is_deployed).await;
    report(cluster, tap)?;

    println!("\n2. It gets this ops file:\n\n{OPS}\n");
    let ops = json!({"spec": {"ops": [Reference::new("configmap", "scale")]}});
    deployments.patch("shop", &Default::default(), &Patch::Merge(ops)).await?;
    until(&deployments, "shop", is_deployed).await;
    let web = Api::<StatefulSet>::default_namespaced(cluster.client()).get("shop-web").await?;
    ensure!(json!(web.status)["readyReplicas"] == 3, "the ops file had no effect");
    report(cluster, tap)?;

    if keep {
        let kubeconfig = cluster.kubeconfig().display();
        println!("\nIt keeps running until Ctrl-C. Try:\n  export KUBECONFIG={kubeconfig}");
        println!("  kubectl describe bdpl shop");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

/// Shows the operator's writes since the last report, and what is there now.
fn report(cluster: &Cluster, tap: &Tap) -> Result<()> {
    for write in tap.writes() {
        if !["events", "boshdeployments"].contains(&write.resource.as_str()) {
            let did = if write.verb == Verb::Delete { "deleted" } else { "wrote" };
            println!("   {did} {}/{}", write.resource, write.name.unwrap_or_default());
        }
    }
    tap.clear();
    println!("\n$ kubectl get bdpl,statefulsets");
    ensure!(cluster.kubectl().args(["get", "bdpl,statefulsets"]).status()?.success());
    Ok(())
}
