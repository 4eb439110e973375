//! An operator whose first lists come from a watch cache that lags, as do its watches.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt, client::Body};
use serde_json::json;
use trimtab::{prelude::*, reconciler::action};
use trimtab_testkit::{Fault, Injected, Match, Verb, eventually};

use crate::world::{Diary, Kiln, Running, World, kilns, map, maps, note};

/// The lists as they were at one moment, by resource.
struct WatchCache(Arc<HashMap<&'static str, String>>);

impl WatchCache {
    async fn freeze(world: &World) -> Self {
        let mut lists = HashMap::new();
        let namespace = &world.namespace;
        for (resource, root, query) in [
            ("kilns", "apis/test.trimtab.dev", ""),
            ("configmaps", "api", "labelSelector=trimtab.dev/operator"),
        ] {
            let path = format!("/{root}/v1/namespaces/{namespace}/{resource}?{query}");
            let request = http::Request::get(path).body(Vec::new()).unwrap();
            lists.insert(resource, world.cluster.client().request_text(request).await.unwrap());
        }
        Self(lists.into())
    }

    /// Starts an operator, whose watches deliver nothing until the pause is removed.
    async fn start(&self, world: &World, reconciler: Reconciler<Kiln>) -> (Running, Injected) {
        world.tap.clear();
        let pause = world.tap.pause_watches(Match::any());
        let (lists, server) = (self.0.clone(), world.tap.client());
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (uri, server) = (request.uri(), server.clone());
            let is_cached =
                uri.query().is_some_and(|it| it.split('&').any(|it| it == "resourceVersion=0"));
            let stale = uri.path().rsplit('/').next().and_then(|it| lists.get(it));
            let stale = stale.filter(|_| is_cached).cloned();
            async move {
                match stale {
                    Some(list) => Ok(http::Response::new(Body::from(list.into_bytes()))),
                    None => server.send(request).await,
                }
            }
        });
        let operator = world.operator().client(Client::new(service, &world.namespace));
        (Running::start(operator, reconciler).await, pause)
    }
}

/// A world with the kiln `k` and its map `a`, whose operator is still running.
async fn converged() -> (World, Running) {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    (world, running)
}

async fn set_maps(world: &World, names: &[&str]) {
    world.edit::<Kiln>("k", json!({"spec": {"maps": names}})).await;
    world.ready::<Kiln>("k").await;
}

/// A new build, which has something to write for every kiln.
fn with_suffix() -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    kilns.add(step("maps", |kiln: &Kiln| {
        let note = format!("{}!", kiln.spec.note);
        Vec::from_iter(kiln.spec.maps.iter().map(|name| map(name, &note)))
    }));
    kilns
}

#[tokio::test]
async fn a_quiet_pass_asks_for_nothing_and_a_hidden_change_follows_with_the_watch() {
    let (world, first) = converged().await;
    first.stop().await;
    let cache = WatchCache::freeze(&world).await;
    world.set_note("new").await;
    world.kiln("missing", &["m"]).await;

    let (running, pause) = cache.start(&world, kilns()).await;
    running.idle_after(1).await;
    let mut asked = world.tap.requests();
    asked.retain(|it| !matches!(it.verb, Verb::Discover | Verb::Watch));
    assert_eq!(asked, []);

    pause.remove();
    world.until::<ConfigMap>("a", |map| note(map) == "new").await;
    world.ready::<Kiln>("missing").await;
}

#[tokio::test]
async fn an_old_spec_is_never_applied_and_prunes_nothing() {
    let (world, first) = converged().await;
    let cache = WatchCache::freeze(&world).await;
    world.set_note("new").await;
    set_maps(&world, &["a", "b"]).await;
    first.stop().await;
    // The old spec beside the new children: `a` looks changed, and `b` unwanted.
    let mut lists = (*WatchCache::freeze(&world).await.0).clone();
    lists.insert("kilns", cache.0["kilns"].clone());

    let (running, pause) = WatchCache(lists.into()).start(&world, kilns()).await;
    running.idle_after(1).await;
    pause.remove();
    running.recheck(1).await;
    world.tap.assert_quiet();
}

#[tokio::test]
async fn a_deleted_parent_gets_no_children() {
    let (world, first) = converged().await;
    first.stop().await;
    let cache = WatchCache::freeze(&world).await;
    world.delete::<Kiln>("k").await;
    world.gone::<ConfigMap>("a").await;

    let (running, _pause) = cache.start(&world, with_suffix()).await;
    let is_read =
        || world.tap.requests().iter().any(|it| it.verb == Verb::Get && it.status == Some(404));
    eventually("the parent to be read", || async { is_read().then_some(()).ok_or("not yet") })
        .await;
    running.stop().await;
    world.tap.assert_quiet();
}

#[tokio::test]
async fn a_child_that_the_list_lacks_is_not_made_anew() {
    /// Its note is drawn once, and then taken from the live child.
    fn drawing(draws: &Diary) -> Reconciler<Kiln> {
        let (mut kilns, draws) = (Reconciler::new(), draws.clone());
        kilns.add(step("maps", move |cx: Context<Kiln>| {
            let draws = draws.clone();
            async move {
                let drawn =
                    cx.own_children::<ConfigMap>().await?.first().map(|it| note(it).to_owned());
                draws.add("");
                Ok(map("a", &drawn.unwrap_or_else(|| draws.read().len().to_string())))
            }
        }));
        kilns
    }
    let (world, draws) = (World::new().await, Diary::default());
    world.kiln("k", &[]).await;
    let cache = WatchCache::freeze(&world).await;
    let first = world.start(drawing(&draws)).await;
    world.ready::<Kiln>("k").await;
    first.stop().await;

    let (running, _pause) = cache.start(&world, drawing(&draws)).await;
    running.idle_after(1).await;
    world.tap.assert_quiet();
}

#[tokio::test]
async fn a_write_rests_on_the_parent_and_the_children_as_they_are_now() {
    let (world, first) = converged().await;
    first.stop().await;
    let cache = WatchCache::freeze(&world).await;
    world.delete::<ConfigMap>("a").await;
    world.set_note("new").await;

    // With the watches still silent, only reads can have told it of both.
    let (_running, _pause) = cache.start(&world, with_suffix()).await;
    world.ready::<Kiln>("k").await;
    assert_eq!(note(&world.get("a").await), "new!");
    assert_eq!(world.writes("configmaps"), ["apply a"]);
}

#[tokio::test]
async fn the_child_of_a_later_step_is_no_reason_for_a_list() {
    let two_steps = || {
        let mut kilns = Reconciler::new();
        let first = kilns.add(step("first", |kiln: &Kiln| map("a", &kiln.spec.note)));
        kilns.add(step("second", |_: &Kiln| map("b", "")).after(first));
        kilns
    };
    let world = World::new().await;
    let first = world.start(two_steps()).await;
    world.kiln("k", &[]).await;
    world.ready::<Kiln>("k").await;
    first.stop().await;
    world.set_note("new").await;

    let (_running, _pause) = WatchCache::freeze(&world).await.start(&world, two_steps()).await;
    world.ready::<Kiln>("k").await;
    // The list that asks for the server's version is by name.
    let mut lists = world.tap.requests();
    lists.retain(|it| it.verb == Verb::List && !it.uri.contains("fieldSelector"));
    assert_eq!(lists, []);
}

#[tokio::test]
async fn nothing_is_written_while_the_parent_cannot_be_read() {
    let (world, first) = converged().await;
    first.stop().await;
    let cache = WatchCache::freeze(&world).await;
    world.set_note("new").await;

    let fault = world
        .tap
        .inject(Match::any().resource("kilns").when(|it| it.verb == Verb::Get), Fault::Status(500));
    let (_running, _pause) = cache.start(&world, with_suffix()).await;
    fault.hit().await;
    world.tap.assert_quiet();
    fault.remove();
    world.until::<ConfigMap>("a", |map| note(map) == "new!").await;
    assert_eq!(world.writes("configmaps"), ["apply a"]);
}

#[tokio::test]
async fn code_with_effects_of_its_own_never_sees_an_old_or_deleted_parent() {
    type Build = fn(Diary) -> Reconciler<Kiln>;
    fn line(cx: &Context<Kiln>) -> String {
        format!("{} {}", cx.parent().name_any(), cx.parent().spec.note)
    }
    let acting: Build = |diary| {
        let mut kilns = kilns();
        kilns.add(action("act", move |cx: Context<Kiln>| {
            diary.add(line(&cx));
            async { Ok(()) }
        }));
        kilns
    };
    let guarded: Build = |diary| {
        let mut kilns = Reconciler::new();
        kilns.add(step("maps", move |cx: Context<Kiln>| {
            if !cx.is_preview() {
                diary.add(line(&cx));
            }
            async move { maps(cx.parent()) }
        }));
        kilns
    };
    for build in [acting, guarded] {
        let ((world, first), diary) = (converged().await, Diary::default());
        world.kiln("deleted", &[]).await;
        world.ready::<Kiln>("deleted").await;
        first.stop().await;
        let cache = WatchCache::freeze(&world).await;
        world.set_note("new").await;
        world.delete::<Kiln>("deleted").await;

        let (running, _pause) = cache.start(&world, build(diary.clone())).await;
        world.ready::<Kiln>("k").await;
        running.idle_after(1).await;
        assert!(diary.read().iter().all(|line| line == "k new"), "{:?}", diary.read());
        assert!(!diary.read().is_empty());
    }
}

#[tokio::test]
async fn a_standby_whose_watches_lag_applies_nothing_old_when_it_takes_over() {
    let world = World::new().await;
    let replica = async |tap: &trimtab_testkit::Tap| {
        let operator = world.operator().client(tap.client_in(&world.namespace));
        Running::start(operator.leader_election(true), kilns()).await
    };
    let first = replica(&world.cluster.tap()).await;
    world.kiln("k", &["a"]).await;
    world.ready::<Kiln>("k").await;
    let standby = replica(&world.tap).await;
    standby.probes.answers("/readyz", 200).await;
    world.tap.pause_watches(Match::any().resource("kilns"));
    world.set_note("new").await;
    set_maps(&world, &["a", "b"]).await;

    first.stop().await;
    standby.idle_after(1).await;
    standby.recheck(1).await;
    world.tap.assert_quiet();
}
