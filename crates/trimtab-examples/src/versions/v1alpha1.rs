//! The first version, which had one host, and its conversions.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::v1;

/// Sends the visitors of a host elsewhere.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1alpha1",
    kind = "Redirect",
    namespaced,
    status = "trimtab::Status",
    deprecated = "use example.trimtab.dev/v1"
)]
pub struct RedirectSpec {
    pub host: String,
    pub target: String,
    #[serde(default)]
    pub permanent: bool,
}

// ANCHOR: convert
/// Holds what this version cannot say, so that a client which reads and writes it loses nothing.
const MORE_HOSTS: &str = "example.trimtab.dev/more-hosts";

pub fn to_stored(mut old: Redirect) -> v1::Redirect {
    let more = old.annotations_mut().remove(MORE_HOSTS).unwrap_or_default();
    let RedirectSpec { host, target, permanent } = old.spec;
    let hosts = [vec![host], serde_json::from_str(&more).unwrap_or_default()].concat();
    let spec = v1::RedirectSpec { hosts, to: v1::Target { url: target, permanent } };
    v1::Redirect { metadata: old.metadata, spec, status: old.status }
}

pub fn from_stored(new: v1::Redirect) -> Redirect {
    let v1::RedirectSpec { hosts, to } = new.spec;
    let host = hosts.first().cloned().unwrap_or_default();
    let spec = RedirectSpec { host, target: to.url, permanent: to.permanent };
    let mut old = Redirect { metadata: new.metadata, spec, status: new.status };
    old.annotations_mut().remove(MORE_HOSTS);
    if let [_, more @ ..] = &hosts[..]
        && !more.is_empty()
    {
        old.annotations_mut().insert(MORE_HOSTS.into(), serde_json::json!(more).to_string());
    }
    old
}
// ANCHOR_END: convert
