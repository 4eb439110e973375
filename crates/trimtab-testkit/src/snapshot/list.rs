//! Which objects belong in a snapshot.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, TypeMeta},
};
use serde_json::Value;

use super::{
    Kinds,
    scrub::{group, items, text},
};
use crate::{Result, error::Action};

pub(crate) async fn list_with_status(
    client: &Client,
    namespace: &str,
    kinds: &Kinds,
) -> Result<Vec<Value>> {
    let lists = kinds.listed.iter().map(|kind| list(client, namespace, kind));
    stream::iter(lists.collect::<Vec<_>>()).buffered(4).try_concat().await
}

/// Without the status of built-in kinds.
pub(super) async fn all(client: &Client, namespace: &str, kinds: &Kinds) -> Result<Vec<Value>> {
    let mut objects = list_with_status(client, namespace, kinds).await?;
    for object in objects.iter_mut().filter(|object| !kinds.is_custom(object)) {
        object.as_object_mut().map(|fields| fields.remove("status"));
    }
    Ok(objects)
}

async fn list(client: &Client, namespace: &str, kind: &ApiResource) -> Result<Vec<Value>> {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, kind);
    let objects = match api.list(&ListParams::default()).await {
        // Another test has removed the CRD since discovery.
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        answer => answer.action(format_args!("list {} in {namespace}", kind.plural))?,
    };
    let types = TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() };
    let to_value = |mut object: DynamicObject| {
        object.types = Some(types.clone());
        serde_json::to_value(object).map_err(kube::Error::SerdeError)
    };
    let values: kube::Result<_> = objects.into_iter().map(to_value).collect();
    values.action(format_args!("read {} in {namespace}", kind.plural))
}

/// Leaves out what comes and goes at the pace of the built-in controllers.
pub(crate) fn lasting(mut objects: Vec<Value>, kinds: &Kinds) -> impl Iterator<Item = Value> {
    loop {
        let uids: HashSet<_> = objects.iter().map(|o| o["metadata"]["uid"].clone()).collect();
        // An owner of a kind that was not listed may well exist.
        let gone = |owner: &Value| {
            !uids.contains(&owner["uid"])
                && kinds.listed.iter().any(|k| k.group == group(owner) && k.kind == owner["kind"])
        };
        let before = objects.len();
        objects.retain(|object| {
            let owners = items(&object["metadata"]["ownerReferences"]);
            let finalizers = items(&object["metadata"]["finalizers"]);
            owners.is_empty() || !owners.iter().all(gone) || !finalizers.is_empty()
        });
        if objects.len() == before {
            return objects.into_iter().filter(|object| !made_by_kubernetes(object));
        }
    }
}

fn made_by_kubernetes(object: &Value) -> bool {
    match (group(object), text(&object["kind"])) {
        ("", "ServiceAccount") if writers(object).is_empty() => {
            object["metadata"]["name"] == "default"
        }
        // A StatefulSet's claims hold data, so it matters whether they are there.
        ("", "PersistentVolumeClaim") => false,
        _ => is_written_by_kubernetes(object),
    }
}

pub(crate) fn is_written_by_kubernetes(object: &Value) -> bool {
    let writers = writers(object);
    !writers.is_empty() && writers.iter().all(|manager| *manager == "kube-controller-manager")
}

fn writers(object: &Value) -> Vec<&str> {
    let entries = items(&object["metadata"]["managedFields"]).iter();
    entries.filter(|it| it["subresource"].is_null()).map(|it| text(&it["manager"])).collect()
}
