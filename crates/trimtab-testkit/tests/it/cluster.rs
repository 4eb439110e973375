use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Node, ServiceAccount},
    rbac::v1::{Role, RoleBinding},
};
use kube::{Api, CustomResourceExt, Resource};
use serde_json::json;
use trimtab_testkit::{Cluster, Error, Verb, eventually, eventually_within};

use crate::fixtures::{Sandbox, Widget, code, create};

#[tokio::test]
async fn each_namespace_is_new_and_has_its_service_account() -> Result<()> {
    let (first, second) = (Sandbox::new().await?, Sandbox::new().await?);
    assert_ne!(first.namespace, second.namespace);
    assert_eq!(first.cluster.kubeconfig(), second.cluster.kubeconfig());
    second.api::<ServiceAccount>().get("default").await?;
    Ok(())
}

#[tokio::test]
async fn kubectl_reaches_the_cluster() -> Result<()> {
    let Sandbox { cluster, namespace } = Sandbox::new().await?;
    let output = cluster.kubectl().args(["get", "namespace", &namespace, "-o=name"]).output()?;
    assert_eq!(String::from_utf8(output.stdout)?, format!("namespace/{namespace}\n"));
    Ok(())
}

#[tokio::test]
async fn a_crd_that_many_install_at_once_is_served_and_garbage_collected() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    try_join_all((0..5).map(|_| sandbox.cluster.install_crd(Widget::crd()))).await?;
    sandbox.cluster.refresh_garbage_collector().await?;

    let (widgets, maps) = (sandbox.api::<Widget>(), sandbox.api::<ConfigMap>());
    let owner = create(&widgets, "owner", json!({"spec": {"size": 1}})).await?;
    let owned = json!({"metadata": {"ownerReferences": [owner.controller_owner_ref(&())]}});
    create(&maps, "child", owned).await?;
    widgets.delete("owner", &Default::default()).await?;

    // Well short of the collector's own resync.
    eventually_within(Duration::from_secs(15), "the child to be collected", || async {
        if code(maps.get("child").await) == Some(404) { Ok(()) } else { Err("still there") }
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn an_invalid_crd_is_reported_with_the_servers_reason() -> Result<()> {
    let mut crd = Widget::crd();
    crd.metadata.name = Some("misnamed.testkit.trimtab.dev".into());
    let error = format!("{:?}", Cluster::shared().await?.install_crd(crd).await.unwrap_err());
    assert!(error.starts_with("cannot install the CRD misnamed."), "{error}");
    assert!(error.contains("must be spec.names.plural"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_service_account_can_do_only_what_is_granted() -> Result<()> {
    let sandbox = Sandbox::new().await?;
    let identity = sandbox.cluster.service_account(&sandbox.namespace, "operator").await?;
    let tap = identity.tap();
    let maps = Api::<ConfigMap>::default_namespaced(tap.client());
    assert_eq!(code(maps.list(&Default::default()).await), Some(403));
    assert_eq!(tap.requests()[0].namespace.as_ref(), Some(&sandbox.namespace));

    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]);
    create(&sandbox.api::<Role>(), "lister", json!({"rules": rules})).await?;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "lister"},
        "subjects": [{"kind": "User", "name": identity.user()}],
    });
    create(&sandbox.api::<RoleBinding>(), "lister", binding).await?;
    eventually("the grant", || async { maps.list(&Default::default()).await }).await;
    assert_eq!(code(create(&maps, "new", json!({})).await), Some(403));
    Ok(())
}

#[tokio::test]
async fn a_private_cluster_honours_its_options_survives_a_restart_and_leaves_no_files() -> Result<()>
{
    let flag = "--disable-admission-plugins=NamespaceLifecycle";
    let cluster = Cluster::builder().apiserver_flag(flag).audit().without_node().start().await?;
    assert!(Api::<Node>::all(cluster.client()).list(&Default::default()).await?.items.is_empty());
    let maps = Api::<ConfigMap>::namespaced(cluster.client(), "missing");
    let before = create(&maps, "kept", json!({})).await?;

    cluster.restart_apiserver().await?;
    assert_eq!(maps.get("kept").await?.metadata.uid, before.metadata.uid);

    let log = cluster.audit_log()?;
    let seen: Vec<_> = log.iter().map(|entry| (entry.user.as_str(), entry.request.verb)).collect();
    assert_eq!(seen, [("admin", Verb::List), ("admin", Verb::Create), ("admin", Verb::Get)]);

    let directory = cluster.kubeconfig().parent().unwrap().to_owned();
    drop(cluster);
    assert!(!directory.exists());
    Ok(())
}

#[tokio::test]
async fn a_refused_flag_is_reported_from_the_servers_log() {
    let error = Cluster::builder().apiserver_flag("--no-such-flag").start().await.unwrap_err();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test]
async fn the_audit_log_must_be_asked_for() -> Result<()> {
    assert!(matches!(Cluster::shared().await?.audit_log(), Err(Error::NoAuditLog)));
    Ok(())
}
