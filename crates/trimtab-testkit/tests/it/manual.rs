//! The code that the manual shows.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, api::ObjectMeta, runtime::wait::await_condition};
use trimtab_testkit::{Cluster, Fault, Match, Sweep, Verb, eventually, until};

/// Waits for the Secret `order`, and makes the ConfigMap `settings` unless it exists.
async fn operator(client: Client) {
    let orders = Api::<Secret>::default_namespaced(client.clone());
    await_condition(orders, "order", |it: Option<&Secret>| it.is_some()).await.expect("a watch");
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let settings = ConfigMap { metadata: named("settings"), ..Default::default() };
    eventually("the settings", || async {
        match maps.get_opt("settings").await? {
            Some(found) => Ok(found),
            None => maps.create(&Default::default(), &settings).await,
        }
    })
    .await;
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}

fn order() -> Secret {
    Secret { metadata: named("order"), ..Default::default() }
}

// ANCHOR: first
#[tokio::test]
async fn an_order_takes_one_write() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    let namespace = cluster.namespace().await?;
    let tap = cluster.tap();
    tokio::spawn(operator(tap.client_in(&namespace))); // async fn(kube::Client)

    Api::namespaced(cluster.client(), &namespace).create(&Default::default(), &order()).await?;
    until(&Api::<ConfigMap>::namespaced(cluster.client(), &namespace), "settings", |_| true).await;
    assert_eq!(tap.writes().len(), 1);
    Ok(())
}
// ANCHOR_END: first

#[tokio::test]
async fn a_refused_write_is_sent_again() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    let (namespace, tap) = (cluster.namespace().await?, cluster.tap());
    Api::namespaced(cluster.client(), &namespace).create(&Default::default(), &order()).await?;
    // ANCHOR: faults
    tap.inject(Match::writes().nth(1), Fault::Status(409));
    let hang = tap.inject(Match::verb(Verb::Create).resource("configmaps").nth(2), Fault::Hang);
    tokio::spawn(operator(tap.client_in(&namespace)));

    hang.hit().await; // The operator is in the middle of a pass: change something under it.
    hang.remove();
    // ANCHOR_END: faults
    until(&Api::<ConfigMap>::namespaced(cluster.client(), &namespace), "settings", |_| true).await;
    assert_eq!(tap.writes().len(), 2);
    Ok(())
}

/// The ConfigMap has no owner, so this is also the test of a child that outlives its parent.
#[tokio::test]
async fn a_kept_child_need_not_exist_when_its_parent_goes_early() -> anyhow::Result<()> {
    // ANCHOR: sweep
    let report = Sweep::new(&Cluster::shared().await?, operator)
        .then_delete::<Secret>()
        .run(|run| async move {
            Api::default_namespaced(run.client()).create(&Default::default(), &order()).await?;
            until(&Api::<ConfigMap>::default_namespaced(run.client()), "settings", |_| true).await;
            Ok(())
        })
        .await?;
    // ANCHOR_END: sweep
    assert_eq!(report.to_string(), "recovered from 4 crashes (0 missed, 0 untried)");
    Ok(())
}
