use std::{future::pending, process::Stdio};

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{Api, api::DeleteParams};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;
use trimtab::controller::Install;
use trimtab_e2e::rig::valkey::{Group, NEW, OLD, Rig, operator};
use trimtab_examples::valkey::{Valkey, webhooks};
use trimtab_testkit::{Cluster, eventually};

use super::rig;

/// What `kubectl apply` prints, errors last.
async fn apply(cluster: &Cluster, namespace: &str, spec: Value) -> Result<String> {
    let valkey = json!({"apiVersion": "example.trimtab.dev/v1", "kind": "Valkey", "metadata": {"name": "kv"}, "spec": spec});
    let mut kubectl = tokio::process::Command::from(cluster.kubectl());
    kubectl.args(["apply", "--namespace", namespace, "--filename", "-"]);
    let mut kubectl =
        kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    kubectl.stdin.take().unwrap().write_all(valkey.to_string().as_bytes()).await?;
    let output = kubectl.wait_with_output().await?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shrink_and_a_downgrade_are_refused_and_stall_if_they_get_past() -> Result<()> {
    let Rig { cluster, .. } = rig().await;
    let namespace = &cluster.namespace().await?;
    let client = cluster.tap().client_in(namespace);
    let build = |client| anyhow::Ok(operator(client).with(webhooks().on_loopback()?));
    let name =
        build(client.clone())?.manifests(&Install::new(namespace)).unwrap()[1].key().name.clone();
    let running = build(cluster.service_account(namespace, &name).await?.client())?;
    let manifests = running.manifests(&Install::new(namespace)).unwrap();
    cluster.install(&manifests).await?;
    let _running = AbortOnDropHandle::new(tokio::spawn(running.run(pending())));
    cluster.until_webhooks_ready(&manifests).await?;

    let good = json!({"replicas": 1, "storage": "2Gi"});
    assert!(apply(cluster, namespace, good).await?.ends_with("created\n"));
    assert_eq!(Api::<Valkey>::default_namespaced(client.clone()).get("kv").await?.spec.image, NEW);
    let group = Group::new(cluster, client.clone());
    group.until("Ready", "").await;

    let (shrunk, downgraded) = (
        "spec.storage: Forbidden: volumes cannot shrink from 2Gi",
        "spec.image: Forbidden: it cannot read the data of 9.1",
    );
    let bad = json!({"replicas": 1, "storage": "1Gi", "image": OLD});
    let printed = apply(cluster, namespace, bad.clone()).await?;
    assert_eq!(printed, format!("The Valkey \"kv\" is invalid: \n* {shrunk}\n* {downgraded}\n"));

    // The class does not expand, so this never takes effect, and can be undone.
    group.edit(json!({"storage": "3Gi"})).await?;
    let is_undone = || group.edit(json!({"storage": "2Gi"}));
    eventually("the operator to answer, and the undo to be admitted", is_undone).await;

    let configurations = Api::<ValidatingWebhookConfiguration>::all(client);
    configurations.delete(&format!("{name}-{namespace}"), &DeleteParams::default()).await?;
    eventually("the bad spec to be stored", || group.edit(bad.clone())).await;
    group.until("Stalled", &format!("is invalid: [{shrunk}, {downgraded}]")).await;
    Ok(())
}
