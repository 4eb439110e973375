use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::api::DeleteParams;
use serde_json::json;
use trimtab::prelude::*;

use super::{Careful, annotate, database, evicted, pods, set, start};
use crate::world::{Kiln, World, typed};

async fn replicas(world: &World) -> Option<i32> {
    world.get::<StatefulSet>("db").await.spec?.replicas
}

#[tokio::test(flavor = "multi_thread")]
async fn each_pod_is_removed_after_its_hook_and_the_rest_of_the_change_does_not_wait() {
    let (world, hooks, running) = start("v1 5").await;
    running.stop().await;
    world.set_note("v2 2").await;
    let planned = world.operations(database(&hooks)).await;
    let removals = ["remove Pod db-4", "remove Pod db-3", "remove Pod db-2"];
    assert_eq!(planned, [&removals[..], &["evict Pod db-0", "evict Pod db-1"]].concat());

    annotate(&world, "db-3", "busy", Some("")).await;
    let running = world.start(database(&hooks)).await;
    world.reports::<Kiln>("k", "DbReady", "db-3: it is draining").await;
    world.reports::<Kiln>("k", "RestartReady", "db comes first").await;
    let spec = world.get::<StatefulSet>("db").await.spec.unwrap();
    let image = spec.template.spec.unwrap().containers.remove(0).image;
    assert_eq!((spec.replicas, image), (Some(4), Some("v2".into())));
    assert!(evicted(&world).is_empty());

    annotate(&world, "db-3", "busy", None).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(hooks.0.read(), ["db-4", "db-3", "db-2", "db-0", "db-1"]);
    world.assert_quiet(running, 1, database(&hooks)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_healthy_pod_stays_while_another_is_down_also_when_replicas_is_dropped() {
    let (world, hooks, _running) = start("v1 3").await;
    annotate(&world, "db-0", "health", Some("silent")).await;
    world.set_note("v1 unset").await;
    world.reports::<Kiln>("k", "DbReady", "db-2 is not removed yet").await;
    assert_eq!((replicas(&world).await, hooks.0.read()), (Some(3), vec![]));

    annotate(&world, "db-0", "health", None).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(replicas(&world).await, Some(1));
    assert_eq!(hooks.0.read(), ["db-2", "db-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scale_up_that_never_started_can_be_taken_back() {
    let (world, hooks, _running) = start("v1 1").await;
    world.cluster.node().hold(&world.namespace, "db-");
    world.set_note("v1 3").await;
    world.until::<Pod>("db-2", |_| true).await;
    world.set_note("v1 1").await;
    world.ready::<Kiln>("k").await;
    assert_eq!(hooks.0.read(), ["db-2", "db-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pods_of_a_replaced_stateful_set_get_their_hook_too() {
    let (world, hooks, running) = start("v1 3").await;
    running.stop().await;
    let before = pods(&world).await;
    world.api::<StatefulSet>().delete("db", &DeleteParams::orphan()).await.unwrap();
    world.set_note("v1 2").await;
    let _running = world.start(database(&hooks)).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(hooks.0.read(), ["db-2"]);
    assert_eq!(pods(&world).await, before.into_iter().take(2).collect());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stateful_sets_of_one_step_lose_one_pod_at_a_time() {
    let (world, hooks, mut kilns) = (World::new().await, Careful::default(), Reconciler::new());
    let sets = |kiln: &Kiln| {
        let named = |name| json!(set(kiln)).to_string().replace("\"db\"", &format!("\"{name}\""));
        Vec::from(["a", "b"].map(|name| serde_json::from_str::<StatefulSet>(&named(name)).unwrap()))
    };
    kilns.add(step("db", sets).scale_down_with(hooks.clone()));
    let _running = world.start(kilns).await;
    world.create(&Kiln::new("k", typed(json!({"note": "v1 2"})))).await;
    world.ready::<Kiln>("k").await;

    annotate(&world, "a-1", "busy", Some("")).await;
    world.set_note("v1 1").await;
    world.reports::<Kiln>("k", "DbReady", "a-1: it is draining").await;
    annotate(&world, "a-0", "health", Some("silent")).await;
    world.reports::<Kiln>("k", "DbReady", "b-1 is not removed yet").await;
    assert!(hooks.0.read().is_empty());

    annotate(&world, "a-1", "busy", None).await;
    annotate(&world, "a-0", "health", None).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(hooks.0.read(), ["a-1", "b-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_pod_is_drained_for_a_refused_change_or_removed_by_a_new_first_ordinal() {
    for (edit, refusal) in [
        (json!({"serviceName": "other"}), "spec.serviceName cannot change"),
        (json!({"ordinals": {"start": 1}}), "would remove Pods without their hook"),
    ] {
        let (world, hooks, running) = start("v1 3").await;
        running.stop().await;
        let edited = move |kiln: &Kiln| {
            let mut set = json!(set(kiln));
            set["spec"].as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
            typed::<StatefulSet>(set)
        };
        let mut kilns = Reconciler::new();
        kilns.add(step("db", edited).scale_down_with(hooks.clone()));
        world.set_note("v1 2").await;
        let _running = world.start(kilns).await;
        world.reports::<Kiln>("k", "Stalled", refusal).await;
        assert_eq!((replicas(&world).await, hooks.0.read()), (Some(3), vec![]));
    }
}
