//! The version that is stored, and its child.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

/// Sends the visitors of some hosts elsewhere.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "Redirect",
    namespaced,
    status = "trimtab::Status"
)]
pub struct RedirectSpec {
    #[schemars(length(min = 1))]
    pub hosts: Vec<String>,
    pub to: Target,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Target {
    pub url: String,
    #[serde(default)]
    pub permanent: bool,
}

/// The rule, for a proxy that reads ConfigMaps.
pub fn config_map(redirect: &Redirect) -> trimtab::Result<ConfigMap> {
    let RedirectSpec { hosts, to } = &redirect.spec;
    let rule =
        json!({"hosts": hosts, "location": to.url, "status": if to.permanent { 308 } else { 307 }});
    Ok(from_value(
        json!({"metadata": {"name": redirect.name_any()}, "data": {"rule.json": rule.to_string()}}),
    )?)
}
