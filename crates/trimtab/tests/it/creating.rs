//! What is reported of a new parent, and when.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab::{controller::Install, prelude::*, reconciler::action};
use trimtab_testkit::{Fault, Match, eventually};

use crate::world::{Running, World, map};

/// Its CRD has the default status.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test.trimtab.dev",
    version = "v1",
    kind = "Oven",
    namespaced,
    status = "trimtab::Status"
)]
struct OvenSpec {}

/// An oven's map is ready once someone has labelled it.
fn ovens() -> Reconciler<Oven> {
    let is_lit = |map: &ConfigMap| match map.labels().contains_key("lit") {
        true => Readiness::Ready,
        false => Readiness::Progressing("it is cold".into()),
    };
    let mut ovens = Reconciler::new();
    ovens.add(step("map", |oven: &Oven| map(&oven.name_any(), "")).ready_when(is_lit));
    ovens
}

async fn world_with(names: &[&str]) -> World {
    let world = World::new().await;
    let operator = world.operator().default_status(true).with(ovens());
    let mut manifests = operator.manifests(&Install::new(&world.namespace)).unwrap();
    manifests.retain(|object| object.key().name == Oven::crd_name());
    world.cluster.install(&manifests).await.unwrap();
    for name in names {
        world.create(&Oven::new(name, OvenSpec {})).await;
    }
    world
}

fn writes(world: &World) -> Vec<String> {
    let name = |it: &trimtab_testkit::Request| match it.resource.as_str() {
        "events" => "event".to_owned(),
        resource => format!("{resource} {}", it.name.clone().unwrap_or_default()),
    };
    world.tap.writes().iter().map(name).collect()
}

#[tokio::test]
async fn the_first_pass_of_a_parent_that_waits_writes_no_status() {
    let world = world_with(&["a"]).await;
    // The event is the last thing that a pass sends.
    let event = world.tap.inject(Match::writes().resource("events"), Fault::Hang);
    let _running = world.start(ovens()).await;
    event.hit().await;
    assert!(!world.get::<Oven>("a").await.status.unwrap().is_ready(Some(1)));
    world.edit::<ConfigMap>("a", json!({"metadata": {"labels": {"lit": ""}}})).await;
    event.remove();

    world.ready::<Oven>("a").await;
    assert_eq!(writes(&world)[..3], ["configmaps a", "event", "ovens a"]);
}

#[tokio::test]
async fn a_parent_whose_next_pass_may_be_slow_gets_its_status_from_the_first() {
    let (world, mut ovens) = (world_with(&["a"]).await, ovens());
    ovens.add(action("bake", async |_: Context<Oven>| Ok(())));
    let event = world.tap.inject(Match::writes().resource("events"), Fault::Hang);
    let _running = world.start(ovens).await;
    event.hit().await;
    world.reports::<Oven>("a", "Ready", "it is cold").await;
}

#[tokio::test]
async fn a_slow_parent_says_why_it_waits_and_a_burst_gets_its_events_after_its_children() {
    let names = ["a", "b", "c"];
    let world = world_with(&names).await;
    let _running = Running::start(world.operator().concurrency(1), ovens()).await;
    for name in names {
        world.reports::<Oven>(name, "Ready", "it is cold").await;
    }
    let count = || async { Some(world.events().await).filter(|it| it.len() == 3).ok_or("fewer") };
    let expected =
        names.map(|it| format!("Normal Changed: create ConfigMap {}/{it}", world.namespace));
    assert_eq!(eventually("an event for each", count).await, expected);

    let writes = writes(&world);
    let last_child = writes.iter().rposition(|it| it.starts_with("configmaps"));
    assert!(last_child < writes.iter().position(|it| it == "event"), "{writes:?}");
}
