//! Makes a volume for each claim, which the real controller then binds, and expands it.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::controller::Action,
};
use serde_json::json;

use super::{handle::Node, rules::Outcome};

/// No such driver exists, so nothing on this machine is ever mounted or removed.
const DRIVER: &str = "testkit.trimtab.dev";

pub(super) async fn reconcile(
    claim: Arc<PersistentVolumeClaim>,
    cx: Arc<(Client, Node)>,
) -> kube::Result<Action> {
    let (client, node) = &*cx;
    provision(&claim, client).await?;
    expand(&claim, client, node.rules.outcome(&*claim)).await?;
    Ok(Action::await_change())
}

fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.uid().unwrap_or_default())
}

async fn provision(claim: &PersistentVolumeClaim, client: &Client) -> kube::Result<()> {
    if let Some(spec) = &claim.spec
        && spec.volume_name.is_none()
        && claim.metadata.deletion_timestamp.is_none()
    {
        let name = volume_name(claim);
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
        let volumes = Api::<PersistentVolume>::all(client.clone());
        volumes.patch(&name, &params, &Patch::Apply(volume)).await?;
    }
    Ok(())
}

/// The controller manager leaves a CSI volume to its driver's resizer. Admission has already
/// checked that the StorageClass allows expansion.
async fn expand(
    claim: &PersistentVolumeClaim,
    client: &Client,
    outcome: Outcome,
) -> kube::Result<()> {
    let (Some(spec), Some(status)) = (&claim.spec, &claim.status) else { return Ok(()) };
    let requested = spec.resources.as_ref().and_then(|it| it.requests.as_ref()?.get("storage"));
    let capacity = status.capacity.as_ref().and_then(|capacity| capacity.get("storage"));
    let volume = volume_name(claim);
    // Such a volume starts at the requested size, and the server refuses a request below the
    // capacity. So any difference is growth.
    if spec.volume_name.as_ref() != Some(&volume) || capacity.is_none() || requested == capacity {
        return Ok(());
    }

    let resizing = status.conditions.iter().flatten().any(|it| it.type_ == "Resizing");
    let size = json!({"storage": requested});
    let status = if !resizing {
        let now = Time(Timestamp::now());
        json!({
            "conditions": [{"type": "Resizing", "status": "True", "lastTransitionTime": now}],
            "allocatedResources": size,
            "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
        })
    } else if outcome == Outcome::Hold {
        return Ok(());
    } else {
        let volumes = Api::<PersistentVolume>::all(client.clone());
        let grown = Patch::Merge(json!({"spec": {"capacity": size}}));
        volumes.patch(&volume, &Default::default(), &grown).await?;
        json!({
            "capacity": size,
            "conditions": null,
            "allocatedResources": size,
            "allocatedResourceStatuses": null,
        })
    };
    let patch =
        json!({"metadata": {"resourceVersion": claim.resource_version()}, "status": status});
    Api::<PersistentVolumeClaim>::namespaced(
        client.clone(),
        &claim.namespace().unwrap_or_default(),
    )
    .patch_status(&claim.name_any(), &Default::default(), &Patch::Merge(patch))
    .await?;
    Ok(())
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
