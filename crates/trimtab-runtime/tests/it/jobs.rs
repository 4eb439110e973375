//! Waiting for Jobs that their TTL removes.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use trimtab_core::{Object, Plan};
use trimtab_runtime::Error;
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::{fixtures::*, sets};

fn job() -> Object {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    let spec = json!({"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "template": {"spec": pod}});
    object("batch/v1 Job", "migrate", json!({"spec": spec}))
}

async fn job_is_gone(yard: &Yard) {
    eventually("the Job to go", || async {
        ensure!(yard.find(&job()).await?.is_none(), "it exists");
        Ok(())
    })
    .await;
}

/// Applies the Job in place of a ConfigMap, and lets the wait begin only when the Job is gone.
async fn apply_late(yard: &Yard) -> Result<Plan> {
    let shop = sets::set(yard, "shop").wait(true).timeout(Duration::from_secs(30));
    sets::apply(&shop, &[&config_map("old", json!({}))]).await?;
    let write = Match::verb(Verb::Apply).resource("jobs").when(|it| !it.dry_run);
    let answer = yard.tap.inject(write, Fault::HoldAnswer);
    let meanwhile = async {
        // A Job's events outlast it, and so show that it was there.
        eventually("the Job to start", || async {
            let events = ["get", "events", "-o", "name", "-n", &yard.namespace];
            let events = yard.cluster.kubectl().args(events).output()?.stdout;
            ensure!(String::from_utf8(events)?.contains("migrate"), "no event");
            Ok(())
        })
        .await;
        job_is_gone(yard).await;
        answer.remove();
    };
    let members = [&job()];
    tokio::join!(sets::apply(&shop, &members), meanwhile).0
}

async fn is_pruned(yard: &Yard) -> Result<bool> {
    Ok(yard.find(&config_map("old", json!({}))).await?.is_none())
}

#[tokio::test]
async fn a_job_that_completed_and_went_before_the_wait_is_ready() -> Result<()> {
    let yard = Yard::new().await?;
    apply_late(&yard).await?;
    assert!(is_pruned(&yard).await?);
    Ok(())
}

#[tokio::test]
async fn a_job_that_failed_and_went_before_the_wait_has_failed() -> Result<()> {
    let yard = Yard::new().await?;
    yard.cluster.node().fail(&yard.namespace, "migrate");
    let error = failure(apply_late(&yard).await);
    assert!(matches!(error, Error::Failed { .. }), "{error}");
    assert!(error.to_string().contains("backoff limit") && !is_pruned(&yard).await?, "{error}");
    Ok(())
}

#[tokio::test]
async fn a_job_whose_end_the_server_has_forgotten_is_not_ready() -> Result<()> {
    let yard = Yard::new().await?;
    yard.tap.inject(Match::verb(Verb::Watch).resource("jobs"), Fault::Status(410));
    let error = failure(apply_late(&yard).await).to_string();
    assert!(error.contains("raise its ttlSecondsAfterFinished"), "{error}");
    assert!(!is_pruned(&yard).await?);
    Ok(())
}

#[tokio::test]
async fn a_job_that_failed_and_went_in_a_gap_of_a_sets_watch_has_failed() -> Result<()> {
    let yard = Yard::new().await?;
    let shop = sets::set(&yard, "shop");
    yard.cluster.node().hold(&yard.namespace, "migrate");
    sets::apply(&shop, &[&job()]).await?;

    let jobs = || Match::any().resource("jobs");
    let pause = yard.tap.pause_watches(jobs());
    let (seen, mut is_seen) = tokio::sync::watch::channel(());
    let show = |_: &_| seen.send_replace(());
    let wait = yard.ours.until_ready(shop.watch().await?, Duration::from_secs(60), show);
    let gap = async {
        is_seen.changed().await.expect("the sender lives");
        yard.cluster.node().fail(&yard.namespace, "migrate");
        job_is_gone(&yard).await;
        assert_eq!(yard.tap.expire_watches(jobs()), 1);
        pause.remove();
    };
    let error = tokio::join!(wait, gap).0.unwrap_err().to_string();
    assert!(error.contains("migrate failed") && error.contains("backoff limit"), "{error}");
    Ok(())
}
