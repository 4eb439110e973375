//! The custom resource, and the builders of its children.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use trimtab::Result;

/// Begins every secret value, so that one shows wherever it turns up, even if it was never stored.
/// Its length is a multiple of three, so it begins the value's base64 too.
pub(crate) const SECRET_MARK: &str = "tell-nobody-";

/// A parent with children of every lifetime.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "soak.trimtab.dev", version = "v1", kind = "Shop", namespaced)]
#[kube(status = "trimtab::Status")]
#[serde(rename_all = "camelCase")]
pub(crate) struct ShopSpec {
    /// Goes into every ConfigMap.
    pub(crate) note: String,
    /// A ConfigMap for each, beside the one that every shop has.
    pub(crate) pages: BTreeSet<String>,
    /// A Secret that several shops read, and copy.
    pub(crate) login: String,
    /// The key of that copy.
    pub(crate) token_key: String,
    /// Whether it has a Deployment and a Service.
    pub(crate) open: bool,
    /// Another namespace to keep a ConfigMap in, which takes a finalizer.
    pub(crate) branch: Option<String>,
}

pub(crate) fn secret_value() -> String {
    format!("{SECRET_MARK}{:016x}", fastrand::u64(..))
}

pub(crate) fn password(shop: &Shop) -> Result<Secret> {
    generated(shop, "password")
}

/// The one child that outlives its parent.
pub(crate) fn key(shop: &Shop) -> Result<Secret> {
    generated(shop, "key")
}

pub(crate) fn token(shop: &Shop, login: &Secret) -> Result<Secret> {
    let data = json!({&shop.spec.token_key: json!(login.data)["token"]});
    Ok(from_value(json!({"metadata": {"name": name(shop, "token")}, "data": data}))?)
}

pub(crate) fn pages(shop: &Shop) -> Result<Vec<ConfigMap>> {
    let pages = shop.spec.pages.iter().map(String::as_str).chain(["home"]);
    pages.map(|it| page(shop, it)).collect()
}

pub(crate) fn branch(shop: &Shop) -> Result<Option<ConfigMap>> {
    let mut map = page(shop, "branch")?;
    map.metadata.namespace.clone_from(&shop.spec.branch);
    Ok(shop.spec.branch.is_some().then_some(map))
}

pub(crate) fn workload(shop: &Shop, login: &Secret) -> Result<Deployment> {
    let labels = json!({"shop": shop.name_any()});
    let pod = json!({"containers": [{"name": "till", "image": "example.invalid/till:1"}]});
    let mut template = from_value(json!({"metadata": {"labels": labels}, "spec": pod}))?;
    trimtab::roll_on_secret(&mut template, login)?;
    let spec = json!({
        "replicas": 1, "revisionHistoryLimit": 1,
        "selector": {"matchLabels": labels}, "template": template,
    });
    Ok(from_value(json!({"metadata": {"name": name(shop, "till")}, "spec": spec}))?)
}

pub(crate) fn service(shop: &Shop) -> Result<Service> {
    let spec = json!({"selector": {"shop": shop.name_any()}, "ports": [{"port": 80}]});
    Ok(from_value(json!({"metadata": {"name": name(shop, "door")}, "spec": spec}))?)
}

fn generated(shop: &Shop, suffix: &str) -> Result<Secret> {
    let data = json!({"generated": secret_value()});
    Ok(from_value(json!({"metadata": {"name": name(shop, suffix)}, "stringData": data}))?)
}

fn page(shop: &Shop, suffix: &str) -> Result<ConfigMap> {
    let data = json!({"note": shop.spec.note});
    Ok(from_value(json!({"metadata": {"name": name(shop, suffix)}, "data": data}))?)
}

fn name(shop: &Shop, suffix: &str) -> String {
    format!("{}-{suffix}", shop.name_any())
}
