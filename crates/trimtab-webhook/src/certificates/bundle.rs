//! Keeps the `caBundle` in the webhook configurations and the CRDs.

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use trimtab_controller::Result;
use trimtab_core::{Object, internal::workloads::items};
use trimtab_runtime::{
    Kubernetes,
    internal::{entries, patch, set_entries},
};

use crate::endpoint::Endpoint;

/// Each `clientConfig` of the object, with its JSON pointer.
fn client_configs(object: &Object) -> Vec<(String, &Value)> {
    let webhooks =
        (0..items(&object.value()["webhooks"]).len()).map(|at| format!("/webhooks/{at}"));
    let pointers =
        webhooks.chain(["/spec/conversion/webhook".into()]).map(|it| it + "/clientConfig");
    pointers.filter_map(|at| object.value().pointer(&at).map(|config| (at, config))).collect()
}

fn is_crd(object: &Object) -> bool {
    object.key().kind == "CustomResourceDefinition"
}

/// Whether the object should lead to these webhooks, and does not.
pub(super) fn leads_elsewhere(object: &Object, endpoint: &Endpoint<'_>) -> bool {
    let configs = client_configs(object);
    (is_crd(object) || !configs.is_empty())
        && !configs.iter().any(|(_, it)| endpoint.is_target_of(it))
}

/// Sets the bundle wherever `live` leads to these webhooks. Returns whether it had to.
pub(super) async fn inject(
    cluster: &Kubernetes,
    endpoint: &Endpoint<'_>,
    manager: &str,
    mut live: Object,
    bundle: &[u8],
) -> Result<bool> {
    let bundle = json!(ByteString(bundle.to_vec()));
    let mut configs = client_configs(&live);
    configs.retain(|(_, config)| endpoint.is_target_of(config) && config["caBundle"] != bundle);
    let add = |(at, _): &(String, _)| json!({"op": "add", "path": format!("{at}/caBundle"), "value": bundle});
    let operations: Vec<_> = configs.iter().map(add).collect();
    let is_changed = !operations.is_empty();
    if is_changed {
        live = patch(cluster, &live, manager, operations, false).await?;
    }
    // While a manager holds the bundle, the server refuses the apply that takes the conversion out
    // of the CRD, which is the last step in dropping a version.
    let others =
        Vec::from_iter(entries(&live).iter().filter(|it| it["manager"] != manager).cloned());
    if is_crd(&live) && others.len() < entries(&live).len() {
        patch(cluster, &live, manager, vec![set_entries(&others)], false).await?;
    }
    Ok(is_changed)
}
