use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
    policy::v1::PodDisruptionBudget,
};
use serde_json::json;
use trimtab_examples::database::{APPROVE, Database, reconciler};

use crate::world::{World, typed};

async fn approve(world: &World) {
    world.reports::<Database>("ledger", "Ready", "a restart needs the annotation").await;
    let update = world.get::<Database>("ledger").await.status.unwrap().pending_update.unwrap();
    world.edit::<Database>("ledger", json!({"metadata": {"annotations": {APPROVE: update}}})).await;
    assert_eq!(world.ready::<Database>("ledger").await.status.unwrap().pending_update, None);
}

/// Takes a database through its life. `rest` is awaited whenever it should have come to rest, and
/// is told whether an update is being held.
pub(crate) async fn live(world: &World, mut rest: impl AsyncFnMut(bool)) {
    let template = async || world.get::<StatefulSet>("ledger").await.spec.unwrap().template;
    world
        .create(&Database::new(
            "ledger",
            typed(json!({"version": "17.1", "config": "tuning", "protected": true})),
        ))
        .await;
    world.reports::<Database>("ledger", "ServerReady", "ConfigMap tuning does not exist").await;
    world.cluster.node().hold(&world.namespace, "ledger-0");
    world
        .create::<ConfigMap>(&typed(
            json!({"metadata": {"name": "tuning"}, "data": {"postgresql.conf": "a"}}),
        ))
        .await;
    world.reports::<Database>("ledger", "ServerReady", "0 of 1 ready").await;
    assert!(!world.has::<Job>("ledger-migrate-17-1").await);
    world.cluster.node().release(&world.namespace, "ledger-0");
    let endpoint = world.ready::<Database>("ledger").await.status.unwrap().endpoint.unwrap();
    assert_eq!(endpoint, format!("ledger.{}.svc:5432", world.namespace));
    assert!(
        world.has::<Job>("ledger-migrate-17-1").await
            && world.has::<PodDisruptionBudget>("ledger").await
    );
    let (password, first) = (world.get::<Secret>("ledger").await, template().await);
    rest(false).await;

    world
        .edit::<Database>("ledger", json!({"spec": {"version": "17.2", "protected": false}}))
        .await;
    world.reports::<Database>("ledger", "Ready", "a restart needs the annotation").await;
    rest(true).await;
    assert_eq!(template().await, first);
    assert!(
        !world.has::<Job>("ledger-migrate-17-2").await
            && !world.has::<PodDisruptionBudget>("ledger").await
    );
    approve(world).await;
    assert!(
        world.has::<Job>("ledger-migrate-17-2").await
            && !world.has::<Job>("ledger-migrate-17-1").await
    );
    let (migration, second) = (world.uid::<Job>("ledger-migrate-17-2").await, template().await);
    rest(false).await;

    world.edit::<ConfigMap>("tuning", json!({"data": {"postgresql.conf": "b"}})).await;
    approve(world).await;
    assert_ne!(template().await, second);
    assert_eq!(world.uid::<Job>("ledger-migrate-17-2").await, migration);
    rest(false).await;

    world.cluster.node().hold(&world.namespace, "ledger-backup");
    world.delete::<Database>("ledger").await;
    world.reports::<Database>("ledger", "Ready", "ledger-backup: not complete").await;
    assert!(world.has::<StatefulSet>("ledger").await);
    world.cluster.node().release(&world.namespace, "ledger-backup");
    world.gone::<Database>("ledger").await;
    assert!(!world.has::<StatefulSet>("ledger").await && world.has::<ConfigMap>("tuning").await);
    assert_eq!(world.get::<Secret>("ledger").await, password);
}

#[tokio::test]
async fn a_database_goes_through_its_life_and_is_quiet_in_between() {
    let world = World::new().await;
    let mut running = Some(world.start(reconciler()).await);
    let rest = async |is_held: bool| {
        let old = running.take().unwrap();
        if !is_held {
            return running = Some(world.assert_quiet(old, 1, reconciler()).await);
        }
        old.stop().await;
        world.tap.clear();
        let new = running.insert(world.start(reconciler()).await);
        new.idle_after(1).await;
        new.recheck(1).await;
        assert_eq!(
            world.writes("statefulsets"),
            ["dry-run ledger"],
            "a held change is asked about once per process"
        );
        assert_eq!(world.tap.writes().len(), 1);
    };
    live(&world, rest).await;
}
