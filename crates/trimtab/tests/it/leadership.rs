use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use trimtab::prelude::*;
use trimtab_testkit::{Fault, Match, Tap, eventually};

use crate::world::{Diary, Kiln, Running, World, kilns, map, typed};

async fn replica(world: &World, seconds: u64, kilns: Reconciler<Kiln>) -> (Running, Tap) {
    let tap = world.cluster.tap();
    let operator = world.operator().client(tap.client_in(&world.namespace)).leader_election(true);
    let running =
        Running::start(operator.lease_duration(Duration::from_secs(seconds)), kilns).await;
    running.probes.answers("/readyz", 200).await;
    (running, tap)
}

async fn leads(running: &Running) {
    let check = || async {
        (running.probes.sum("leader_election_master_status").await == 1)
            .then_some(())
            .ok_or("a standby")
    };
    eventually("leadership", check).await;
}

async fn lease(world: &World) -> Lease {
    world.api::<Lease>().list(&Default::default()).await.unwrap().items.remove(0)
}

#[tokio::test]
async fn one_replica_writes_and_hands_over_without_a_wait_or_a_write() {
    let world = World::new().await;
    // Too long to run out, or to be polled again, within the test.
    let (first, _) = replica(&world, 3600, kilns()).await;
    leads(&first).await;
    let (second, tap) = replica(&world, 3600, kilns()).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(second.passes().await, 0);

    tap.clear();
    first.stop().await;
    second.idle_after(1).await;
    tap.assert_quiet();
    assert!(tap.requests().iter().all(|request| request.resource != "kilns"), "its cache was warm");
    assert_eq!(lease(&world).await.spec.unwrap().lease_transitions, Some(1));
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_crashed() {
    let world = World::new().await;
    let (first, _) = replica(&world, 6, kilns()).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    let (second, tap) = replica(&world, 6, kilns()).await;
    drop(first);
    second.idle_after(1).await;
    tap.assert_quiet();
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_before_the_other_leads() {
    let world = World::new().await;
    let (mut slow, diary, resume) =
        (Reconciler::<Kiln>::new(), Diary::default(), CancellationToken::new());
    let (seen, resumed) = (diary.clone(), resume.clone());
    // It blocks, so nothing can cancel it, and then writes through the client that it holds.
    let stubborn = move |cx: Context<Kiln>| {
        let (seen, resumed) = (seen.clone(), resumed.clone());
        let maps = Api::<ConfigMap>::default_namespaced(cx.client().clone());
        seen.add("started");
        futures::executor::block_on(async {
            resumed.cancelled().await;
            seen.add(format!(
                "{:?}",
                maps.create(&Default::default(), &map("late", "")).await.map(drop)
            ));
        });
        async { None::<ConfigMap> }
    };
    slow.add(step("slow", stubborn));
    let (first, tap) = replica(&world, 6, slow).await;
    world.kiln("small", &[]).await;
    diary.reaches(1).await;
    let (second, _) = replica(&world, 6, kilns()).await;

    tap.inject(Match::any().resource("leases"), Fault::Hang);
    leads(&second).await;
    assert!(first.task.is_finished(), "it gave up before the other took over");
    resume.cancel();
    diary.reaches(2).await;
    assert!(diary.read()[1].contains("this process may not write"), "{:?}", diary.read());
    assert!(!world.has::<ConfigMap>("late").await);
    assert!(first.task.await.unwrap().unwrap_err().to_string().starts_with("lost the Lease"));
}

#[tokio::test]
async fn a_holders_clock_is_not_trusted_and_an_emptied_lease_is_taken() {
    let world = World::new().await;
    let (first, _) = replica(&world, 3600, kilns()).await;
    leads(&first).await;
    drop(first);
    let name = lease(&world).await.name_any();
    // What a client-go process with a slow clock leaves.
    let theirs =
        json!({"spec": {"holderIdentity": "go_1", "renewTime": "2001-01-01T00:00:00.000000Z"}});
    world.edit::<Lease>(&name, theirs).await;
    let (second, tap) = replica(&world, 6, kilns()).await;
    let reads = || {
        tap.requests()
            .iter()
            .filter(|it| it.resource == "leases" && it.verb == trimtab_testkit::Verb::Get)
            .count()
    };
    eventually("three attempts", || async { (reads() >= 3).then_some(()).ok_or("fewer") }).await;
    assert_eq!(lease(&world).await.spec.unwrap().holder_identity.unwrap(), "go_1");

    world.edit::<Lease>(&name, json!({"spec": {"holderIdentity": ""}})).await;
    leads(&second).await;
}

#[tokio::test]
async fn replicas_with_different_selectors_share_a_fleet() {
    let world = World::new().await;
    let mut replicas = Vec::new();
    for shard in ["a", "b"] {
        let selector = trimtab::runtime::parse_selector(&format!("shard={shard}")).unwrap();
        replicas.push(
            Running::start(world.operator().leader_election(true).selector(selector), kilns())
                .await,
        );
        world.create::<Kiln>(&typed(json!({"metadata": {"name": shard, "labels": {"shard": shard}}, "spec": {"maps": [shard]}}))).await;
    }
    world.all_ready::<Kiln>(2).await;
    for replica in &replicas {
        replica.idle_after(1).await;
        assert_eq!(replica.probes.sum("trimtab_changes_total").await, 1);
    }
}
