use anyhow::{Result, ensure};
use kube::{Api, ResourceExt, core::DynamicObject};
use serde_json::json;
use trimtab_e2e::rig::valkey::{Group, NEW, Writer};
use trimtab_testkit::{Image, eventually, until};

use super::{World, rig, until_replicated};

async fn uids(group: &Group) -> Result<Vec<Option<String>>> {
    Ok(group.pods().await?.values().map(ResourceExt::uid).collect())
}

/// One field of `INFO`, from each server.
async fn each(group: &Group, field: &str) -> Result<Vec<String>> {
    Ok(group.info().await?.values().map(|info| info.get(field).unwrap_or_default()).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledged_write_is_lost_in_an_upgrade_a_config_change_scaling_or_growth()
-> Result<()> {
    let mut world = World::new(3).await?;
    let group = &world.group.clone();
    let writer = Writer::start(group, false).await?;
    let check = async |what: &str| {
        let written = writer.check().await?;
        println!(
            "{what}: {} writes, longest pause {:?}",
            written.acknowledged.len(),
            written.longest_pause
        );
        until_replicated(group, &group.primary().await?).await;
        anyhow::Ok(())
    };

    world.running = None;
    group.edit(json!({"image": NEW})).await?;
    assert_eq!(world.plan().await, ["evict Pod kv-2", "evict Pod kv-1", "evict Pod kv-0"]);
    world.restart();
    group.until("Ready", "").await;
    check("upgrade").await?;
    assert!(each(group, "valkey_version").await?.iter().all(|it| it.starts_with("9.1.")));

    world.running = None;
    group.edit(json!({"config": {"maxmemory": "64mb", "save": "3600 1"}})).await?;
    assert_eq!(world.plan().await, ["evict Pod kv-2", "evict Pod kv-0", "evict Pod kv-1"]);
    world.restart();
    group.until("Ready", "").await;
    check("config").await?;
    assert_eq!(each(group, "maxmemory").await?, ["67108864"; 3]);

    group.change(json!({"replicas": 5})).await?;
    check("scale up").await?;
    // The primary is to be among those that go.
    let mut primary = group.connect_to(&group.pods().await?[&group.primary().await?]).await?;
    redis::cmd("FAILOVER").arg(&["TO", "kv-4.kv-peers", "6379"]).exec_async(&mut primary).await?;
    until_replicated(group, "kv-4").await;
    writer.check().await?;
    group.change(json!({"replicas": 2})).await?;
    check("scale down").await?;
    assert_eq!(Vec::from_iter(group.pods().await?.into_keys()), ["kv-0", "kv-1"]);

    let before = (uids(group).await?, each(group, "run_id").await?);
    world.running = None;
    group.edit(json!({"storage": "2Gi"})).await?;
    let expansions = (0..5).map(|it| format!("expand PersistentVolumeClaim data-kv-{it} to 2Gi"));
    let replacement = "replace StatefulSet kv around its Pods".to_owned();
    assert_eq!(world.plan().await, Vec::from_iter(expansions.chain([replacement])));
    world.restart();
    group.until("Ready", "").await;
    check("growth").await?;
    assert_eq!((uids(group).await?, each(group, "run_id").await?), before);
    assert!(world.plan().await.is_empty());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn at_rest_and_after_a_restart_nothing_is_written_to_kubernetes_or_to_valkey() -> Result<()> {
    let mut world = World::new(3).await?;
    let group = &world.group.clone();
    let pod = &group.pods().await?["kv-0"];
    // Each pass logs in to every server.
    let two_passes = async || {
        let connection = group.connect_to(pod).await?;
        let logins = || async {
            let mut info = redis::cmd("INFO");
            let info: redis::InfoDict =
                info.arg("all").query_async(&mut connection.clone()).await?;
            let calls = info.get::<String>("cmdstat_auth").unwrap_or_default();
            anyhow::Ok(calls.split(['=', ',']).nth(1).unwrap_or("0").parse::<u32>()?)
        };
        let before = logins().await?;
        let check = || async {
            ensure!(logins().await? >= before + 2, "fewer");
            Ok(())
        };
        eventually("two passes", check).await;
        anyhow::Ok(())
    };
    two_passes().await?;
    for pod in group.pods().await?.values() {
        redis::cmd("CONFIG").arg("RESETSTAT").exec_async(&mut group.connect_to(pod).await?).await?;
    }
    world.tap.clear();
    two_passes().await?;
    world.restart();
    two_passes().await?;

    world.tap.assert_quiet();
    let harmless = ["auth", "client|setinfo", "config|resetstat", "info", "ping", "replconf"];
    for (name, info) in group.info().await? {
        let commands = Vec::from_iter(info.keys().filter_map(|it| it.strip_prefix("cmdstat_")));
        assert!(commands.contains(&"info"), "{name}: {commands:?}");
        assert!(commands.iter().all(|it| harmless.contains(it)), "{name}: {commands:?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_that_does_not_start_stops_at_one_replica_and_text_stays_text() -> Result<()> {
    let world = World::new(3).await?;
    let (group, writer) = (&world.group, Writer::start(&world.group, false).await?);
    let before = uids(group).await?;
    group.edit(json!({"config": {"maxmemory": "1gb\"\nmaxclients \"77"}})).await?;
    group.until("Stalled", "kv-2: failed").await;
    writer.check().await?;

    group.change(json!({"config": null})).await?;
    writer.check().await?;
    assert_eq!(uids(group).await?[..2], before[..2]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exporter_gets_a_service_monitor_once_that_kind_is_served() -> Result<()> {
    let (world, cluster) = (World::new(1).await?, &rig().await.cluster);
    let idle =
        Image::host().entrypoint(["sh", "-c", "trap exit TERM; tail -f /dev/null & wait", "sh"]);
    cluster.node().add_image("exporter", idle).await?;
    world.group.change(json!({"exporter": "exporter"})).await?;
    world.group.until("MonitorReady", "does not serve ServiceMonitor").await;

    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    cluster.install_crd(serde_json::from_value(definition)?).await?;
    let kind = trimtab::Kind::new("monitoring.coreos.com/v1", "ServiceMonitor");
    let monitors = Api::namespaced_with(cluster.client(), world.group.namespace(), kind.resource());
    until(&monitors, "kv", |it: &DynamicObject| {
        it.data["spec"]["endpoints"][0]["port"] == "metrics"
    })
    .await;
    Ok(())
}
