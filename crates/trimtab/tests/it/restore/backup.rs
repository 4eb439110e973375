//! A backup tool that works as Velero does.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use trimtab::Kind;
use trimtab_testkit::{eventually, until_gone};

use crate::world::{World, typed};

/// What a restore does about `managedFields`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fields {
    /// It puts those of the backup back.
    Restored,
    /// It leaves them as its create made them, so the tool manages every field.
    Dropped,
    Cleared,
}

pub(super) const ALL: [Fields; 3] = [Fields::Restored, Fields::Dropped, Fields::Cleared];

pub(super) struct Backup(pub(super) Vec<(Api<DynamicObject>, DynamicObject)>);

impl Backup {
    /// The objects of these kinds in the namespace, and the cluster-scoped ones named after it.
    pub(super) async fn take(world: &World, kinds: &[Kind]) -> Self {
        let (mut objects, client) = (Vec::new(), world.cluster.client());
        for kind in kinds {
            let all = Api::<DynamicObject>::all_with(client.clone(), kind.resource());
            for mut object in all.list(&Default::default()).await.unwrap() {
                let api = match object.namespace() {
                    Some(home) if home == world.namespace => {
                        Api::namespaced_with(client.clone(), &home, kind.resource())
                    }
                    None if object.name_any() == world.namespace => all.clone(),
                    _ => continue,
                };
                let resource = kind.resource();
                let types = json!({"apiVersion": resource.api_version, "kind": resource.kind});
                object.types = Some(typed(types));
                if object.name_any() != "kube-root-ca.crt" {
                    objects.push((api, object));
                }
            }
        }
        Self(objects)
    }

    /// Destroys the objects, with no regard for finalizers, and waits for their Pods to go.
    pub(super) async fn destroy(self, world: &World) -> Self {
        for (api, object) in &self.0 {
            let (name, release) = (object.name_any(), json!({"metadata": {"finalizers": null}}));
            // The garbage collector may have been faster.
            api.patch(&name, &Default::default(), &Patch::Merge(release)).await.ok();
            api.delete(&name, &kube::api::DeleteParams::background()).await.ok();
            until_gone(api, &name).await;
        }
        eventually("the Pods to go", || async {
            let pods = world.api::<Pod>().list(&Default::default()).await.unwrap().items;
            if pods.is_empty() { Ok(()) } else { Err(pods.len()) }
        })
        .await;
        self
    }

    /// Creates the objects in order, with new uids, no status and no owner references.
    pub(super) async fn restore(&self, fields: Fields) {
        let manager = Some("backup".to_owned());
        let create = PostParams { field_manager: manager.clone(), dry_run: false };
        let patch = PatchParams { field_manager: manager, ..PatchParams::default() };
        for (api, object) in &self.0 {
            api.create(&create, &typed(portable(object))).await.unwrap();
            let entries = match fields {
                Fields::Restored => json!(object.managed_fields()),
                Fields::Dropped => continue,
                Fields::Cleared => json!([{}]),
            };
            let entries = Patch::Merge(json!({"metadata": {"managedFields": entries}}));
            api.patch(&object.name_any(), &patch, &entries).await.unwrap();
        }
    }
}

fn portable(object: &DynamicObject) -> Value {
    let mut copy = json!(object);
    let kept = ["name", "labels", "annotations", "finalizers"];
    copy["metadata"] = kept.map(|it| (it, copy["metadata"][it].take())).into_iter().collect();
    copy.as_object_mut().unwrap().remove("status");
    if copy["kind"] == "Job" {
        // They hold the Job's uid, and the server makes them anew.
        copy["spec"].as_object_mut().unwrap().remove("selector");
        copy["spec"]["template"]["metadata"] = json!({});
    }
    copy
}
