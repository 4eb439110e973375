//! A driver and the Lease.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::json;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab_controller::{
    Error, Operator,
    internal::{Declaration, Env, Run},
};
use trimtab_syncer::Stage::*;
use trimtab_testkit::{Match, Verb, eventually, until, until_gone};

use crate::rig::{Rig, Running};

/// A component that fails when it is told to.
struct Failing(CancellationToken);

#[async_trait]
impl Run for Failing {
    fn declare(&self) -> trimtab_controller::Result<Declaration> {
        Ok(Declaration::default())
    }

    async fn run(&self, env: Env) -> trimtab_controller::Result<()> {
        let told = env.tasks.until_stopping(self.0.cancelled()).await;
        told.map_or(Ok(()), |()| Err(Error::retry("a planted failure")))
    }
}

fn start(rig: &Rig, operator: Operator, shutdown: &CancellationToken) -> Running {
    let operator = operator.leader_election(true).lease_namespace(&rig.namespace);
    let operator = operator.drain_timeout(Duration::from_secs(600)).with(rig.driver());
    AbortOnDropHandle::new(tokio::spawn(operator.run(shutdown.clone().cancelled_owned())))
}

async fn holder(rig: &Rig) -> Result<String> {
    let leases = Api::<Lease>::namespaced(rig.sites.clone().into_client(), &rig.namespace);
    let lease = leases.list(&Default::default()).await?.items.pop();
    Ok(lease.and_then(|lease| lease.spec?.holder_identity).unwrap_or_default())
}

#[tokio::test]
async fn the_lease_is_held_until_a_collection_that_blocks_has_ended() -> Result<()> {
    for cause in ["a shutdown", "a failure"] {
        let rig = Rig::new().await?;
        rig.cloud.0.lock().blocking = true;
        let collection = rig.stall(GcLoadBalancers);
        let _unblock = collection.clone().drop_guard();
        let (shutdown, failure) = (CancellationToken::new(), CancellationToken::new());
        let operator = rig.operator().lease_duration(Duration::from_secs(8));
        let operator = start(&rig, operator.with(Failing(failure.clone())), &shutdown);
        rig.until_calls(GcLoadBalancers, 1).await;

        if cause == "a shutdown" { shutdown } else { failure }.cancel();
        rig.tap.clear();
        eventually("three more renewals", || async {
            (rig.tap.count(Verb::Update) >= 3).then_some(()).ok_or(cause)
        })
        .await;
        assert_ne!(holder(&rig).await?, "", "{cause}");

        collection.cancel();
        assert_eq!(operator.await?.is_ok(), cause == "a shutdown");
        assert_eq!((holder(&rig).await?, rig.calls(GcBackends)), (String::new(), 1), "{cause}");
    }
    Ok(())
}

#[tokio::test]
async fn a_standby_keeps_nothing_about_the_objects_that_came_and_went() -> Result<()> {
    let (leader, shutdown) = (Rig::new().await?, CancellationToken::new());
    let first = start(&leader, leader.operator(), &shutdown);
    leader.until_calls(GcBackends, 1).await;
    let standby = leader.replica().await?;
    let _second = start(&standby, standby.operator(), &CancellationToken::new());
    eventually("its watch", || async {
        standby.tap.open_watches().into_iter().find(|it| it.resource == "configmaps").ok_or("none")
    })
    .await;
    for name in ["shop", "blog"] {
        leader.create(name, "web").await?;
        until(&leader.sites, name, |site| site.metadata.finalizers.is_some()).await;
        leader.delete(name).await?;
        until_gone(&leader.sites, name).await;
    }
    // This one is found again, though its event was not kept.
    leader.create("wiki", "web").await?;
    leader.until_cloud(1, "web").await;
    shutdown.cancel();
    first.await?.map_err(anyhow::Error::msg)?;
    leader.patch("wiki", json!({"metadata": {"labels": {"site": null}}})).await?;

    until(&leader.sites, "wiki", |site| site.metadata.finalizers.is_none()).await;
    let requests = standby.tap.requests();
    assert!(!requests.iter().any(|it| it.uri.contains("shop") || it.uri.contains("blog")));
    Ok(())
}

#[tokio::test]
async fn a_new_leader_with_a_stale_list_collects_only_what_is_gone_and_syncs_nothing_old()
-> Result<()> {
    // Without a selector, nothing but the cache says which objects there are.
    let operator =
        |rig: &Rig| Operator::new("test").client(rig.tap.client()).namespaces([&rig.namespace]);
    let (leader, shutdown) = (Rig::new().await?, CancellationToken::new());
    let first = start(&leader, operator(&leader), &shutdown);
    leader.create("shop", "old").await?;
    leader.until_cloud(1, "old").await;
    let standby = leader.replica().await?;
    standby.tap.pause_watches(Match::any().resource("configmaps"));
    let stop = CancellationToken::new();
    let second = start(&standby, operator(&standby), &stop);
    eventually("its watch", || async {
        standby.tap.open_watches().into_iter().find(|it| it.resource == "configmaps").ok_or("none")
    })
    .await;
    leader.delete("shop").await?;
    leader.create("blog", "new").await?;
    until_gone(&leader.sites, "shop").await;
    leader.until_cloud(1, "new").await;
    shutdown.cancel();
    first.await?.map_err(anyhow::Error::msg)?;

    eventually("a collection and a sync", || async {
        let calls = standby.tap.outside_calls();
        let has = |name| calls.iter().any(|it| it.name.as_deref() == Some(name));
        (has("gc") && has("sync")).then_some(()).ok_or(format!("{calls:?}"))
    })
    .await;
    stop.cancel();
    second.await?.map_err(anyhow::Error::msg)?;
    assert_eq!(leader.cloud(), (1, "new".into()));
    Ok(())
}

#[test]
fn syncs_that_wait_for_a_collection_cannot_take_the_thread_that_it_needs() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().max_blocking_threads(4).build()?.block_on(async {
        let rig = &Rig::new().await?;
        let _operator = rig.run(rig.driver().gc_delay(Duration::ZERO, Duration::ZERO));
        let create = |n| async move { rig.create(&format!("site-{n}"), "web").await };
        stream::iter(0..100).map(create).buffer_unordered(16).try_collect::<()>().await?;
        rig.until_cloud(100, "web").await;
        rig.sites.delete_collection(&Default::default(), &Default::default()).await?;
        rig.until_cloud(0, "").await;
        Ok(())
    })
}
