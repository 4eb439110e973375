use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::json;
use trimtab_syncer::Stage::*;
use trimtab_testkit::{Fault, Match, Verb, eventually, until, until_gone};

use crate::rig::{FINALIZER, Rig};

const OFTEN: Duration = Duration::from_millis(50);

#[tokio::test]
async fn the_finalizer_is_stored_before_the_first_sync() -> Result<()> {
    let rig = Rig::new().await?;
    let hang = rig.tap.inject(Match::writes().resource("configmaps"), Fault::Hang);
    let _operator = rig.start();
    rig.create("shop", "web").await?;
    hang.hit().await;
    assert_eq!(rig.calls(Backends), 0);
    hang.remove();
    rig.until_cloud(1, "web").await;
    assert_eq!(rig.finalizers("shop").await?, [FINALIZER]);
    Ok(())
}

#[tokio::test]
async fn a_failure_at_each_stage_of_a_sync_is_reported_swept_after_and_retried() -> Result<()> {
    for stage in [Backends, LoadBalancer, PostProcess] {
        let rig = Rig::new().await?;
        rig.cloud.0.lock().failing = vec![stage];
        let _operator = rig.start();
        rig.until_calls(GcBackends, 1).await;
        rig.create("shop", "web").await?;
        rig.until_event(&format!("{stage}: over quota")).await;
        rig.until_calls(GcBackends, 2).await;
        let failed = rig.calls(PostProcess);
        rig.cloud.0.lock().failing.clear();
        rig.until_calls(PostProcess, failed + 1).await;
        rig.until_cloud(1, "web").await;
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_at_each_stage_of_a_collection_holds_the_finalizer() -> Result<()> {
    for (stage, balancers) in [(GcLoadBalancers, 1), (GcBackends, 0)] {
        let rig = Rig::new().await?;
        let _operator = rig.start();
        rig.create("shop", "web").await?;
        rig.until_cloud(1, "web").await;
        rig.cloud.0.lock().failing = vec![stage];
        rig.delete("shop").await?;
        rig.until_event(&format!("{stage}: over quota")).await;
        assert_eq!(rig.cloud(), (balancers, "web".into()));
        assert_eq!(rig.finalizers("shop").await?, [FINALIZER]);
        rig.cloud.0.lock().failing.clear();
        until_gone(&rig.sites, "shop").await;
        assert_eq!(rig.cloud(), (0, String::new()));
    }
    Ok(())
}

#[tokio::test]
async fn a_panic_in_a_collection_costs_only_that_collection() -> Result<()> {
    let rig = Rig::new().await?;
    rig.cloud.0.lock().panicking = vec![GcBackends];
    let _operator = rig.start();
    rig.create("shop", "web").await?;
    rig.until_cloud(1, "web").await;
    rig.delete("shop").await?;
    rig.until_event("a planted panic").await;
    rig.cloud.0.lock().panicking.clear();
    until_gone(&rig.sites, "shop").await;
    Ok(())
}

#[tokio::test]
async fn a_collection_never_removes_what_a_racing_sync_makes() -> Result<()> {
    let rig = Rig::new().await?;
    // The collection has its list of what to keep, and then an object appears.
    let collection = rig.stall(GcLoadBalancers);
    let _operator = rig.start();
    rig.until_calls(GcLoadBalancers, 1).await;
    rig.create("shop", "web").await?;
    until(&rig.sites, "shop", |shop| !shop.finalizers().is_empty()).await;
    assert_eq!(rig.calls(Backends), 0);
    collection.cancel();
    rig.until_calls(GcBackends, 2).await;
    assert_eq!(rig.cloud(), (1, "web".into()));

    // A sync has made a backend that nothing uses yet, and then a collection is called for.
    let sync = rig.stall(LoadBalancer);
    rig.create("blog", "pages").await?;
    rig.until_calls(LoadBalancer, 2).await;
    rig.cloud.0.lock().stalled.clear();
    rig.delete("shop").await?;
    rig.create("wiki", "pages2").await?;
    rig.until_cloud(2, "pages pages2 web").await;
    sync.cancel();
    rig.until_cloud(2, "pages pages2").await;
    assert_eq!(rig.notes().await?, "");
    Ok(())
}

#[tokio::test]
async fn nothing_is_collected_from_an_unsynced_cache() -> Result<()> {
    let rig = Rig::new().await?;
    let refusal =
        rig.tap.inject(Match::verb(Verb::List).resource("configmaps"), Fault::Status(500));
    let _operator = rig.start();
    eventually("a second list", || async { refusal.hits().get(1).cloned().ok_or("one") }).await;
    assert_eq!(rig.calls(GcLoadBalancers), 0);
    refusal.remove();
    rig.until_calls(GcLoadBalancers, 1).await;
    Ok(())
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_is_kept_and_can_be_deleted() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.run(rig.driver().gc_period(OFTEN));
    rig.create("shop", "web").await?;
    rig.until_cloud(1, "web").await;
    rig.patch("shop", json!({"data": {"class": null}})).await?;
    rig.until_event("missing field `class`").await;
    rig.until_calls(GcBackends, rig.calls(GcBackends) + 2).await;
    assert_eq!(rig.cloud(), (1, "web".into()));
    rig.delete("shop").await?;
    until_gone(&rig.sites, "shop").await;
    assert_eq!(rig.cloud(), (0, String::new()));
    Ok(())
}

#[tokio::test]
async fn an_object_that_leaves_the_view_is_cleaned_up_and_released() -> Result<()> {
    for is_running in [true, false] {
        let rig = Rig::new().await?;
        let mut operator = Some(rig.start());
        rig.create("shop", "web").await?;
        rig.until_cloud(1, "web").await;
        operator.take_if(|_| !is_running);
        rig.patch("shop", json!({"metadata": {"labels": {"site": null}}})).await?;
        let _operator = operator.unwrap_or_else(|| rig.start());
        until(&rig.sites, "shop", |shop| shop.finalizers().is_empty()).await;
        assert_eq!(rig.cloud(), (0, String::new()));
    }
    Ok(())
}

#[tokio::test]
async fn the_things_of_an_object_that_was_removed_by_force_are_collected() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    rig.create("shop", "web").await?;
    rig.until_cloud(1, "web").await;
    let pause = rig.tap.pause_watches(Match::any());
    rig.delete("shop").await?;
    rig.patch("shop", json!({"metadata": {"finalizers": null}})).await?;
    pause.remove();
    rig.until_cloud(0, "").await;
    Ok(())
}

#[tokio::test]
async fn a_resync_repairs_drift_and_neither_sweeps_nor_writes() -> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.run(rig.driver().resync(OFTEN).gc_delay(Duration::ZERO, Duration::ZERO));
    rig.until_calls(GcBackends, 1).await;
    rig.create("shop", "web").await?;
    rig.until_calls(GcBackends, 2).await;
    rig.tap.clear();
    rig.cloud.0.lock().balancers.clear();
    rig.until_calls(PostProcess, rig.calls(PostProcess) + 10).await;
    assert_eq!((rig.cloud(), rig.calls(GcBackends)), ((1, "web".into()), 2));
    rig.tap.assert_quiet();
    Ok(())
}

#[tokio::test]
async fn a_burst_of_500_changes_causes_a_handful_of_sweeps() -> Result<()> {
    let rig = &Rig::new().await?;
    let _operator = rig.run(rig.driver());
    let create = |n| async move { rig.create(&format!("site-{n}"), "web").await };
    stream::iter(0..500).map(create).buffer_unordered(16).try_collect::<()>().await?;
    rig.until_cloud(500, "web").await;
    rig.sites.delete_collection(&Default::default(), &Default::default()).await?;
    rig.until_cloud(0, "").await;
    println!("{} sweeps", rig.calls(GcBackends));
    assert!(rig.calls(GcBackends) <= 10);
    Ok(())
}
