use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;
use tokio::sync::Semaphore;
use trimtab::prelude::*;
use trimtab_testkit::{Cluster, eventually};

use crate::world::{Burner, BurnerSpec, Diary, Kiln, Running, World, kilns, map, note};

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_served_ahead_of_two_thousand_parents_being_resynced() {
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    world.cluster.install_crd(Kiln::crd()).await.unwrap();
    let (diary, turns) = (Diary::default(), Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)));
    let (mut kilns, seen, gate) = (Reconciler::<Kiln>::new(), diary.clone(), turns.clone());
    let visit = move |cx: Context<Kiln>| {
        let (seen, gate) = (seen.clone(), gate.clone());
        async move {
            seen.add(cx.parent().name_any());
            gate.acquire().await.unwrap().forget();
            None::<ConfigMap>
        }
    };
    kilns.add(step("visit", visit));
    stream::iter(0..2000)
        .for_each_concurrent(32, async |n| drop(world.kiln(&format!("k{n}"), &[]).await))
        .await;
    let running = world.start(kilns).await;
    running.idle_after(2000).await;

    turns.forget_permits(Semaphore::MAX_PERMITS);
    diary.take();
    running.trigger.queue_all();
    diary.reaches(16).await;
    let is_waiting = |name: &String| !diary.read().contains(name);
    let edited = (0..2000).map(|n| format!("k{n}")).find(is_waiting).unwrap();
    world.edit::<Kiln>(&edited, json!({"spec": {"note": "new"}})).await;
    // The edited one is queued already, so only a later event can show that its own has arrived.
    world.kiln("witness", &[]).await;
    let queued = || async {
        Some(running.probes.sum("workqueue_depth").await).filter(|it| *it == 1985).ok_or("not yet")
    };
    eventually("the change to be queued", queued).await;
    turns.add_permits(1);
    diary.reaches(17).await;
    assert_eq!(diary.read()[16..], [edited]);
}

#[tokio::test]
async fn the_operator_outlives_late_crds_and_a_restart_of_the_server() {
    let world = World::on(Cluster::builder().without_node().start().await.unwrap()).await;
    let mut kilns = kilns();
    let burner =
        |kiln: &Kiln| (!kiln.spec.note.is_empty()).then(|| Burner::new("b", BurnerSpec::default()));
    kilns.add(step("burner", burner).ready_when_exists());
    let operator =
        world.operator().leader_election(true).lease_duration(std::time::Duration::from_secs(120));
    let running = Running::start(operator, kilns).await;
    running.probes.answers("/healthz", 200).await;
    assert_eq!(running.probes.get("/readyz").await.0, 503);

    world.cluster.install_crd(Kiln::crd()).await.unwrap();
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    running.probes.answers("/readyz", 200).await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "lit"}})).await;
    world.reports::<Kiln>("small", "Ready", "does not serve Burner").await;
    world.cluster.install_crd(Burner::crd()).await.unwrap();
    world.ready::<Kiln>("small").await;

    world.cluster.restart_apiserver().await.unwrap();
    let uid = world.uid::<Burner>("b").await;
    world.delete::<Burner>("b").await;
    world.until::<Burner>("b", |burner| burner.uid().unwrap() != uid).await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "again"}})).await;
    world.until::<ConfigMap>("a", |map| note(map) == "again").await;
    running.stop().await;
}

#[tokio::test]
async fn controllers_share_their_watches_and_keep_to_their_own_children() {
    let world = World::new().await;
    let mut burners = Reconciler::<Burner>::new();
    burners.add(step("flue", |_: &Burner| map("flue", "")));
    let running = Running::start(world.operator().with(burners), kilns()).await;
    world.kiln("small", &["a"]).await;
    world.create(&Burner::new("small", BurnerSpec::default())).await;
    running.idle_after(2).await;
    running.recheck(1).await;

    let mut watched: Vec<_> =
        world.tap.open_watches().into_iter().map(|watch| watch.resource).collect();
    watched.sort();
    assert_eq!(watched, ["burners", "configmaps", "kilns"]);
    assert_eq!(
        world.writes("configmaps").len(),
        2,
        "each made its child, and none pruned another's"
    );
}

#[tokio::test]
async fn metrics_have_controller_runtimes_names_and_no_objects() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("unmentionable", &["unmentionable"]).await;
    running.idle_after(1).await;
    let text = running.probes.get("/metrics").await.1;
    for series in [
        r#"controller_runtime_reconcile_total{controller="kiln",result="success"} 1"#,
        r#"controller_runtime_reconcile_time_seconds_count{controller="kiln"} 1"#,
        r#"controller_runtime_max_concurrent_reconciles{controller="kiln"} 16"#,
        r#"workqueue_adds_total{controller="kiln",name="kiln"} 1"#,
        r#"rest_client_requests_total{code="201",method="PATCH"} 1"#,
        r#"trimtab_changes_total{controller="kiln",step="maps",action="create"} 1"#,
    ] {
        assert!(text.lines().any(|line| line == series), "{series} in\n{text}");
    }
    assert!(!text.contains("unmentionable") && !text.contains(&world.namespace));
}

#[test]
fn a_namespaced_install_is_granted_across_the_cluster_only_what_has_to_be() {
    let mut kilns = kilns();
    let gateways = Kind::new("gateway.networking.k8s.io/v1", "GatewayClass").cluster_scoped();
    kilns.retired_kind(gateways).rule("", "pods/log", &["get"]).cluster_rule(
        "",
        "nodes",
        &["list"],
    );
    let operator = Operator::new("kilns").with(kilns).namespaces(["yard"]);
    let manifests = operator.manifests(&trimtab::controller::Install::new("home")).unwrap();
    let granted = |kind: &str| {
        let role = manifests.iter().find(|it| it.key().kind == kind).unwrap().value();
        json!(
            role["rules"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|rule| rule["resources"].as_array().unwrap())
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(granted("ClusterRole"), json!(["gatewayclasses", "nodes"]));
    assert_eq!(
        granted("Role"),
        json!(["configmaps", "events", "kilns", "kilns/status", "kilns/finalizers", "pods/log"])
    );
}
