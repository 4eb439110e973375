use std::{ops::Range, sync::Arc};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use trimtab_testkit::eventually;

use crate::{
    rig::{Rig, apply},
    workshop::Kiln,
};

const AT_ONCE: usize = 20;

async fn each(range: Range<usize>, work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(range).map(|n| work(n)).buffer_unordered(AT_ONCE).try_collect().await
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_tenants_have_as_many_watches_as_one() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    apply::<Secret>(&rig.api(), "login", json!({})).await?;
    let open = async |n| {
        let (tenant, login) =
            (format!("t{n}"), json!({"namespace": rig.namespace, "name": "login"}));
        rig.configure(&tenant, json!({"credentials": login})).await?;
        rig.assign::<Kiln>(&format!("k{n}x"), &tenant).await.map(drop)
    };
    let watched = async || {
        eventually("a watch of each kind", || async {
            let mut watches: Vec<_> =
                rig.tap.open_watches().into_iter().map(|it| it.resource).collect();
            watches.sort();
            ensure!(
                watches == ["configmaps", "kilns", "providerconfigs", "secrets", "shelfs"],
                "{watches:?}"
            );
            Ok(())
        })
        .await;
    };
    open(0).await?;
    rig.until_lines("fires", 1).await;
    watched().await;
    each(1..200, open).await?;
    for n in 0..200 {
        rig.until_lines(&format!("t{n} fires k{n}x"), 1).await;
    }
    watched().await;
    let is_own = |line: &String| {
        line.split_once(" fires k").is_some_and(|(t, k)| k == format!("{}x", &t[1..]))
    };
    assert!(rig.lines("fires").iter().all(is_own));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_cycles_leave_no_task_and_no_entry_behind() -> Result<()> {
    let rig = Rig::new().await?;
    let provider = rig.provider();
    let sets = provider.sets();
    let _operator = rig.spawn(rig.operator().with(provider));
    let cycle = async |n| {
        let tenant = format!("t{n}");
        rig.configure(&tenant, json!({})).await?;
        rig.until_lines(&format!("{tenant} runs"), 1).await;
        rig.delete(&tenant).await?;
        rig.until_gone(&tenant).await;
        rig.workshop.0.lock().lines.retain(|line| !line.starts_with(&format!("{tenant} ")));
        rig.tap.clear();
        Ok(())
    };
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (owners, mut first) = (Arc::strong_count(&rig.workshop.0), None);
    for cycles in [0..40, 40..540, 540..1040] {
        each(cycles.clone(), &cycle).await?;
        // The clients' pools keep a task for each idle connection.
        let most = *first.get_or_insert_with(tasks) + 2 * AT_ONCE;
        eventually("all to end", || async {
            ensure!(sets.is_empty() && Arc::strong_count(&rig.workshop.0) == owners, "{sets:?}");
            ensure!(tasks() <= most, "{} tasks", tasks());
            Ok(())
        })
        .await;
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let memory = status.lines().find(|line| line.starts_with("RssAnon")).unwrap_or_default();
        println!("after {} cycles: {} tasks, {memory}", cycles.end, tasks());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_with_two_thousand_queued_objects_holds_up_no_other() -> Result<()> {
    let rig = Rig::new().await?;
    rig.workshop.stall("north fires");
    let _operator = rig.start();
    rig.open("north").await?;
    rig.open("south").await?;
    each(0..2000, async |n| rig.assign::<Kiln>(&format!("k{n}"), "north").await.map(drop)).await?;
    rig.until_lines("north fires", 16).await;
    rig.assign::<Kiln>("small", "south").await?;
    rig.until_lines("south fires small", 1).await;
    assert_eq!(rig.lines("north fires").len(), 16);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn tenants_whose_passes_take_every_shared_thread_hold_up_no_other() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.spawn(rig.operator().concurrency(270).with(rig.provider()));
    for tenant in ["north", "east"] {
        rig.workshop.stall(&format!("{tenant} fires"));
        rig.open(tenant).await?;
        let assign = async |n| rig.assign::<Kiln>(&format!("{tenant}{n}"), tenant).await.map(drop);
        each(0..270, assign).await?;
    }
    // The shared threads, and one of each controller's own.
    rig.until_lines("fires", 512 + 2).await;
    rig.open("south").await?;
    rig.assign::<Kiln>("small", "south").await?;
    rig.until_lines("south fires small", 1).await;
    assert_eq!(rig.lines("north fires").len() + rig.lines("east fires").len(), 512 + 2);
    Ok(())
}
