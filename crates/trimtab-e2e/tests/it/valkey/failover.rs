use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;
use trimtab_e2e::rig::valkey::{Group, Writer};
use trimtab_testkit::{eventually, until};

use super::{World, rig, until_replicated};

async fn api<K>(group: &Group) -> Api<K>
where
    K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    Api::namespaced(rig().await.cluster.client(), group.namespace())
}

async fn successor_of(group: &Group, old: &str) -> String {
    let check = || async {
        let primary = group.primary().await?;
        ensure!(primary != old, "it is still {old}");
        Ok(primary)
    };
    eventually("a replica to take over", check).await
}

/// Returns once two servers are primaries at the same time. Each is asked again after the other,
/// so that a switchover between two questions does not count.
async fn two_primaries(group: &Group) -> Vec<String> {
    let primaries = async || {
        let mut found = Vec::new();
        for (name, pod) in group.pods().await.unwrap() {
            let Ok(mut connection) = group.connect_to(&pod).await else { continue };
            let info = redis::cmd("INFO").query_async::<redis::InfoDict>(&mut connection).await;
            let role = info.ok().and_then(|it| it.get::<String>("role"));
            found.extend(role.filter(|role| role == "master").map(|_| name));
        }
        found
    };
    loop {
        let found = primaries().await;
        if found.len() > 1 && primaries().await == found {
            return found;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_takes_over_from_a_killed_primary_with_every_confirmed_write() -> Result<()> {
    let (world, node) = (World::new(3).await?, rig().await.cluster.node());
    let (group, writer) = (&world.group, Writer::start(&world.group, true).await?);
    let kills = async {
        for stays_down in [false, true, false] {
            let old = group.primary().await?;
            match stays_down {
                true => node.fail(group.namespace(), &old),
                false => node.kill(group.namespace(), &old),
            }
            let new = successor_of(group, &old).await;
            println!("failover to {new}: longest pause {:?}", writer.check().await?.longest_pause);
            node.release(group.namespace(), &old);
            until_replicated(group, &new).await;
            writer.check().await?;
        }
        Ok(())
    };
    tokio::select! {
        done = kills => done,
        both = two_primaries(group) => panic!("{both:?} are both primaries"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_replica_down_too_the_primary_is_waited_for() -> Result<()> {
    let (world, node) = (World::new(3).await?, rig().await.cluster.node());
    let (group, writer) = (&world.group, Writer::start(&world.group, true).await?);
    node.fail(group.namespace(), "kv-2");
    group.until("Reconciling", "kv-2").await;
    node.fail(group.namespace(), "kv-0");
    group.until("Reconciling", "kv-0 is not the primary").await;
    // A scale-down must not take the replica out of the count either.
    group.edit(json!({"replicas": 2})).await?;
    group.until("Reconciling", "it may have the only copy of a write").await;
    node.release(group.namespace(), "kv-");
    until_replicated(group, "kv-0").await;
    writer.check().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_has_lost_its_volume_is_not_copied_and_a_person_can_choose_another()
-> Result<()> {
    let mut world = World::new(2).await?;
    let (group, node) = (&world.group.clone(), rig().await.cluster.node());
    let writer = Writer::start(group, true).await?;
    world.running = None;
    let (pods, before) = (api::<Pod>(group).await, group.pods().await?);
    api::<PersistentVolumeClaim>(group).await.delete("data-kv-0", &Default::default()).await?;
    node.hold(group.namespace(), "kv-0");
    // The claim goes only while no Pod uses it.
    let replaced = || async {
        let claim = api::<PersistentVolumeClaim>(group).await.get("data-kv-0").await;
        if !claim.is_ok_and(|it| it.metadata.deletion_timestamp.is_none()) {
            pods.delete("kv-0", &Default::default()).await?;
            anyhow::bail!("the old claim is still there");
        }
        Ok(())
    };
    eventually("a new claim", replaced).await;
    node.release(group.namespace(), "kv-0");
    pods.delete("kv-1", &Default::default()).await?;
    until(&pods, "kv-1", |it| it.uid() != before["kv-1"].uid()).await;
    world.restart();
    group.until("Reconciling", "kv-0 is empty").await;

    let choice = json!({"spec": {"selector": {"statefulset.kubernetes.io/pod-name": "kv-1"}}});
    api::<Service>(group).await.patch("kv", &Default::default(), &Patch::Merge(choice)).await?;
    until_replicated(group, "kv-1").await;
    writer.check().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_refused_scale_up_nor_a_deleted_service_brings_back_a_stale_primary() -> Result<()>
{
    let (world, node) = (World::new(2).await?, rig().await.cluster.node());
    let (group, writer) = (&world.group, Writer::start(&world.group, true).await?);
    group.edit(json!({"replicas": 3, "storage": "1Mi"})).await?;
    group.until("Stalled", "cannot shrink").await;
    node.fail(group.namespace(), "kv-0");
    assert_eq!(successor_of(group, "kv-0").await, "kv-1");
    let mut primary = group.connect_to(&group.pods().await?["kv-1"]).await?;
    let write = || async { redis::Cmd::set("late", 1).exec_async(&mut primary.clone()).await };
    eventually("kv-1 to take a write", write).await;

    let services = api::<Service>(group).await;
    let uid = services.get("kv").await?.uid();
    drop(writer);
    services.delete("kv", &Default::default()).await?;
    until(&services, "kv", |it| it.uid() != uid).await;
    node.release(group.namespace(), "kv-0");
    until_replicated(group, "kv-1").await;
    assert_eq!(redis::Cmd::get("late").query_async::<u8>(&mut primary).await?, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_server_keeps_its_data_whatever_the_config_says_about_its_files() -> Result<()> {
    let world = World::new(1).await?;
    let writer = Writer::start(&world.group, false).await?;
    let config =
        json!({"appenddirname": "other", "appendfilename": "other.aof", "appendonly": "no"});
    world.group.change(json!({"config": config})).await?;
    writer.check().await.map(drop)
}
