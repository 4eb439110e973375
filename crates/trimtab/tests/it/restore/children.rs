//! Which objects a parent takes back, and which it only names.

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::{Api, Resource, ResourceExt, api::DeleteParams};
use serde_json::json;
use trimtab::prelude::*;
use trimtab_testkit::Verb;

use super::backup::{ALL, Backup, Fields};
use crate::world::{Diary, Kiln, World, condition, kilns, map, maps, note, typed};

/// Runs `reconciler` for the Kiln `small` with these ConfigMaps, backs all up and destroys it.
async fn lose(world: &World, reconciler: Reconciler<Kiln>, maps: &[&str]) -> Backup {
    let running = world.start(reconciler).await;
    world.kiln("small", maps).await;
    world.ready::<Kiln>("small").await;
    running.stop().await;
    let kinds = [Kind::of::<ConfigMap>(), Kind::of::<ClusterRole>(), Kind::of::<Kiln>()];
    Backup::take(world, &kinds).await.destroy(world).await
}

/// May adopt and replace, and has a cluster-scoped child, so that the Kiln is torn down.
fn greedy() -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    kilns.add(step("maps", maps).adopt().replace());
    kilns.add(step("role", |kiln: &Kiln| {
        typed::<ClusterRole>(json!({"metadata": {"name": kiln.namespace()}}))
    }));
    kilns
}

#[tokio::test]
async fn a_restored_object_that_is_not_desired_is_named_and_never_deleted() {
    for fields in ALL {
        let world = World::new().await;
        lose(&world, greedy(), &["front", "back", "side"]).await.restore(fields).await;
        world.edit::<Kiln>("small", json!({"spec": {"maps": ["front"]}})).await;
        let (front, back) = (world.uid::<ConfigMap>("front").await, world.get("back").await);

        let previews = world.operator().with(greedy()).plan(None).await.unwrap();
        let planned = previews.iter().flat_map(|it| it.plan.entries()).map(ToString::to_string);
        let planned = planned.collect::<Vec<_>>().join("\n");
        assert!(planned.contains("/front (adopts it)"), "{planned}");
        assert!(planned.contains("/back (not desired, but it is a restored child"), "{planned}");

        let running = world.start(greedy()).await;
        let named = condition(&world.ready::<Kiln>("small").await, "Leftovers");
        assert!(named.contains("/back, ") && named.contains("/side"), "{named}");
        assert_eq!(world.uid::<ConfigMap>("front").await, front);
        let _running = world.assert_quiet(running, 1, greedy()).await;
        world.delete::<ConfigMap>("side").await;
        world.until::<Kiln>("small", |it| !condition(it, "Leftovers").contains("/side")).await;

        world.delete::<Kiln>("small").await;
        world.gone::<Kiln>("small").await;
        let roles = Api::<ClusterRole>::all(world.cluster.client());
        assert!(roles.get_opt(&world.namespace).await.unwrap().is_none(), "{fields:?}");
        assert!(!world.has::<ConfigMap>("front").await);
        assert_eq!(world.get::<ConfigMap>("back").await, back);
    }
}

#[tokio::test]
async fn a_hook_cannot_delete_a_restored_object_even_in_a_step_that_adopts() {
    struct Deleting;
    impl Step<Kiln> for Deleting {
        type Child = ConfigMap;

        async fn desired(&self, cx: &Context<Kiln>) -> trimtab::Result<Vec<ConfigMap>> {
            cx.delete(&trimtab::Object::from_typed(&cx.get::<ConfigMap>("back").await?)?).await?;
            Ok(Vec::new())
        }
    }
    let world = World::new().await;
    lose(&world, kilns(), &["back"]).await.restore(Fields::Restored).await;
    let mut deleting = Reconciler::new();
    deleting.add(step("maps", Deleting).adopt().reads::<ConfigMap>());
    let _running = world.start(deleting).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(world.tap.count(Verb::Delete), 0);
}

#[tokio::test]
async fn a_hook_sees_restored_children_before_their_step_runs_but_no_copy() {
    struct Reading(Handle<ConfigMap>, Diary);
    impl Hooks<Kiln> for Reading {
        async fn read(&self, cx: &Context<Kiln>) -> trimtab::Result<()> {
            cx.children(self.0).await?.iter().for_each(|child| self.1.add(child.name_any()));
            Ok(())
        }
    }
    let (world, seen) = (World::new().await, Diary::default());
    lose(&world, kilns(), &["front"]).await.restore(Fields::Dropped).await;
    let mut reading = Reconciler::new();
    let handle = reading.add(step("maps", maps));
    reading.hooks(Reading(handle, seen.clone()));
    let _running = world.start(reading).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(seen.read().first().map(String::as_str), Some("front"));

    let (mut copy, front) = (map("copy", ""), world.get::<ConfigMap>("front").await.metadata);
    (copy.metadata.labels, copy.metadata.annotations) = (front.labels, front.annotations);
    world.create(&copy).await;
    world.reports::<Kiln>("small", "Leftovers", "/copy").await;
    world
        .edit::<ConfigMap>(
            "copy",
            json!({"metadata": {"annotations": {"trimtab.dev/prune": "false"}}}),
        )
        .await;
    world.until::<Kiln>("small", |it| condition(it, "Leftovers").is_empty()).await;
    assert!(seen.read().iter().all(|name| name == "front"));
}

#[tokio::test]
async fn a_restored_object_that_something_else_controls_is_left_alone() {
    for fields in ALL {
        let world = World::new().await;
        lose(&world, greedy(), &["front", "back"]).await.restore(fields).await;
        let boss = world.create(&map("boss", "")).await.controller_owner_ref(&());
        let claim = json!({"metadata": {"ownerReferences": [boss]}});
        world.edit::<ConfigMap>("front", claim.clone()).await;
        world.edit::<ConfigMap>("back", claim).await;
        let both = async || [world.get::<ConfigMap>("front").await, world.get("back").await];
        let before = both().await;

        let _running = world.start(greedy()).await;
        world.reports::<Kiln>("small", "Ready", "belongs to ConfigMap boss").await;
        world.edit::<Kiln>("small", json!({"spec": {"maps": []}})).await;
        assert_eq!(condition(&world.ready::<Kiln>("small").await, "Leftovers"), "");
        assert_eq!(both().await, before);
    }
}

#[tokio::test]
async fn a_field_that_is_dropped_after_a_restore_goes() {
    let keyed = |is_kept: bool| {
        let vault = step("vault", |kiln: &Kiln| {
            let data: serde_json::Value = kiln.spec.maps.iter().map(|key| (key, "")).collect();
            typed::<ConfigMap>(json!({"metadata": {"name": "vault"}, "data": data}))
        });
        let mut kilns = Reconciler::new();
        kilns.add(if is_kept { vault.keep() } else { vault });
        kilns
    };
    for (fields, is_kept) in ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let world = World::new().await;
        lose(&world, keyed(is_kept), &["a", "b", "c"]).await.restore(fields).await;
        let _running = world.start(keyed(is_kept)).await;
        world.ready::<Kiln>("small").await;
        for keys in [&["a", "b"][..], &["a"]] {
            world.edit::<Kiln>("small", json!({"spec": {"maps": keys}})).await;
            world.ready::<Kiln>("small").await;
            let data = world.get::<ConfigMap>("vault").await.data.unwrap();
            assert_eq!(Vec::from_iter(data.keys()), keys, "{fields:?}, kept: {is_kept}");
        }
    }
}

/// Has a child that holds the uid of the Kiln that first made it, as it might a password.
fn with_password() -> Reconciler<Kiln> {
    let mut kilns = kilns();
    kilns.add(step("once", |kiln: &Kiln| map("once", &kiln.uid().unwrap())).create_once());
    kilns
}

#[tokio::test]
async fn a_parent_made_again_takes_back_its_orphans_and_a_parent_its_untracked_child() {
    let world = World::new().await;
    let running = world.start(with_password()).await;
    let first = world.kiln("small", &["front"]).await.uid().unwrap();
    world.ready::<Kiln>("small").await;
    let uids =
        async || [world.uid::<ConfigMap>("front").await, world.uid::<ConfigMap>("once").await];
    let before = uids().await;

    world.api::<Kiln>().delete("small", &DeleteParams::orphan()).await.unwrap();
    world.gone::<Kiln>("small").await;
    let second = world.kiln("small", &["front"]).await.uid().unwrap();
    world.ready::<Kiln>("small").await;
    for name in ["front", "once"] {
        assert_eq!(world.get::<ConfigMap>(name).await.owner_references()[0].uid, second);
        world.edit::<ConfigMap>(name, json!({"metadata": {"managedFields": [{}]}})).await;
        world.until::<ConfigMap>(name, |it| !it.managed_fields().is_empty()).await;
    }
    assert_eq!(uids().await, before);
    assert_eq!(note(&world.get("once").await), first);

    let _running = world.assert_quiet(running, 1, with_password()).await;
    world.edit::<Kiln>("small", json!({"spec": {"maps": []}})).await;
    world.gone::<ConfigMap>("front").await;
}

#[tokio::test]
async fn a_running_operator_takes_back_children_that_come_first_or_while_it_is_paused() {
    for is_parent_first in [false, true] {
        let world = World::new().await;
        let mut backup = lose(&world, with_password(), &[]).await;
        let password = backup.0[0].1.data["data"]["note"].clone();
        if is_parent_first {
            backup.0.reverse();
            backup.0[0].1.annotations_mut().insert("trimtab.dev/paused".into(), "true".into());
        }
        let _running = world.start(with_password()).await;
        backup.restore(Fields::Dropped).await;
        let resume = json!({"metadata": {"annotations": {"trimtab.dev/paused": null}}});
        world.edit::<Kiln>("small", resume).await;
        world.ready::<Kiln>("small").await;
        assert_eq!(note(&world.get("once").await), password);
    }
}

#[tokio::test]
async fn a_child_restored_with_its_reference_to_the_earlier_parent_is_collected_and_made_anew() {
    let world = World::new().await;
    let backup = lose(&world, kilns(), &["front"]).await;
    backup.restore(Fields::Restored).await;
    let references = backup.0[0].1.owner_references();
    let stale =
        world.edit::<ConfigMap>("front", json!({"metadata": {"ownerReferences": references}}));
    let stale = stale.await.uid().unwrap();
    let _running = world.start(kilns()).await;
    world.ready::<Kiln>("small").await;
    assert_ne!(world.uid::<ConfigMap>("front").await, stale);
    assert_eq!(world.tap.count(Verb::Delete), 0);
}

#[tokio::test]
async fn embedded_steps_take_back_what_they_desire() {
    for fields in ALL {
        let world = World::new().await;
        let steps = with_password().embed("host", world.tap.client_in(&world.namespace)).unwrap();
        let steps = steps.namespaces([&world.namespace]);
        let first = world.kiln("small", &["front", "back"]).await;
        steps.reconcile(&first).await.unwrap();
        let backup = Backup::take(&world, &[Kind::of::<ConfigMap>(), Kind::of::<Kiln>()]).await;
        backup.destroy(&world).await.restore(fields).await;

        let kiln = world.edit::<Kiln>("small", json!({"spec": {"maps": ["front"]}})).await;
        steps.reconcile(&kiln).await.unwrap();
        let once = world.get::<ConfigMap>("once").await;
        assert_eq!(Some(once.owner_references()[0].uid.clone()), kiln.uid());
        assert_eq!(note(&once), first.uid().unwrap());
        assert!(world.has::<ConfigMap>("back").await);
        world.tap.clear();
        steps.reconcile(&kiln).await.unwrap();
        world.tap.assert_quiet();
    }
}
