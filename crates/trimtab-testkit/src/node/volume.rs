//! Makes a volume for each claim, which the real controller then binds.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::controller::Action,
};
use serde_json::json;

/// No such driver exists, so nothing on this machine is ever mounted or removed.
const DRIVER: &str = "testkit.trimtab.dev";

pub(super) async fn provision(
    claim: Arc<PersistentVolumeClaim>,
    volumes: Arc<Api<PersistentVolume>>,
) -> kube::Result<Action> {
    if let Some(spec) = &claim.spec
        && spec.volume_name.is_none()
        && claim.metadata.deletion_timestamp.is_none()
    {
        let name = format!("pvc-{}", claim.uid().unwrap_or_default());
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": {
                "accessModes": spec.access_modes,
                "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
                "storageClassName": spec.storage_class_name,
                "volumeMode": spec.volume_mode,
                "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": claim.namespace(),
                    "name": claim.name_any(),
                    "uid": claim.uid(),
                },
            },
        });
        let params = PatchParams::apply("trimtab-testkit").force();
        volumes.patch(&name, &params, &Patch::Apply(volume)).await?;
    }
    Ok(Action::await_change())
}

pub(super) async fn reclaim(
    volume: Arc<PersistentVolume>,
    volumes: Arc<Api<PersistentVolume>>,
) -> kube::Result<Action> {
    let driver = volume.spec.as_ref().and_then(|spec| Some(spec.csi.as_ref()?.driver.as_str()));
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    if driver == Some(DRIVER) && phase == Some("Released") {
        volumes.delete(&volume.name_any(), &Default::default()).await?;
    }
    Ok(Action::await_change())
}
