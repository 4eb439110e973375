//! The ConfigMaps and Secrets around a deployment, and its owner references on them.
//!
//! The operator owns none of the user's files. An earlier one may have, and the garbage collector
//! would then delete them with the deployment.
//!
//! ```no_run
//! use trimtab_bosh::operator::{BOSHDeployment, owner};
//!
//! # async fn run(client: kube::Client, cf: BOSHDeployment) -> trimtab_controller::Result<()> {
//! let mut files = owner::used(&client, &cf).await?;
//! let owned = owner::owned(&client, &cf).await?;
//! files.retain(|file| owned.contains(file));
//! owner::release(&client, &cf, &files).await
//! # }
//! ```

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;
use trimtab_controller::{Error, Result};
use trimtab_core::{Claim, Object, ObjectKey, Owner, internal::ownership::is_kept};
use trimtab_runtime::Kind;

use super::BOSHDeployment;

/// Fixed, so that the credentials stay ours whichever `Operator` hosts the reconciler.
pub(super) const MANAGER: &str = "trimtab-bosh";
const PAGE: u32 = 500;

/// The ConfigMaps and Secrets that exist, and that the spec names or that are named as the
/// deployment's variables.
///
/// # Errors
///
/// If they cannot be listed.
pub async fn used(client: &Client, deployment: &BOSHDeployment) -> Result<Vec<ObjectKey>> {
    let (spec, variable) = (&deployment.spec, format!("{}.var-", deployment.name_any()));
    let files = [&spec.manifest].into_iter().chain(&spec.ops);
    let files = files.filter_map(|file| Some((file.kind()?, &file.ref_)));
    let specs = spec.job_specs.iter().map(|source| ("ConfigMap", &source.config_map));
    let named: Vec<_> = files.chain(specs).collect();
    select(client, deployment, |object| {
        let ObjectKey { kind, name, .. } = object.key();
        Ok(named.contains(&(kind, name)) || kind == "Secret" && name.starts_with(&variable))
    })
    .await
}

/// The ConfigMaps and Secrets that carry the deployment's owner reference, those that the operator
/// made among them.
///
/// # Errors
///
/// If they cannot be listed, or `deployment` was not read from the cluster.
pub async fn owned(client: &Client, deployment: &BOSHDeployment) -> Result<Vec<ObjectKey>> {
    let uid = uid(deployment)?;
    select(client, deployment, |object| Ok(object.is_owned_by(uid))).await
}

/// Removes the deployment's owner reference, and no other, from these ConfigMaps and Secrets. One
/// that is gone or has no such reference is no error.
///
/// # Errors
///
/// At the first that is of another kind or cannot be patched; those before it are released.
pub async fn release(
    client: &Client,
    deployment: &BOSHDeployment,
    objects: &[ObjectKey],
) -> Result<()> {
    let reference = json!({"$patch": "delete", "uid": uid(deployment)?});
    let patch = Patch::Strategic(json!({"metadata": {"ownerReferences": [reference]}}));
    let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
    for key in objects {
        let kind = kinds().into_iter().find(|kind| kind.includes(key));
        let Some(kind) = kind.filter(|_| key.namespace == deployment.namespace()) else {
            return Err(Error::permanent(format!(
                "cannot release {key}; name ConfigMaps and Secrets in the deployment's namespace"
            )));
        };
        match api(client, deployment, &kind).patch_metadata(&key.name, &params, &patch).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => return Err(Error::from(error).context(format!("cannot release {key}"))),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Releases every ConfigMap and Secret that [has a stray reference](has_stray_reference).
pub(super) async fn release_stray_references(
    client: &Client,
    deployment: &BOSHDeployment,
) -> Result<()> {
    let strays =
        select(client, deployment, |object| has_stray_reference(deployment, object)).await?;
    release(client, deployment, &strays).await
}

/// Whether `object` would go with the deployment, although it is a credential or the user's.
pub(super) fn has_stray_reference(deployment: &BOSHDeployment, object: &Object) -> Result<bool> {
    if !object.is_owned_by(uid(deployment)?) {
        return Ok(false);
    }
    let owner = of(deployment)?;
    Ok(is_kept(&owner, object) || owner.claim(object) != Claim::Ours)
}

pub(super) fn of(deployment: &BOSHDeployment) -> Result<Owner> {
    Ok(Owner::parent(MANAGER, &Object::from_typed(deployment)?))
}

fn uid(deployment: &BOSHDeployment) -> Result<&str> {
    let unstored = || Error::permanent("the deployment has no uid; read it from the cluster");
    deployment.metadata.uid.as_deref().ok_or_else(unstored)
}

fn kinds() -> [Kind; 2] {
    [Kind::of::<ConfigMap>(), Kind::of::<Secret>()]
}

fn api(client: &Client, deployment: &BOSHDeployment, kind: &Kind) -> Api<DynamicObject> {
    let namespace = deployment.metadata.namespace.as_deref().unwrap_or(client.default_namespace());
    Api::namespaced_with(client.clone(), namespace, kind.resource())
}

/// Reads metadata only, a page at a time.
async fn select(
    client: &Client,
    deployment: &BOSHDeployment,
    is_wanted: impl Fn(&Object) -> Result<bool>,
) -> Result<Vec<ObjectKey>> {
    let mut keys = Vec::new();
    for kind in kinds() {
        let (api, mut params) = (api(client, deployment, &kind), ListParams::default().limit(PAGE));
        loop {
            let page = api.list_metadata(&params).await?;
            for item in page.items {
                let name = &kind.resource().kind;
                let object = json!({"apiVersion": "v1", "kind": name, "metadata": item.metadata});
                let object = Object::new(object)?;
                keys.extend(is_wanted(&object)?.then(|| object.key().clone()));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(keys)
}
