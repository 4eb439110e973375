use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_testkit::Cluster;

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "testkit.trimtab.dev", version = "v1", kind = "Widget", namespaced)]
pub(crate) struct WidgetSpec {
    pub(crate) size: u32,
}

/// A new namespace on the shared cluster.
pub(crate) struct Sandbox {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
}

impl Sandbox {
    pub(crate) async fn new() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        Ok(Self { namespace: cluster.namespace().await?, cluster })
    }

    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.cluster.client(), &self.namespace)
    }
}

/// Creates the object `name` with the given fields.
pub(crate) async fn create<K>(api: &Api<K>, name: &str, mut fields: Value) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    fields["apiVersion"] = json!(K::api_version(&()));
    fields["kind"] = json!(K::kind(&()));
    fields["metadata"]["name"] = json!(name);
    let object = serde_json::from_value(fields).map_err(kube::Error::SerdeError)?;
    api.create(&Default::default(), &object).await
}

pub(crate) fn code<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
