//! Whether the server would accept an object as the replacement of one with the same name.

use k8s_openapi::api::core::v1::Service;
use kube::{api::PostParams, core::Selector};
use serde_json::Value;
use trimtab_core::{
    Desired, Object,
    internal::applying::{addresses, beside, fits_quota},
};

use crate::{Error, Kind, Kubernetes, Result, Served, refusal::Purpose};

/// Fails if the server is known to refuse `successor` even once `predecessor` is gone.
///
/// The create can still fail: the deletion itself may take away a permission, for example.
pub(crate) async fn check_successor(
    cluster: &Kubernetes,
    served: &Served,
    successor: &Desired,
    predecessor: &Object,
) -> Result<()> {
    let (key, object) = (successor.key(), successor.object());
    let purpose = Purpose::Object("replace", key);
    // A dry-run does not find a cluster IP to be in use.
    let own = addresses(predecessor);
    if addresses(object).iter().any(|address| !own.contains(address))
        && let Some(message) = address_in_use(cluster, object).await
    {
        return Err(Error::Invalid { request: purpose.describe(), message, fields: Vec::new() });
    }

    let params = PostParams { dry_run: true, field_manager: Some(successor.manager().to_owned()) };
    let body = beside(object, predecessor).to_string().into_bytes();
    let request = served.request(key.namespace.as_deref()).create(&params, body);
    // The name is found to be taken only after validation and admission have passed.
    match cluster.send::<Value>(purpose, request).await {
        Ok(_) | Err(Error::Stale(_)) => Ok(()),
        Err(Error::Refused { message, .. }) if fits_quota(&message, object, predecessor) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Names the other Service that has an address or a port which `service` asks for, as far as
/// the caller may list Services.
pub(crate) async fn address_in_use(cluster: &Kubernetes, service: &Object) -> Option<String> {
    let (kind, all) = (Kind::of::<Service>(), Selector::default());
    let wanted = Some(addresses(service)).filter(|wanted| !wanted.is_empty())?;
    let others = match cluster.list_packed(&kind, None, &all).await {
        Ok(others) => others,
        Err(_) => {
            cluster.list_packed(&kind, service.key().namespace.as_deref(), &all).await.ok()?
        }
    };
    others.iter().filter(|other| other.key() != *service.key()).find_map(|other| {
        let address = addresses(&other.object()).into_iter().find(|it| wanted.contains(it))?;
        let address = address.as_str().map_or(format!("node port {address}"), str::to_owned);
        Some(format!("{} has {address}; delete that Service first, or choose another", other.key()))
    })
}
