use kube::api::{DeleteParams, EvictParams, Preconditions};
use serde::de::IgnoredAny;
use trimtab_core::Object;

use crate::{Error, Kind, Kubernetes, Result, refusal::Purpose};

/// Evicts the Pod with this uid, and with `if_unchanged` only in this version. A disruption budget
/// that forbids it answers with a 429.
///
/// # Errors
///
/// If the server refuses. A Pod that has changed or gone is [`Error::Stale`].
pub async fn evict(cluster: &Kubernetes, pod: &Object, if_unchanged: bool) -> Result<()> {
    let (served, key) = (cluster.require(&Kind::from(pod)).await?, pod.key());
    let preconditions = Preconditions {
        uid: pod.uid().map(str::to_owned),
        resource_version: pod.resource_version().filter(|_| if_unchanged).map(str::to_owned),
    };
    let delete_options = Some(DeleteParams::default().preconditions(preconditions));
    let params = EvictParams { delete_options, ..EvictParams::default() };
    let request = served.request(key.namespace.as_deref()).evict(&key.name, &params);
    let purpose = Purpose::Object("evict", key);
    match cluster.send::<IgnoredAny>(purpose, request).await {
        Err(error) if error.is_missing(key) => Err(Error::Stale(purpose.describe())),
        result => result.map(drop),
    }
}
