//! The code that the manual shows.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{from_value, json};
use tokio::net::TcpStream;
use trimtab_testkit::{Cluster, Image, eventually, until};

// ANCHOR: valkey
#[tokio::test]
async fn valkey_answers_at_its_pods_address() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    let namespace = cluster.namespace().await?;
    cluster.node().add_image("valkey:9", Image::conda("valkey-server=9").await?).await?;

    let pod = json!({"metadata": {"name": "cache"}, "spec": {"containers": [{
        "name": "valkey",
        "image": "valkey:9",
        "command": ["valkey-server", "--bind", "$(POD_IP)"],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
    }]}});
    let pods = Api::<Pod>::namespaced(cluster.client(), &namespace);
    pods.create(&Default::default(), &from_value(pod)?).await?;

    let ip = |pod: &Pod| pod.status.as_ref()?.pod_ip.clone();
    let ip = ip(&until(&pods, "cache", |pod| ip(pod).is_some()).await).unwrap_or_default();
    eventually("valkey to listen", || TcpStream::connect((ip.as_str(), 6379))).await;
    Ok(())
}
// ANCHOR_END: valkey
