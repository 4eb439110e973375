//! Runs the `valkey` example with real servers, and changes them under a client that writes.

use std::future::pending;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab_testkit::eventually;

use crate::rig::valkey::{Group, NEW, OLD, Rig, Writer, Written, operator};

pub(super) async fn run() -> Result<()> {
    println!(
        "Installing two versions of Valkey if need be, and starting a control plane on loopback."
    );
    let Rig { cluster, identity } = Rig::start().await?;
    let start = || AbortOnDropHandle::new(tokio::spawn(operator(identity.client()).run(pending())));
    let mut running = start();

    println!("\n1. A Valkey is created, with three servers of {OLD}. A client writes every 10 ms.");
    let group = Group::create(&cluster, cluster.client(), 3).await?;
    let writer = Writer::start(&group, true).await?;
    report(&group, &writer).await?;

    for (number, (what, spec)) in (2..).zip([
        ("It is upgraded", json!({"image": NEW})),
        ("Its volumes grow", json!({"storage": "2Gi"})),
    ]) {
        println!("\n{number}. {what}: {spec}. The plan says:");
        drop(running);
        group.edit(spec).await?;
        for preview in operator(identity.client()).plan(None).await.map_err(anyhow::Error::msg)? {
            preview.plan.changed().for_each(|change| println!("   {change}"));
            preview.operations.iter().for_each(|operation| println!("   {operation}"));
        }
        running = start();
        group.until("Ready", "").await;
        report(&group, &writer).await?;
    }

    let primary = group.primary().await?;
    println!("\n4. The primary, {primary}, is killed.");
    cluster.node().kill(group.namespace(), &primary);
    let has_moved = || async {
        ensure!(group.primary().await? != primary, "it is still {primary}");
        Ok(())
    };
    eventually("a replica to take over", has_moved).await;
    group.until("Ready", "").await;
    report(&group, &writer).await
}

async fn report(group: &Group, writer: &Writer) -> Result<()> {
    let Written { acknowledged, longest_pause } = writer.check().await?;
    for (name, info) in group.info().await? {
        let text = |field| info.get::<String>(field).unwrap_or_default();
        let role = if text("role") == "master" { "primary" } else { "replica" };
        println!(
            "   {name}: {role}, version {}, up {} s",
            text("valkey_version"),
            text("uptime_in_seconds")
        );
    }
    let (count, pause) = (acknowledged.len(), longest_pause.as_millis());
    println!("   => all {count} acknowledged writes are there; the longest pause was {pause} ms");
    Ok(())
}
