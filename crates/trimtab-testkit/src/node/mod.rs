//! A stand-in for the scheduler, the kubelet and a CSI driver.

mod handle;
mod image;
mod kubelet;
mod network;
mod pod;
mod removal;
mod rules;
mod sandbox;
mod volume;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::{self, Action},
        watcher,
    },
};
use serde_json::json;

use self::pod::NODE_NAME;
pub use self::{handle::Node, image::Image};
use crate::{Result, background::Background, cluster::Credentials, error::Action as _};

/// Registers the node, and serves it until the result is dropped.
pub(crate) async fn start(node: Node, credentials: Credentials) -> Result<Background> {
    register(credentials.client()).await.action("register the stand-in node")?;
    let background = Background::new("testkit-node").action("start the stand-in node")?;
    background.handle().spawn(async move { serve(node, credentials.client()).await });
    Ok(background)
}

async fn serve(node: Node, client: Client) {
    let config = controller::Config::default().concurrency(16);
    let all = watcher::Config::default;
    let context = Arc::new((client.clone(), node.clone()));

    let pods = Controller::new(Api::<Pod>::all(client.clone()), all())
        .with_config(config.clone())
        .reconcile_all_on(node.rules.changes())
        .run(pod::reconcile, retry, context.clone());
    let claims = Controller::new(Api::<PersistentVolumeClaim>::all(client.clone()), all())
        .with_config(config)
        .reconcile_all_on(node.rules.changes())
        .run(volume::reconcile, retry, context);
    let volumes = Arc::new(Api::<PersistentVolume>::all(client.clone()));
    let volumes =
        Controller::new(Api::all(client.clone()), all()).run(volume::reclaim, retry, volumes);
    let programs = async { node.started_kubelet().await.serve(&client).await };
    tokio::join!(pods.count(), claims.count(), volumes.count(), programs);
}

fn retry<K, C>(_: Arc<K>, _: &kube::Error, _: Arc<C>) -> Action {
    Action::requeue(Duration::from_millis(250))
}

async fn register(client: Client) -> kube::Result<()> {
    let nodes = Api::<core::Node>::all(client);
    let params = PatchParams::apply("trimtab-testkit");
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": NODE_NAME,
            "labels": {"kubernetes.io/hostname": NODE_NAME, "kubernetes.io/os": "linux"},
        },
    });
    nodes.patch(NODE_NAME, &params, &Patch::Apply(node)).await?;
    // Admission taints every new node as not ready.
    nodes.patch(NODE_NAME, &params, &Patch::Merge(json!({"spec": {"taints": null}}))).await?;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    nodes.patch_status(NODE_NAME, &params, &Patch::Merge(ready)).await?;
    Ok(())
}
