use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{Resource, api::Patch};
use serde_json::json;
use trimtab_testkit::{Snapshot, until};

use crate::fixtures::{Sandbox, create};

async fn application() -> Result<Snapshot> {
    let sandbox = Sandbox::new().await?;
    let (deployments, labels) = (sandbox.api::<Deployment>(), json!({"app": "web"}));
    let template = json!({
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": "app:1"}]},
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let web = create(&deployments, "web", json!({"spec": spec})).await?;
    let service = json!({"type": "NodePort", "selector": labels, "ports": [{"port": 80}]});
    create(&sandbox.api::<Service>(), "web", json!({"spec": service})).await?;
    let map = json!({
        "metadata": {"generateName": "config-", "ownerReferences": [web.owner_ref(&())]},
        "data": {"host": format!("web.{}.svc", sandbox.namespace), "at": web.metadata.creation_timestamp},
    });
    create(&sandbox.api::<ConfigMap>(), "", map).await?;
    until(&deployments, "web", |web| web.status.as_ref().is_some_and(|s| s.replicas.is_some()))
        .await;
    Ok(sandbox.cluster.snapshot(&sandbox.namespace).await?)
}

#[tokio::test]
async fn the_same_objects_in_two_namespaces_give_the_same_snapshot() -> Result<()> {
    let (first, second) = tokio::try_join!(application(), application())?;
    assert_eq!(first, second);
    let keys: Vec<_> = first.keys().collect();
    assert_eq!(keys, ["ConfigMap/config-<generated>", "Deployment.apps/web", "Service/web"]);
    assert!(first.to_string().contains("host: web.<namespace>.svc"), "{first}");
    Ok(())
}

#[tokio::test]
async fn a_changed_secret_is_a_difference_whose_values_are_not_shown() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let secrets = sandbox.api::<Secret>();
    create(&secrets, "login", json!({"data": {"password": "b2xk"}})).await?;
    let mut before = sandbox.cluster.snapshot(&sandbox.namespace).await?;
    let rotation = Patch::Merge(json!({"data": {"password": "bmV3"}}));
    secrets.patch("login", &Default::default(), &rotation).await?;
    let mut after = sandbox.cluster.snapshot(&sandbox.namespace).await?;

    let shown = format!("{} {before} {after:?}", before.diff(&after).unwrap());
    assert!(shown.contains("<redacted, changed>"), "{shown}");
    assert!(!shown.contains("b2xk") && !shown.contains("bmV3"), "{shown}");

    before.mask("Secret/login", "/data/password");
    after.mask("Secret/login", "/data/password");
    assert_eq!(before.diff(&after), None);
    Ok(())
}

#[tokio::test]
async fn a_copy_in_the_metadata_of_a_secret_is_not_shown() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let copy = json!({"example.com/copy": "plum", "app": "shop"});
    let fields = json!({"metadata": {"annotations": copy, "labels": copy}});
    create(&sandbox.api::<Secret>(), "login", fields).await?;
    let shown = sandbox.cluster.snapshot(&sandbox.namespace).await?.to_string();
    assert!(shown.contains("app: shop") && !shown.contains("plum"), "{shown}");

    let metadata = sandbox.api::<kube::core::PartialObjectMeta<Secret>>();
    let wait = tokio::spawn(async move {
        // Once the Secret has been seen, the clock may run to the deadline.
        let once = std::sync::Once::new();
        trimtab_testkit::until(&metadata, "login", |_| {
            once.call_once(tokio::time::pause);
            false
        })
        .await
    });
    let message = wait.await.unwrap_err().to_string();
    assert!(message.contains("a Secret") && !message.contains("plum"), "{message}");
    Ok(())
}
