use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, core::Expression};
use serde_json::json;
use trimtab::{Result, prelude::*};
use trimtab_testkit::{Match, Verb};

use crate::world::{Diary, Kiln, World, map, note, typed};

#[tokio::test]
async fn editing_an_input_reconciles_its_hundred_readers_and_no_others() {
    let world = World::new().await;
    let (mut kilns, diary) = (Reconciler::<Kiln>::new(), Diary::default());
    let seen = diary.clone();
    let read = move |cx: Context<Kiln>| {
        let seen = seen.clone();
        async move {
            seen.add(note(&cx.get(&cx.parent().spec.note).await?));
            Result::Ok(None::<ConfigMap>)
        }
    };
    kilns.add(step("read", read).reads::<ConfigMap>());
    let input = world.create(&map("popular", "red")).await;
    world.create(&map("other", "other")).await;
    let parents = (0..120).map(|n| {
        Kiln::new(
            &format!("k{n}"),
            typed(json!({"note": if n < 100 { "popular" } else { "other" }})),
        )
    });
    stream::iter(parents)
        .for_each_concurrent(16, async |kiln| drop(world.create(&kiln).await))
        .await;
    let running = world.start(kilns).await;
    running.idle_after(120).await;
    assert_eq!(world.get::<ConfigMap>("popular").await, input, "inputs are never modified");

    diary.take();
    world.tap.clear();
    world.create(&map("unread", "")).await;
    world.edit::<ConfigMap>("popular", json!({"data": {"note": "blue"}})).await;
    running.idle_after(220).await;
    assert_eq!(diary.take(), vec!["blue"; 100]);
    assert_eq!(world.tap.count(Verb::Get), 1, "they share one fetch");
}

#[tokio::test]
async fn a_missing_input_is_waited_for_and_one_that_goes_during_a_gap_is_noticed() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let copy = async |cx: Context<Kiln>| Result::Ok(map("copy", note(&cx.get("source").await?)));
    kilns.add(step("copy", copy).reads::<ConfigMap>());
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world
        .reports::<Kiln>(
            "small",
            "Ready",
            "False InputMissing: step copy: ConfigMap source does not exist",
        )
        .await;
    world.create(&map("source", "red")).await;
    world.ready::<Kiln>("small").await;

    let lag = world.tap.pause_watches(Match::any());
    world.delete::<ConfigMap>("source").await;
    assert!(world.tap.expire_watches(Match::any()) > 0);
    lag.remove();
    world.reports::<Kiln>("small", "Ready", "InputMissing").await;
    assert_eq!(note(&world.get("copy").await), "red", "a missing input prunes nothing");
}

#[tokio::test]
async fn a_list_follows_objects_into_and_out_of_its_selector() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let roster = async |cx: Context<Kiln>| {
        let members = cx
            .list::<ConfigMap>(Expression::Equal("team".into(), cx.parent().spec.note.clone()))
            .await?;
        Result::Ok(map(
            "roster",
            &members.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(","),
        ))
    };
    kilns.add(step("roster", roster).reads::<ConfigMap>());
    let _running = world.start(kilns).await;
    world.create(&Kiln::new("small", typed(json!({"note": "red"})))).await;
    world.create(&map("elm", "")).await;
    world.create(&map("ash", "")).await;
    for (name, team, expected) in
        [("elm", "red", "elm"), ("ash", "red", "ash,elm"), ("elm", "blue", "ash")]
    {
        world.edit::<ConfigMap>(name, json!({"metadata": {"labels": {"team": team}}})).await;
        world.until::<ConfigMap>("roster", |map| note(map) == expected).await;
    }
    world.edit::<Kiln>("small", json!({"spec": {"note": "red,x!=y"}})).await;
    world.reports::<Kiln>("small", "Stalled", "is not a label requirement").await;
}

#[tokio::test]
async fn an_undeclared_read_names_the_line_to_add() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let first =
        kilns.add(step("first", async |cx: Context<Kiln>| cx.get_opt::<Secret>("login").await));
    kilns.add(step("second", move |cx: Context<Kiln>| async move { cx.children(first).await }));
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    let stalled = world.reports::<Kiln>("small", "Stalled", "True").await;
    assert!(
        stalled.contains("add `.reads::<Secret>()`") && stalled.contains("add `.after(first)`"),
        "{stalled}"
    );
}

#[tokio::test]
async fn a_trigger_or_a_delay_queues_a_parent() {
    let world = World::new().await;
    let (mut kilns, diary) = (Reconciler::<Kiln>::new(), Diary::default());
    let seen = diary.clone();
    let visit = move |cx: Context<Kiln>| {
        seen.add(cx.parent().name_any());
        if cx.parent().name_any() == "restless" {
            cx.requeue_after(Duration::from_millis(10));
        }
        async { None::<ConfigMap> }
    };
    kilns.add(step("visit", visit));
    world.kiln("small", &[]).await;
    world.kiln("large", &[]).await;
    let running = world.start(kilns).await;
    running.idle_after(2).await;

    diary.take();
    let names = ["missing", "large"].map(|name| (Some(world.namespace.clone()), name.to_owned()));
    running.trigger.follow(stream::iter(names)).await;
    running.idle_after(3).await;
    assert_eq!(diary.take(), ["large"]);
    world.kiln("restless", &[]).await;
    diary.reaches(3).await;
}

#[tokio::test]
async fn an_input_kind_that_is_served_at_another_version_is_not_taken_for_empty() {
    #[derive(
        kube::CustomResource,
        Clone,
        Debug,
        serde::Deserialize,
        serde::Serialize,
        schemars::JsonSchema,
    )]
    #[kube(group = "test.trimtab.dev", version = "v1beta1", kind = "Burner", namespaced)]
    struct OldBurnerSpec {}

    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    let count = async |cx: Context<Kiln>| {
        Result::Ok(cx.get_opt::<Burner>("b").await?.map(|_| map("lit", "")))
    };
    kilns.add(step("count", count).reads::<Burner>());
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world
        .reports::<Kiln>(
            "small",
            "Stalled",
            "the cluster serves Burner (test.trimtab.dev/v1) and not",
        )
        .await;
}
