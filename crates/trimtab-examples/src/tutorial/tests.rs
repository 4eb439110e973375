// ANCHOR: drift
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, CustomResourceExt};
use trimtab_testkit::{Cluster, Sweep, until};

use crate::site::{Site, SiteSpec};

/// Tests share a cluster, so each operator keeps to its client's namespace.
async fn run_operator(client: Client) {
    let operator = crate::operator().namespaces([client.default_namespace()]);
    let operator = operator.leader_election(false).client(client);
    operator.run(std::future::pending()).await.expect("the operator failed");
}

async fn create_site(client: Client) -> kube::Result<Site> {
    let sites = Api::default_namespaced(client);
    let site = Site::new("home", SiteSpec { html: "Hello".into() });
    sites.create(&Default::default(), &site).await?;
    Ok(until(&sites, "home", is_ready).await)
}

fn is_ready(site: &Site) -> bool {
    site.status.as_ref().is_some_and(|status| status.is_ready(site.metadata.generation))
}

#[tokio::test]
async fn a_deleted_page_comes_back() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    cluster.install_crd(Site::crd()).await?;
    let client = cluster.tap().client_in(&cluster.namespace().await?);
    tokio::spawn(run_operator(client.clone()));
    create_site(client.clone()).await?;

    let pages = Api::<ConfigMap>::default_namespaced(client);
    pages.delete("home", &Default::default()).await?;
    let page = until(&pages, "home", |_| true).await;
    assert_eq!(page.data.unwrap_or_default()["index.html"], "Hello");
    Ok(())
}
// ANCHOR_END: drift

// ANCHOR: sweep
#[tokio::test]
async fn it_recovers_from_a_crash_at_each_write() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    cluster.install_crd(Site::crd()).await?;
    let scenario = |run: trimtab_testkit::Run| async move {
        create_site(run.client()).await?;
        Ok(())
    };
    Sweep::new(&cluster, run_operator).run(scenario).await?;
    Ok(())
}
// ANCHOR_END: sweep
