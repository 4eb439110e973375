//! The custom resource that tenants reconcile, and the provider that starts their controllers.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use trimtab::{
    Error, Result,
    prelude::*,
    provider::{ControllerSet, Provider, ProviderConfig, Starter, Tenant},
};

use super::log_lines::{LogPasses, TENANT_BUILT, TENANT_DROPPED};

/// A parent that belongs to a tenant.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "soak.trimtab.dev", version = "v1", kind = "Kiosk", namespaced)]
#[kube(status = "trimtab::Status")]
pub(crate) struct KioskSpec {
    /// Goes into every ConfigMap.
    pub(crate) note: String,
    /// Another namespace to keep a ConfigMap in, which takes a finalizer.
    pub(crate) branch: Option<String>,
}

/// Each ConfigMap names the tenant whose controller wrote it.
pub(crate) fn pages(kiosk: &Kiosk, tenant: &str) -> Result<Vec<ConfigMap>> {
    let page = |namespace: Option<&String>| {
        let metadata = json!({"name": kiosk.name_any(), "namespace": namespace});
        let data = json!({"note": kiosk.spec.note, "tenant": tenant});
        Ok(from_value(json!({"metadata": metadata, "data": data}))?)
    };
    [None].into_iter().chain(kiosk.spec.branch.iter().map(Some)).map(page).collect()
}

pub(crate) fn provider() -> Provider<impl Starter> {
    Provider::new(Kiosks).reads::<Secret>().runs(reconciler(|kiosk| pages(kiosk, "")))
}

fn reconciler(
    pages: impl Fn(&Kiosk) -> Result<Vec<ConfigMap>> + Send + Sync + 'static,
) -> Reconciler<Kiosk> {
    let mut kiosks = Reconciler::new();
    kiosks.add(step("pages", pages));
    kiosks.hooks(LogPasses);
    kiosks
}

struct Kiosks;

impl Starter for Kiosks {
    type Config = ProviderConfig;

    async fn start(&self, config: &ProviderConfig, tenant: &Tenant) -> Result<ControllerSet> {
        let login = config.spec.credentials.as_ref();
        let login = login.ok_or_else(|| Error::permanent("set spec.credentials"))?;
        // Rotating the login then restarts the tenant.
        tenant.get_in::<Secret>(&login.namespace, &login.name).await?;
        let state = TenantState::new(tenant.name());
        Ok(tenant.controllers().with(reconciler(move |kiosk| state.pages(kiosk))))
    }
}

/// Lives as long as anything refers to a tenant's reconciler. Its log lines show a leak exactly.
struct TenantState(String);

impl TenantState {
    fn new(tenant: &str) -> Self {
        tracing::info!(tenant, "{TENANT_BUILT}");
        Self(tenant.to_owned())
    }

    fn pages(&self, kiosk: &Kiosk) -> Result<Vec<ConfigMap>> {
        pages(kiosk, &self.0)
    }
}

impl Drop for TenantState {
    fn drop(&mut self) {
        tracing::info!(tenant = self.0, "{TENANT_DROPPED}");
    }
}
