//! Completes the deletion of a Pod, which the API server leaves to the kubelet.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};

/// Removes a Pod that has ended, if it is being deleted.
pub(super) async fn finish(pods: &Api<Pod>, pod: &Pod) -> kube::Result<()> {
    let metadata = &pod.metadata;
    // The server marks a Pod and removes it in two writes, even with no grace period. A request that
    // is cut off between them leaves it behind, so only a finalizer is a reason to do nothing.
    let is_held = metadata.deletion_grace_period_seconds == Some(0) && !pod.finalizers().is_empty();
    if metadata.deletion_timestamp.is_some() && !is_held {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        match pods.delete(&pod.name_any(), &at_once).await {
            // It is gone, or its successor has its name.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            result => drop(result?),
        }
    }
    Ok(())
}
