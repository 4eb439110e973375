//! A release of the `valkey` chart from its install to its removal.

use k8s_openapi::{
    api::{apps::v1::StatefulSet, rbac::v1::ClusterRole},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, api::ListParams};
use serde_json::json;
use trimtab_examples::valkey::Valkey;

use super::Desk;
use crate::world::{World, condition, typed};

const PARENT: &str = "{apiVersion: example.trimtab.dev/v1, kind: Valkey, metadata: {name: kv}, spec: {replicas: 1, storage: 1Gi}}";
const REFUSED: &str = r#"rest_client_requests_total{code="403""#;

#[tokio::test(flavor = "multi_thread")]
async fn it_installs_upgrades_works_in_both_scopes_and_leaves_the_crd() {
    let (desk, webhooks) = Desk::for_valkey().await;
    let world = &desk.world;
    let crds = Api::<CustomResourceDefinition>::all(world.cluster.client());
    let crd = async || json!(crds.get("valkeys.example.trimtab.dev").await.unwrap()).to_string();
    let cluster_roles = async || {
        let ours = ListParams::default().labels("app.kubernetes.io/name=valkey");
        json!(Api::<ClusterRole>::all(world.cluster.client()).list(&ours).await.unwrap())
            .to_string()
    };
    desk.helm("lint --strict chart").await.unwrap();

    // An earlier release, whose CRD has another field.
    let current = desk.read("chart/templates/crds.yaml");
    desk.write("chart/templates/crds.yaml", current.replace(" exporter:\n", " agent:\n"));
    desk.helm("install valkey chart --wait").await.unwrap();
    assert!(
        !crd().await.contains("\"exporter\"") && cluster_roles().await.contains("statefulsets")
    );
    let operator = desk.run_operator(webhooks).await;

    desk.write("parent/Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0}");
    desk.write("parent/templates/kv.yaml", PARENT);
    desk.helm("install kv parent --wait --timeout 3m").await.unwrap();
    let kv = world.get::<Valkey>("kv").await;
    assert!(condition(&kv, "Ready").starts_with("True") && !kv.spec.image.is_empty(), "{kv:?}");
    assert_eq!(operator.probes().await.sum(REFUSED).await, 0);
    operator.terminate().await;

    let watched = World::on(world.cluster.clone()).await;
    desk.write("chart/templates/crds.yaml", current);
    let scope = format!("--set watchNamespaces={{{}}}", watched.namespace);
    desk.helm(&format!("upgrade valkey chart --wait {scope}")).await.unwrap();
    assert!(
        crd().await.contains("\"exporter\"") && !cluster_roles().await.contains("statefulsets")
    );
    let operator = desk.run_operator(webhooks).await;
    watched.create(&Valkey::new("kv", typed(json!({"replicas": 1, "storage": "1Gi"})))).await;
    watched.ready::<Valkey>("kv").await;
    assert_eq!(operator.probes().await.sum(REFUSED).await, 0);
    operator.terminate().await;

    let uids = async || [watched.uid::<Valkey>("kv").await, watched.uid::<StatefulSet>("kv").await];
    let before = uids().await;
    desk.helm("uninstall valkey --wait").await.unwrap();
    assert!(
        !crd().await.contains("deletionTimestamp") && !cluster_roles().await.contains("valkey")
    );
    assert_eq!(uids().await, before);
    desk.helm("install valkey chart").await.unwrap();
}

#[tokio::test]
async fn helm_waits_for_a_parent_without_an_operator_only_if_its_status_has_the_default() {
    let desk = Desk::new(World::on(trimtab_testkit::Cluster::start().await.unwrap()).await);
    desk.write("parent/Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0}");
    let kiln = "{apiVersion: test.trimtab.dev/v1, kind: Kiln, metadata: {name: '{{ .Release.Name }}'}, spec: {}}";
    desk.write("parent/templates/kiln.yaml", kiln);
    for (name, has_default) in [("without", false), ("with", true)] {
        let operator = desk.world.operator().with(crate::world::kilns());
        let operator = operator.default_status(has_default).printer_columns(true);
        let manifests = operator.manifests(&trimtab::controller::Install::new("default")).unwrap();
        desk.world.cluster.install(&manifests[..1]).await.unwrap();
        if has_default {
            desk.world.until::<crate::world::Kiln>("without", |it| it.status.is_some()).await;
        }
        let timeout = if has_default { "3s" } else { "2m" };
        let installed =
            desk.helm(&format!("install {name} parent --wait --timeout {timeout}")).await;
        assert_eq!(
            installed.as_ref().is_err_and(|it| it.contains("Kiln")),
            has_default,
            "{installed:?}"
        );
    }

    let _running = desk.world.start(crate::world::kilns()).await;
    desk.helm("upgrade with parent --wait --timeout 2m").await.unwrap();
    let line = format!("get kiln with -n {}", desk.world.namespace);
    let table = super::run(desk.world.cluster.kubectl().into(), &line).await.unwrap();
    let words = Vec::from_iter(table.split_whitespace().take(7));
    assert_eq!(words, ["NAME", "READY", "REASON", "AGE", "with", "True", "Reconciled"]);
}
