use std::time::Duration;

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{ConfigMap, Service},
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action},
};
use serde_json::json;
use trimtab::prelude::*;
use trimtab_examples::webapp::{WebApp, config_map, deployment, reconciler as webapps, service};

use crate::world::{Namespaced, Running, World, condition, typed};

pub(crate) fn webapp(name: &str) -> WebApp {
    WebApp::new(
        name,
        typed(json!({"image": "nginx:1.27", "replicas": 1, "config": {"COLOUR": "red"}})),
    )
}

async fn replica_sets(world: &World) -> usize {
    world.api::<ReplicaSet>().list(&Default::default()).await.unwrap().items.len()
}

#[tokio::test]
async fn a_webapp_becomes_ready_with_one_write_per_child_and_rolls_with_its_config() {
    let world = World::new().await;
    let running = world.start(webapps()).await;
    world.create(&webapp("shop")).await;
    let mut wait = tokio::process::Command::from(world.cluster.kubectl());
    let wait = wait.args([
        "wait",
        "--for=condition=Ready",
        "--timeout=60s",
        "webapp/shop",
        "-n",
        &world.namespace,
    ]);
    assert!(wait.output().await.unwrap().status.success());
    running.idle_after(1).await;
    for resource in ["configmaps", "deployments", "services"] {
        assert_eq!(world.writes(resource), ["apply shop"]);
    }
    assert!(world.writes("webapps").is_empty(), "no finalizer is needed");
    let events = world.events().await;
    assert!(matches!(&events[..], [event] if event.matches("create ").count() == 3), "{events:?}");

    world.edit::<WebApp>("shop", json!({"spec": {"config": {"COLOUR": "blue"}}})).await;
    world.ready::<WebApp>("shop").await;
    assert_eq!(replica_sets(&world).await, 2);
    assert_eq!(world.writes("services").len(), 1);
}

#[tokio::test]
async fn drift_is_repaired_and_the_fields_of_others_stay() {
    let world = World::new().await;
    let running = world.start(webapps()).await;
    world.create(&webapp("shop")).await;
    world.ready::<WebApp>("shop").await;

    let uid = world.uid::<ConfigMap>("shop").await;
    let wiped = json!({"metadata": {"labels": null}, "data": {"COLOUR": "pink", "THEIRS": "1"}});
    world.edit::<ConfigMap>("shop", wiped).await;
    let map =
        world.until::<ConfigMap>("shop", |map| map.data.as_ref().unwrap()["COLOUR"] == "red").await;
    assert_eq!((map.uid().unwrap(), map.labels().len()), (uid, 3));
    assert_eq!(map.data.unwrap()["THEIRS"], "1");

    let uid = world.uid::<Service>("shop").await;
    world.delete::<Service>("shop").await;
    world.until::<Service>("shop", |service| service.uid().unwrap() != uid).await;
    world.ready::<WebApp>("shop").await;
    world.assert_quiet(running, 1, webapps()).await;
}

#[tokio::test]
async fn fifty_ready_parents_cost_no_write_at_a_resync_or_a_restart() {
    let world = World::new().await;
    let running = world.start(webapps()).await;
    let parents: Vec<_> = (0..50).map(|n| webapp(&format!("shop-{n}"))).collect();
    join_all(parents.iter().map(|parent| world.create(parent))).await;
    world.all_ready::<WebApp>(50).await;
    running.stop().await;

    world.tap.clear();
    let running =
        Running::start(world.operator().resync(Duration::from_millis(500)), webapps()).await;
    let check = || async {
        Some(running.passes().await).filter(|passes| *passes >= 150).ok_or("too few passes")
    };
    trimtab_testkit::eventually("the start and two resyncs", check).await;
    world.tap.assert_quiet();
    assert_eq!(world.tap.count(trimtab_testkit::Verb::Get), 0);
    assert_eq!(world.tap.count(trimtab_testkit::Verb::List), 4);
}

#[tokio::test]
async fn an_invalid_child_is_named_deletes_nothing_and_recovers() {
    let world = World::new().await;
    let mut app = webapps();
    let extra =
        |app: &WebApp| (app.spec.replicas > Some(0)).then(|| crate::world::map("extra", ""));
    app.add(step("extra", extra));
    let _running = world.start(app).await;
    world.create(&webapp("shop")).await;
    world.ready::<WebApp>("shop").await;
    let uid = world.uid::<Deployment>("shop").await;

    world.edit::<WebApp>("shop", json!({"spec": {"replicas": -2}})).await;
    let ready = world.reports::<WebApp>("shop", "Ready", "False Invalid").await;
    assert!(ready.contains(&format!("Deployment {}/shop", world.namespace)), "{ready}");
    assert!(ready.contains("spec.replicas: Invalid value: -2"), "{ready}");
    let parent = world.get::<WebApp>("shop").await;
    assert!(
        condition(&parent, "Stalled").starts_with("True")
            && condition(&parent, "ServiceReady").starts_with("True")
    );
    assert_eq!(world.tap.count(trimtab_testkit::Verb::Delete), 0);

    world.edit::<WebApp>("shop", json!({"spec": {"replicas": 2}})).await;
    assert!(condition(&world.ready::<WebApp>("shop").await, "Stalled").starts_with("False"));
    assert_eq!(world.uid::<Deployment>("shop").await, uid);
}

#[tokio::test]
async fn the_children_of_a_hand_written_operator_are_taken_over_in_place() {
    async fn apply<K: Namespaced>(world: &World, app: &WebApp, mut child: K) -> kube::Result<K> {
        child.owner_references_mut().extend(app.controller_owner_ref(&()));
        child.labels_mut().insert("made-by".into(), "hand".into());
        world.api().patch("shop", &PatchParams::apply("by-hand"), &Patch::Apply(child)).await
    }
    let world = std::sync::Arc::new(World::new().await);
    world.create(&webapp("shop")).await;
    let reconcile = |app: std::sync::Arc<WebApp>, world: std::sync::Arc<World>| async move {
        apply(&world, &app, deployment(&app)).await?;
        apply(&world, &app, service(&app)).await?;
        // The other way that hand-written operators make children.
        let mut map = config_map(&app);
        map.owner_references_mut().extend(app.controller_owner_ref(&()));
        let params =
            kube::api::PostParams { field_manager: Some("by-hand".into()), dry_run: false };
        world.api().create(&params, &map).await.map(|_| Action::await_change())
    };
    let by_hand = Controller::new(world.api::<WebApp>(), Default::default());
    by_hand
        .run(reconcile, |_, _, _| Action::await_change(), world.clone())
        .boxed()
        .next()
        .await
        .unwrap()
        .unwrap();
    world
        .until::<Deployment>("shop", |it| {
            it.status.as_ref().is_some_and(|it| it.available_replicas == Some(1))
        })
        .await;
    let children = async || {
        let (map, service) =
            (world.get::<ConfigMap>("shop").await, world.get::<Service>("shop").await);
        [map.metadata, service.metadata, world.get::<Deployment>("shop").await.metadata]
    };
    let before = children().await;

    let unasked = world.start(webapps()).await;
    world.reports::<WebApp>("shop", "Ready", "already exists and is not managed here").await;
    unasked.stop().await;

    let successor = || {
        let mut app = webapps();
        app.take_over_from("by-hand");
        app
    };
    let running = world.start(successor()).await;
    world.ready::<WebApp>("shop").await;
    for (before, after) in before.into_iter().zip(children().await) {
        assert_eq!(before.uid, after.uid);
        assert!(
            after
                .managed_fields
                .unwrap()
                .iter()
                .all(|entry| entry.manager.as_deref() != Some("by-hand"))
        );
        assert!(!after.labels.unwrap().contains_key("made-by"));
        assert_eq!(after.owner_references.unwrap().len(), 1);
    }
    assert_eq!(replica_sets(&world).await, 1, "no Pod was rolled");
    world.assert_quiet(running, 1, successor()).await;
}

#[tokio::test]
async fn replicas_pass_to_an_autoscaler_without_a_dip() {
    let world = World::new().await;
    let running = world.start(webapps()).await;
    world.create(&webapp("shop")).await;
    world.edit::<WebApp>("shop", json!({"spec": {"replicas": 3}})).await;
    world.ready::<WebApp>("shop").await;
    running.stop().await;
    let replicas = async || world.get::<Deployment>("shop").await.spec.unwrap().replicas.unwrap();

    let leaving = || {
        let mut app = Reconciler::<WebApp>::new();
        app.add(step("workload", deployment).leave("/spec/replicas"));
        app
    };
    let running = world.start(leaving()).await;
    world.edit::<WebApp>("shop", json!({"spec": {"replicas": null}})).await;
    world.ready::<WebApp>("shop").await;
    assert_eq!(replicas().await, 3);

    let scale = Patch::Merge(json!({"spec": {"replicas": 2}}));
    world.api::<Deployment>().patch_scale("shop", &Default::default(), &scale).await.unwrap();
    world.edit::<WebApp>("shop", json!({"spec": {"image": "nginx:1.28"}})).await;
    world.ready::<WebApp>("shop").await;
    assert_eq!(replicas().await, 2);
    world.assert_quiet(running, 1, leaving()).await;
}
