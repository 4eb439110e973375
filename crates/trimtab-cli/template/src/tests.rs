//! These start a control plane of their own, on which Pods become ready though no container runs.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use trimtab::{controller::Install, core::yaml};
use trimtab_testkit::{self as testkit, until};

use crate::resource::Site;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

async fn cluster() -> Result<testkit::Cluster> {
    let cluster = testkit::Cluster::shared().await?;
    cluster.install(&crate::operator().manifests(&Install::new("default"))?).await?;
    Ok(cluster)
}

/// Tests share the cluster, so each operator keeps to its client's namespace.
async fn run_operator(client: Client) {
    let operator = crate::operator().namespaces([client.default_namespace()]);
    let operator = operator.leader_election(false).client(client);
    operator.run(std::future::pending()).await.expect("the operator failed");
}

/// Creates the sample, and waits until it is ready.
async fn create_sample(client: Client) -> Result {
    let sample = yaml::parse("sample.yaml", include_bytes!("../sample.yaml"))?.remove(0);
    let parents = Api::default_namespaced(client);
    parents.create(&Default::default(), &serde_json::from_value(sample.value)?).await?;
    until(&parents, "home", is_ready).await;
    Ok(())
}

fn is_ready(parent: &Site) -> bool {
    parent.status.as_ref().is_some_and(|status| status.is_ready(parent.metadata.generation))
}

#[tokio::test]
async fn a_deleted_page_comes_back() -> Result {
    let cluster = cluster().await?;
    let client = cluster.tap().client_in(&cluster.namespace().await?);
    tokio::spawn(run_operator(client.clone()));
    create_sample(client.clone()).await?;

    let pages = Api::<ConfigMap>::default_namespaced(client);
    pages.delete("home", &Default::default()).await?;
    let page = until(&pages, "home", |_| true).await;
    assert_eq!(page.data.unwrap_or_default()["index.html"], "Hello");
    Ok(())
}

// ANCHOR: sweep
/// Crashes the operator just before and just after each write. Every run must end in one state.
#[tokio::test]
async fn it_recovers_from_a_crash_at_each_write() -> Result {
    let cluster = cluster().await?;
    let scenario = |run: testkit::Run| create_sample(run.client());
    testkit::Sweep::new(&cluster, run_operator).run(scenario).await?;
    Ok(())
}
// ANCHOR_END: sweep

// ANCHOR: upgrade
/// The first run records what this build makes in `upgrade.jsonl`. Commit that file: later builds
/// then start on those objects, and must restart and delete none.
#[tokio::test]
async fn an_upgrade_restarts_and_destroys_nothing() -> Result {
    let cluster = cluster().await?;
    testkit::Upgrade::new(&cluster, "upgrade.jsonl", run_operator).run(create_sample).await?;
    Ok(())
}
// ANCHOR_END: upgrade
