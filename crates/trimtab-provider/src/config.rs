use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_controller::Status;

/// Where one tenant's outside system is, and how to log in to it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "trimtab.dev", version = "v1alpha1", kind = "ProviderConfig", status = "Status")]
#[kube(doc = "A tenant. The objects that are labelled with its name get their own controllers.")]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#
)]
#[non_exhaustive]
pub struct ProviderConfigSpec {
    /// The address of the outside system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The Secret to log in with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    /// Further settings, which the operator defines.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// Names a Secret.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Credentials {
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_stored_never_changes() {
        let crd = ProviderConfig::crd();
        assert_eq!(crd.metadata.name.as_deref(), Some("providerconfigs.trimtab.dev"));
        assert_eq!((&*crd.spec.scope, &*crd.spec.versions[0].name), ("Cluster", "v1alpha1"));
        assert_eq!(crate::TENANT_LABEL, "trimtab.dev/tenant");
        let credentials = json!({"namespace": "a", "name": "b"});
        let spec = json!({"endpoint": "e", "credentials": credentials, "parameters": {"k": "v"}});
        assert_eq!(json!(ProviderConfigSpec::deserialize(&spec).unwrap()), spec);
    }
}
