use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod, policy::v1::PodDisruptionBudget};
use serde_json::json;
use trimtab::prelude::*;
use trimtab_testkit::Match;

use super::{annotate, database, evicted, set, start};
use crate::world::{Kiln, World, condition, typed};

#[tokio::test(flavor = "multi_thread")]
async fn pods_restart_in_the_planned_order_each_after_its_hook() {
    let (world, hooks, running) = start("v1 3").await;
    running.stop().await;
    world.set_note("v2 3").await;
    let planned = world.operations(database(&hooks)).await;
    assert_eq!(planned, ["evict Pod db-2", "evict Pod db-0", "evict Pod db-1"]);
    assert!(hooks.0.read().is_empty());

    annotate(&world, "db-0", "busy", Some("")).await;
    let running = world.start(database(&hooks)).await;
    world.reports::<Kiln>("k", "RestartReady", "db-0: it is draining").await;
    assert_eq!(evicted(&world), ["db-2"]);
    annotate(&world, "db-0", "busy", None).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-2", "db-0", "db-1"]);
    assert_eq!(hooks.0.read(), evicted(&world));
    world.assert_quiet(running, 1, database(&hooks)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_version_stops_at_the_first_pod_and_a_revert_recovers() {
    let (world, hooks, running) = start("v1 3").await;
    world.set_note("bad 3").await;
    let stall = world.reports::<Kiln>("k", "Stalled", "db-2: failed: container main").await;
    assert!(stall.contains("2 of 3 Pods are outdated"), "{stall}");
    // A Pod that breaks now has a better chance with the template that it has.
    world.cluster.node().fail(&world.namespace, "db-0");
    world.reports::<Kiln>("k", "Stalled", "db-0: failed").await;
    running.recheck(1).await;
    running.stop().await;
    assert_eq!(evicted(&world), ["db-2"]);
    world.cluster.node().release(&world.namespace, "db-0");
    world.until::<Pod>("db-0", |pod| json!(pod.status).to_string().contains("running")).await;

    world.set_note("v1 3").await;
    assert_eq!(world.operations(database(&hooks)).await, ["evict Pod db-2"]);
    let _running = world.start(database(&hooks)).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-2", "db-2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn broken_pods_go_first_and_those_that_may_be_needed_stay() {
    let (world, hooks, running) = start("v1 4").await;
    for (pod, health) in [("db-1", "silent"), ("db-2", "silent"), ("db-0", "corrupt")] {
        annotate(&world, pod, "health", Some(health)).await;
    }
    world.reports::<Kiln>("k", "RestartReady", "db-0: failed: corrupt").await;
    world.set_note("v2 4").await;
    let namespace = &world.namespace;
    let waits = format!(
        "3 of 4 Pods are outdated: Pod {namespace}/db-1: silent, Pod {namespace}/db-2: silent"
    );
    world.reports::<Kiln>("k", "RestartReady", &waits).await;
    running.recheck(1).await;
    assert_eq!((evicted(&world), hooks.0.read()), (vec!["db-0".into()], vec![]));

    annotate(&world, "db-2", "health", None).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-0", "db-1", "db-3", "db-2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_is_down_counts_although_the_cache_has_not_seen_it() {
    let (world, hooks, running) = start("v1 3").await;
    running.recheck(1).await;
    let lag = world.tap.pause_watches(Match::any().resource("pods"));
    annotate(&world, "db-0", "health", Some("silent")).await;
    world.set_note("v2 3").await;
    hooks.0.reaches(1).await;
    running.idle_after(running.passes().await + 2).await;
    assert!(evicted(&world).is_empty());

    lag.remove();
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-0", "db-2", "db-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_is_down_until_it_has_been_ready_for_min_ready_seconds() {
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    let patient = |kiln: &Kiln| {
        let mut set = set(kiln);
        set.spec.as_mut().unwrap().min_ready_seconds = Some(3600);
        set
    };
    let db = kilns.add(step("db", patient));
    kilns.add(restart_pods("restart", db, ()));
    let _running = world.start(kilns).await;
    world.create(&Kiln::new("k", typed(json!({"note": "v1 2"})))).await;
    world.reports::<Kiln>("k", "DbReady", "True").await;
    world.set_note("v2 2").await;
    let waits = world.reports::<Kiln>("k", "RestartReady", "2 of 2 Pods are outdated").await;
    assert!(waits.ends_with("db-1: not ready for minReadySeconds yet"), "{waits}");
    assert!(evicted(&world).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_pod_of_an_early_stage_is_mended() {
    struct Staged;

    impl Step<Kiln> for Staged {
        type Child = StatefulSet;

        async fn desired(&self, cx: &Context<Kiln>) -> trimtab::Result<Vec<StatefulSet>> {
            Ok(vec![set(cx.parent())])
        }

        async fn apply(&self, cx: &Context<Kiln>, plan: Plan) -> trimtab::Result<Plan> {
            cx.apply_in_stages(plan, |_| 0).await
        }
    }
    let (world, mut kilns) = (World::new().await, Reconciler::new());
    let db = kilns.add(step("db", Staged));
    kilns.add(restart_pods("restart", db, ()));
    let _running = world.start(kilns).await;
    world.create(&Kiln::new("k", typed(json!({"note": "bad 1"})))).await;
    world.reports::<Kiln>("k", "RestartReady", "db-0: failed").await;
    world.set_note("v1 1").await;
    world.ready::<Kiln>("k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disruption_budget_holds() {
    let (world, _, _running) = start("v1 2").await;
    let spec = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "db"}}});
    world
        .create::<PodDisruptionBudget>(&typed(json!({"metadata": {"name": "db"}, "spec": spec})))
        .await;
    let uid = world.uid::<Pod>("db-0").await;
    world.set_note("v2 2").await;
    world.reports::<Kiln>("k", "RestartReady", "False DisruptionBudget").await;
    assert_eq!(world.uid::<Pod>("db-0").await, uid);

    world.edit::<PodDisruptionBudget>("db", json!({"spec": {"maxUnavailable": 1}})).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(evicted(&world), ["db-0", "db-1"]);
    assert!(world.events().await.iter().all(|it| it.starts_with("Normal")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stateful_set_that_restarts_its_own_pods_is_refused() {
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    let rolling = |kiln: &Kiln| {
        let mut set = set(kiln);
        set.spec.as_mut().unwrap().update_strategy = None;
        set
    };
    let db = kilns.add(step("db", rolling));
    kilns.add(restart_pods("restart", db, ()));
    let _running = world.start(kilns).await;
    world.create(&Kiln::new("k", typed(json!({"note": "v1 1"})))).await;
    let kiln = world.until::<Kiln>("k", |it| condition(it, "Stalled").starts_with("True")).await;
    assert!(condition(&kiln, "Stalled").ends_with("spec.updateStrategy.type to OnDelete"));
}
