use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, core::DynamicObject};
use parking_lot::Mutex;
use serde_json::json;
use trimtab::{Error, prelude::*};
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::world::{Diary, Kiln, World, condition, kilns, typed};

#[tokio::test]
async fn a_lagging_cache_makes_no_second_child_and_deletes_none() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    running.idle_after(0).await;
    let lag = world.tap.pause_watches(Match::any().resource("configmaps"));
    world.kiln("small", &["front"]).await;
    world.ready::<Kiln>("small").await;
    running.recheck(1).await;
    assert_eq!(world.writes("configmaps"), ["apply front"]);

    // Now not even the answer tells the cache.
    let lost = world.tap.inject(Match::writes().resource("configmaps").times(1), Fault::LoseAnswer);
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["front", "back"]}})).await;
    lost.hit().await;
    let uid = world.until::<ConfigMap>("back", |_| true).await.uid().unwrap();
    world.ready::<Kiln>("small").await;
    lag.remove();
    world.assert_quiet(running, 1, kilns()).await;
    assert_eq!(world.uid::<ConfigMap>("back").await, uid);
}

#[tokio::test]
async fn a_list_that_fails_is_reported_and_never_read_as_nothing_there() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["front", "back"]).await;
    world.ready::<Kiln>("small").await;
    running.stop().await;

    world.tap.clear();
    let broken =
        world.tap.inject(Match::verb(Verb::List).resource("configmaps"), Fault::Status(500));
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["front"]}})).await;
    let _running = world.start(kilns()).await;
    world.reports::<Kiln>("small", "Ready", "cannot list ConfigMap").await;
    assert!(world.writes("configmaps").is_empty());
    broken.remove();
    world.ready::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["delete back"]);
}

#[tokio::test]
async fn a_refused_write_is_reported_once_retried_and_then_quiet() {
    for code in [409, 429, 500] {
        let world = World::new().await;
        let running = world.start(kilns()).await;
        let refused = world.tap.inject(Match::writes().resource("configmaps"), Fault::Status(code));
        world.kiln("small", &["front"]).await;
        world.reports::<Kiln>("small", "Reconciling", "True").await;
        let retried =
            || async { (running.passes().await >= 3).then_some(()).ok_or("no retry yet") };
        eventually("retries", retried).await;
        refused.remove();
        world.ready::<Kiln>("small").await;
        assert_eq!(
            world.events().await.iter().filter(|event| event.starts_with("Warning")).count(),
            1,
            "{code}"
        );
        world.assert_quiet(running, 1, kilns()).await;
    }
}

#[tokio::test]
async fn what_goes_wrong_with_one_parent_is_reported_on_it_and_costs_no_other() {
    let world = World::new().await;
    let (unblock, blocked) = mpsc::channel::<()>();
    let (mut kilns, blocked) = (kilns(), Arc::new(Mutex::new(blocked)));
    let misbehave = move |cx: Context<Kiln>| {
        let blocked = blocked.clone();
        async move {
            match cx.parent().spec.note.as_str() {
                "panic" => panic!("cracked"),
                "hang" => std::future::pending().await,
                "block" => drop(blocked.lock().recv()),
                "ramble" => return Err(Error::retry("ö".repeat(1_000_000))),
                _ => {}
            }
            Ok(None::<ConfigMap>)
        }
    };
    kilns.add(step("misbehave", misbehave));
    kilns.pass_timeout(Duration::from_secs(5));
    let running = world.start(kilns).await;

    let long = format!("{}.{}", "n".repeat(199), "m".repeat(53));
    let undecodable: DynamicObject = typed(
        json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Kiln", "metadata": {"name": "odd"}, "spec": {"address": "nowhere"}}),
    );
    let raw = Api::<DynamicObject>::namespaced_with(
        world.cluster.client(),
        &world.namespace,
        Kind::of::<Kiln>().resource(),
    );
    raw.create(&Default::default(), &undecodable).await.unwrap();
    for name in ["panic", "hang", "block", "ramble"] {
        world.create(&Kiln::new(name, typed(json!({"note": name})))).await;
    }
    world.kiln(&long, &["of-the-long-one"]).await;
    world.ready::<Kiln>(&long).await;

    world.reports::<Kiln>("panic", "Ready", "False Panicked: the operator panicked: cracked").await;
    world.reports::<Kiln>("hang", "Ready", "False TimedOut").await;
    world.reports::<Kiln>("block", "Ready", "False TimedOut").await;
    assert!(world.reports::<Kiln>("ramble", "Ready", "öö…").await.len() < 2100);
    trimtab_testkit::until(&raw, "odd", |odd| {
        condition(odd, "Stalled").contains("cannot decode Kiln")
    })
    .await;
    let events = world.events().await;
    assert!(
        events.iter().any(|it| it.contains("of-the-long-one"))
            && events.iter().any(|it| it.contains("öö…")),
        "{events:?}"
    );
    assert!(running.probes.sum("controller_runtime_reconcile_panics_total").await > 0);

    world.kiln("fine", &["fine"]).await;
    world.ready::<Kiln>("fine").await;
    drop(unblock);
    world.ready::<Kiln>("block").await;
}

#[tokio::test]
async fn dropping_the_operator_stops_its_passes_and_its_watches() {
    struct Farewell(Diary);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.add("dropped");
        }
    }
    let world = World::new().await;
    let (mut kilns, diary) = (kilns(), Diary::default());
    let seen = diary.clone();
    let linger = move |cx: Context<Kiln>| {
        let farewell = Farewell(seen.clone());
        async move {
            cx.get_opt::<ConfigMap>("input").await?;
            farewell.0.add("waiting");
            std::future::pending::<trimtab::Result<ConfigMap>>().await
        }
    };
    kilns.add(step("linger", linger).reads::<ConfigMap>());
    let running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    diary.reaches(1).await;
    let watches = async |count: usize| {
        let open = || async {
            Some(world.tap.open_watches())
                .filter(|it| it.len() != count)
                .map_or(Ok(()), |it| Err(format!("{it:?}")))
        };
        eventually(&format!("{count} watches"), open).await;
    };
    watches(3).await;

    drop(running);
    diary.reaches(2).await;
    watches(0).await;
}

#[tokio::test]
async fn shutdown_lets_a_pass_finish() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    let hang = world.tap.inject(Match::writes().resource("configmaps"), Fault::Hang);
    world.kiln("small", &["front"]).await;
    hang.hit().await;
    running.stop.cancel();
    world.kiln("late", &["late"]).await;
    hang.remove();
    running.stop().await;
    assert!(condition(&world.get::<Kiln>("small").await, "Ready").starts_with("True"));
    assert!(!world.has::<ConfigMap>("late").await);
}

#[tokio::test]
async fn a_kind_that_cannot_be_listed_holds_only_its_own_step() {
    let world = World::new().await;
    let mut kilns = kilns();
    kilns.add(step("account", |_: &Kiln| None::<k8s_openapi::api::core::v1::ServiceAccount>));
    world.tap.inject(Match::verb(Verb::List).resource("serviceaccounts"), Fault::Status(500));
    let _running = world.start(kilns).await;
    world.kiln("small", &["front"]).await;
    world.reports::<Kiln>("small", "AccountReady", "cannot list ServiceAccount").await;
    assert!(world.has::<ConfigMap>("front").await);
}
