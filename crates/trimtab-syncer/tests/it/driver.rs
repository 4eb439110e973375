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
async fn an_object_that_a_lagging_cache_lacks_is_kept() -> Result<()> {
    let rig = Rig::new().await?;
    rig.tap.pause_watches(Match::any());
    // The cache has its list, and then an earlier leader syncs an object.
    let check = rig.tap.inject(Match::verb(Verb::List).resource("configmaps").nth(2), Fault::Hang);
    let _operator = rig.run(rig.driver().gc_period(OFTEN));
    check.hit().await;
    rig.create("shop", "web").await?;
    rig.patch("shop", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    let uid = rig.sites.get("shop").await?.uid().unwrap();
    rig.cloud.0.lock().balancers.insert(uid, "web".into());
    check.remove();
    rig.until_calls(GcBackends, 3).await;
    assert_eq!((rig.cloud().0, rig.calls(Backends)), (1, 0));
    Ok(())
}

#[tokio::test]
async fn nothing_is_collected_if_the_kind_stops_being_served_while_a_collection_waits() -> Result<()>
{
    let rig = Rig::new().await?;
    let _operator = rig.start();
    for name in ["shop", "blog"] {
        rig.create(name, "web").await?;
    }
    rig.until_cloud(2, "web").await;
    let sync = rig.stall(PostProcess);
    rig.create("wiki", "web").await?;
    rig.until_cloud(3, "web").await;
    // Every collection from here on waits for that sync.
    let collections = rig.calls(GcLoadBalancers);
    rig.patch("blog", json!({"metadata": {"labels": {"site": null}}})).await?;

    let discovery = Match::any().when(|request| request.uri.trim_end_matches('?') == "/api/v1");
    let discovery = rig.tap.inject(discovery, Fault::Status(404));
    rig.tap.inject(Match::verb(Verb::List), Fault::Status(404));
    rig.tap.expire_watches(Match::any());
    let until_asked = async |count: usize| {
        eventually("discovery", || async { discovery.hits().get(count).cloned().ok_or("too few") })
            .await
    };
    until_asked(1).await;
    sync.cancel();
    until_asked(discovery.hits().len() + 1).await;
    assert_eq!((rig.cloud().0, rig.calls(GcLoadBalancers)), (3, collections));
    Ok(())
}

#[tokio::test]
async fn an_object_that_cannot_be_released_holds_up_no_other() -> Result<()> {
    let rig = Rig::new().await?;
    let operator = rig.start();
    let names = ["a", "b", "c", "d"];
    for name in names {
        rig.create(name, "web").await?;
    }
    rig.until_cloud(4, "web").await;
    drop(operator);
    for name in names {
        rig.patch(name, json!({"metadata": {"labels": {"site": null}}})).await?;
    }
    for name in &names[1..] {
        rig.tap.inject(Match::writes().name(*name), Fault::Status(403));
    }
    let _operator = rig.start();
    until(&rig.sites, "a", |it| it.finalizers().is_empty()).await;
    assert_eq!(rig.finalizers("b").await?, [FINALIZER]);
    rig.tap.heal();
    for name in names {
        until(&rig.sites, name, |it| it.finalizers().is_empty()).await;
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
