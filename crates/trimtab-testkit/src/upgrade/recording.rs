//! The file of an upgrade test: one object to a line, each after its owners. It is a stored format.

use std::{collections::HashSet, fs, io, path::Path};

use serde_json::Value;

use crate::{
    Cluster, Error, Result,
    cluster::etcd::store_in_etcd,
    error::Action,
    snapshot::{Kinds, is_written_by_kubernetes, items, lasting},
};

/// `None` if there is no such file. Otherwise there is at least one object.
pub(super) fn read(file: &Path) -> Result<Option<Vec<Value>>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.action(format_args!("read {}", file.display()))?,
    };
    let objects = serde_json::Deserializer::from_slice(&bytes).into_iter();
    let is_placed = |it: &Value| it["metadata"]["namespace"].is_string();
    let problem = match objects.collect::<Result<Vec<Value>, _>>() {
        Ok(objects) if !objects.is_empty() && objects.iter().all(is_placed) => {
            return Ok(Some(objects));
        }
        Ok(_) => "it does not hold the objects of a namespace".to_owned(),
        Err(error) => error.to_string(),
    };
    let problem = format!("{problem}; restore the file as it was recorded, or delete it");
    Err(Error::Upgrade { file: file.into(), problem })
}

/// Leaves out what the built-in controllers make and report, since they will do so again.
pub(super) fn write(file: &Path, objects: Vec<Value>, kinds: &Kinds) -> Result<()> {
    let mut rest =
        Vec::from_iter(lasting(objects, kinds).filter(|it| !is_written_by_kubernetes(it)));
    if rest.is_empty() {
        let problem =
            "the scenario has left nothing to record; create parents with its client".into();
        return Err(Error::Upgrade { file: file.into(), problem });
    }
    let mut text = String::new();
    while !rest.is_empty() {
        let uids: HashSet<_> = rest.iter().map(|it| it["metadata"]["uid"].clone()).collect();
        let is_free = |it: &Value| {
            items(&it["metadata"]["ownerReferences"])
                .iter()
                .all(|owner| !uids.contains(&owner["uid"]))
        };
        let mut object = rest.remove(rest.iter().position(is_free).unwrap_or(0));
        let is_custom = kinds.is_custom(&object);
        let mut remove = |parent: &str, field: &str| {
            object.pointer_mut(parent).and_then(Value::as_object_mut).map(|it| it.remove(field));
        };
        remove("/metadata", "resourceVersion");
        if !is_custom {
            remove("", "status");
            // A claim is bound to a new volume.
            remove("/spec", "volumeName");
            remove("/metadata/annotations", "pv.kubernetes.io/bind-completed");
        }
        text += &format!("{object}\n");
    }
    fs::write(file, text).action(format_args!("write {}", file.display()))
}

pub(super) async fn restore(cluster: &Cluster, namespace: &str, objects: &[Value]) -> Result<()> {
    cluster.create_namespace(namespace).await?;
    for object in objects {
        store_in_etcd(cluster, object).await?;
    }
    Ok(())
}
