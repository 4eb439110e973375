//! What the tests and the demo of `tenants` do as users.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, CustomResourceExt};
use serde_json::json;
use trimtab::provider::{ProviderConfig, TENANT_LABEL};
use trimtab_examples::tenants::Site;
use trimtab_testkit::{Cluster, until};

use super::{caddy::CaddyServer, objects::Objects};

pub const TOKEN: &str = "plum-4471";

pub struct World {
    pub cluster: Cluster,
    pub objects: Objects,
    pub configs: Api<ProviderConfig>,
}

impl World {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.install_crd(ProviderConfig::crd()).await?;
        cluster.install_crd(Site::crd()).await?;
        cluster.refresh_garbage_collector().await?;
        let objects = Objects::new(&cluster).await?;
        objects.apply::<Secret>("login", json!({"stringData": {"token": TOKEN}})).await?;
        Ok(Self { configs: Api::all(cluster.client()), cluster, objects })
    }

    /// A tenant whose Caddy has its admin API at `url`, and listens where `caddy` is meant to.
    pub async fn tenant(&self, name: &str, url: &str, caddy: &CaddyServer) -> Result<()> {
        let spec = json!({
            "endpoint": url,
            "credentials": {"namespace": self.objects.namespace, "name": "login"},
            "parameters": {"listen": caddy.http, "listenTls": caddy.https},
        });
        let config = ProviderConfig::new(name, serde_json::from_value(spec)?);
        self.configs.create(&Default::default(), &config).await?;
        Ok(())
    }

    /// A Site that sends `NAME.test` to the Service `NAME`.
    pub async fn site(&self, name: &str, tenant: &str) -> Result<()> {
        let spec = json!({"host": format!("{name}.test"), "service": name});
        let site = json!({"metadata": {"labels": {TENANT_LABEL: tenant}}, "spec": spec});
        self.objects.apply::<Site>(name, site).await.map(drop)
    }

    /// Waits until the tenant's `Ready` condition has this reason, and returns its message.
    pub async fn until_reason(&self, tenant: &str, reason: &str) -> String {
        let message = |config: &ProviderConfig| {
            let ready = config.status.as_ref()?.condition("Ready")?;
            (ready.reason == reason).then(|| ready.message.clone())
        };
        message(&until(&self.configs, tenant, |it| message(it).is_some()).await).unwrap_or_default()
    }
}
