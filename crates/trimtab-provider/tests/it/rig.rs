use std::fmt::Debug;

use anyhow::{Result, ensure};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::Expression,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab_controller::Operator;
use trimtab_provider::{Provider, ProviderConfig, TENANT_LABEL};
use trimtab_testkit::{Cluster, Tap, eventually, until, until_gone};

use crate::workshop::{Kiln, Shelf, Workshop, shelves};

pub(crate) const FINALIZER: &str = "test.trimtab.dev/tenant";

pub(crate) type Running = AbortOnDropHandle<trimtab_controller::Result<()>>;

/// Tests keep apart by namespace, which also labels their objects and begins their tenants' names.
pub(crate) struct Rig {
    pub(crate) workshop: Workshop,
    pub(crate) tap: Tap,
    pub(crate) configs: Api<ProviderConfig>,
    pub(crate) namespace: String,
    pub(crate) shutdown: CancellationToken,
    pub(crate) client: Client,
}

impl Rig {
    pub(crate) async fn new() -> Result<Self> {
        static CRDS: OnceCell<()> = OnceCell::const_new();
        let cluster = Cluster::shared().await?;
        let install = async || {
            for crd in [ProviderConfig::crd(), Kiln::crd(), Shelf::crd()] {
                cluster.install_crd(crd).await?;
            }
            cluster.refresh_garbage_collector().await
        };
        CRDS.get_or_try_init(install).await?;
        let (workshop, shutdown, client) =
            (Workshop::default(), CancellationToken::new(), cluster.client());
        let (configs, namespace) = (Api::all(client.clone()), cluster.namespace().await?);
        Ok(Self { workshop, tap: cluster.tap(), configs, namespace, shutdown, client })
    }

    pub(crate) fn provider(&self) -> Provider<Workshop> {
        let provider = Provider::new(self.workshop.clone()).reads::<Secret>();
        provider.runs(self.workshop.kilns("")).runs(shelves(""))
    }

    pub(crate) fn operator(&self) -> Operator {
        let selector = Expression::Equal("test".into(), self.namespace.clone()).into();
        let operator = Operator::new("test").client(self.tap.client()).leader_election(false);
        operator.namespaces([&self.namespace]).selector(selector)
    }

    pub(crate) fn spawn(&self, operator: Operator) -> Running {
        AbortOnDropHandle::new(tokio::spawn(operator.run(self.shutdown.clone().cancelled_owned())))
    }

    pub(crate) fn start(&self) -> Running {
        self.spawn(self.operator().with(self.provider()))
    }

    pub(crate) fn id(&self, tenant: &str) -> String {
        format!("{}.{tenant}", self.namespace)
    }

    pub(crate) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) async fn configure(&self, tenant: &str, spec: Value) -> Result<ProviderConfig> {
        let labels = json!({"test": self.namespace});
        apply(
            &self.configs,
            &self.id(tenant),
            json!({"metadata": {"labels": labels}, "spec": spec}),
        )
        .await
    }

    /// Creates a tenant, and waits until it is ready.
    pub(crate) async fn open(&self, tenant: &str) -> Result<ProviderConfig> {
        self.configure(tenant, json!({})).await?;
        Ok(self.until_status(tenant, "Reconciled").await)
    }

    pub(crate) async fn delete(&self, tenant: &str) -> Result<()> {
        self.configs.delete(&self.id(tenant), &Default::default()).await?;
        Ok(())
    }

    pub(crate) async fn until_gone(&self, tenant: &str) {
        until_gone(&self.configs, &self.id(tenant)).await;
    }

    pub(crate) async fn finalizers(&self, tenant: &str) -> Result<Vec<String>> {
        Ok(self.configs.get(&self.id(tenant)).await?.finalizers().to_vec())
    }

    /// Creates an object for a tenant, or moves it there.
    pub(crate) async fn assign<K>(&self, name: &str, tenant: &str) -> Result<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let labels = json!({"test": self.namespace, TENANT_LABEL: self.id(tenant)});
        apply(&self.api(), name, json!({"metadata": {"labels": labels}, "spec": {}})).await
    }

    /// Waits until the reason or the message of `Ready`, for this generation, has `text`.
    pub(crate) async fn until_status(&self, tenant: &str, text: &str) -> ProviderConfig {
        until(&self.configs, &self.id(tenant), |config| {
            let ready = config.status.as_ref().and_then(|status| status.condition("Ready"));
            let ready = ready.filter(|it| it.observed_generation == config.metadata.generation);
            ready.is_some_and(|it| it.reason == text || it.message.contains(text))
        })
        .await
    }

    /// The lines of the diary that have `text`.
    pub(crate) fn lines(&self, text: &str) -> Vec<String> {
        self.workshop.0.lock().lines.iter().filter(|line| line.contains(text)).cloned().collect()
    }

    pub(crate) async fn until_lines(&self, text: &str, count: usize) {
        eventually(&format!("{count} of {text:?}"), || async {
            ensure!(self.lines(text).len() >= count, "{:?}", self.lines(""));
            Ok(())
        })
        .await;
    }

    /// What a tenant's sets have done, as one line.
    pub(crate) fn story(&self, tenant: &str) -> String {
        self.lines(tenant).join(",").replace(&format!("{tenant} "), "")
    }
}

pub(crate) async fn apply<K>(api: &Api<K>, name: &str, mut object: Value) -> Result<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
    object["metadata"]["name"] = name.into();
    Ok(api.patch(name, &PatchParams::apply("user").force(), &Patch::Apply(object)).await?)
}
