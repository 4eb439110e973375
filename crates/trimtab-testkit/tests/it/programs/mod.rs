//! Pods that run real programs.
#![cfg(target_os = "linux")]

mod lifecycle;
mod manual;
mod network;
mod volumes;

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Pod};
use kube::{Api, Resource, api::Patch};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_testkit::{Cluster, Image, Node, eventually, until};

use crate::fixtures::{Sandbox, create};

/// Ends a script that is to run until `SIGTERM`.
const IDLE: &str = "trap 'exit 0' TERM; sleep 600 & wait";

/// A namespace on a cluster that has the image `shell`.
pub(crate) struct Programs(Sandbox);

/// The spec of a Pod whose container `main` runs `script`.
pub(crate) fn shell(script: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "shell", "command": ["sh", "-c", script]}]})
}

/// Adds `fields` to the first container.
fn with(mut spec: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().into_iter().flatten() {
        spec["containers"][0][name] = value.clone();
    }
    spec
}

fn exec(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}})
}

fn field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

impl Programs {
    pub(crate) async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?).await
    }

    pub(crate) async fn on(cluster: Cluster) -> Result<Self> {
        cluster.node().add_image("shell", Image::host()).await?;
        Ok(Self(Sandbox { namespace: cluster.namespace().await?, cluster }))
    }

    fn node(&self) -> &Node {
        self.0.cluster.node()
    }

    fn namespace(&self) -> &str {
        &self.0.namespace
    }

    fn pods(&self) -> Api<Pod> {
        self.0.api()
    }

    async fn create<K>(&self, name: &str, fields: Value) -> Result<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        Ok(create(&self.0.api(), name, fields).await?)
    }

    async fn patch<K>(&self, name: &str, fields: Value) -> Result<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned,
    {
        Ok(self.0.api().patch(name, &Default::default(), &Patch::Strategic(fields)).await?)
    }

    pub(crate) async fn pod(&self, name: &str, spec: Value) -> Result<Pod> {
        self.create(name, json!({"metadata": {"labels": {"pod": name}}, "spec": spec})).await
    }

    /// Waits for a value in the Pod's status, and returns the status.
    async fn status(&self, pod: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let has = |pod: &Pod| json!(pod.status).pointer(pointer) == Some(&value);
        json!(until(&self.pods(), pod, has).await.status)
    }

    /// Waits for a value in the status of the first container, and returns that status.
    async fn main(&self, pod: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let pointer = format!("/containerStatuses/0{pointer}");
        self.status(pod, &pointer, value).await["containerStatuses"][0].take()
    }

    /// Waits until the first container waits with `text` in its message, and returns the reason.
    async fn waits(&self, pod: &str, text: &str) -> Value {
        let waiting =
            |pod: &Pod| json!(pod.status)["containerStatuses"][0]["state"]["waiting"].clone();
        let says = |pod: &Pod| waiting(pod)["message"].as_str().is_some_and(|it| it.contains(text));
        waiting(&until(&self.pods(), pod, says).await)["reason"].take()
    }

    fn log(&self, pod: &str) -> String {
        self.node().logs(self.namespace(), pod, "main")
    }

    pub(crate) async fn logged(&self, pod: &str, text: &str) -> String {
        eventually(&format!("{pod} to log {text:?}"), || async {
            Some(self.log(pod)).filter(|log| log.contains(text)).ok_or_else(|| self.log(pod))
        })
        .await
    }
}
