//! Completes the deletion of a Pod, which the API server leaves to the kubelet.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};

/// Removes a Pod that has ended, if it is being deleted.
pub(super) async fn finish(pods: &Api<Pod>, pod: &Pod) -> kube::Result<()> {
    let metadata = &pod.metadata;
    if metadata.deletion_timestamp.is_some() && metadata.deletion_grace_period_seconds != Some(0) {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        pods.delete(&pod.name_any(), &at_once).await?;
    }
    Ok(())
}
