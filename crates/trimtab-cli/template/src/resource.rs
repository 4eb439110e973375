//! The custom resource. Its doc comments become the descriptions in its CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// ANCHOR: resource
/// One web page, and the server for it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1")]
#[kube(kind = "Site", namespaced, status = "trimtab::Status")]
pub(crate) struct SiteSpec {
    /// The content of `index.html`.
    pub(crate) html: String,
}
// ANCHOR_END: resource
