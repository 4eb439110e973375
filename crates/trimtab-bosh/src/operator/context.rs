//! What the steps of a pass share, and how they read their inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use serde::Serialize;
use trimtab_controller::{Error, Result, Typed};
use trimtab_core::{Object, names::is_domain};

use super::{
    BOSHDeployment,
    group::{self, Group},
    image::ImageTemplate,
    owner,
    variables::Variables,
};
use crate::{Interpolated, JobSpecs, Manifest, Template, error::invalid};

const CONCURRENCY: usize = 16;

pub(super) type Context = trimtab_reconciler::Context<BOSHDeployment, PassData>;

/// What the steps of one pass share. No `Debug`: it holds every credential.
#[derive(Default)]
pub(super) struct PassData {
    pub(super) sources: Option<Arc<Sources>>,
    pub(super) variables: Variables,
    pub(super) interpolated: Option<Interpolated>,
    /// `interpolated`, once a step has needed it typed.
    pub(super) manifest: Option<Arc<Manifest>>,
    /// The groups' Secrets, as the pass found them.
    pub(super) stored_data: Vec<Secret>,
    /// The job specs of each image that has been read, as JSON.
    pub(super) image_specs: BTreeMap<String, String>,
    /// The marks of the workloads whose templates have been checked.
    pub(super) checked: BTreeSet<String>,
    pub(super) groups: Arc<[Group]>,
    /// Whether a Pod that reads specs or checks templates is still desired.
    pub(super) has_task_pods: bool,
    /// Whether the full manifest differs from the one that was stored.
    pub(super) is_edited: bool,
}

/// What the spec refers to.
pub(super) struct Sources {
    /// With the ops files applied.
    pub(super) template: Template,
    /// The name of each variable's Secret.
    pub(super) secrets: BTreeMap<String, String>,
    pub(super) specs: JobSpecs,
    pub(super) images: ImageTemplate,
}

/// What an earlier step of this pass left in [`PassData`].
pub(super) fn earlier_result<T>(
    cx: &Context,
    take: impl FnOnce(&mut PassData) -> Option<T>,
) -> Result<T> {
    cx.data(take).ok_or_else(|| Error::retry("an earlier step left no result"))
}

/// The full manifest, typed.
pub(super) fn manifest(cx: &Context) -> Result<Arc<Manifest>> {
    if let Some(full) = cx.data(|pass| pass.interpolated.take()) {
        let manifest = Arc::new(Manifest::new(&full).map_err(invalid)?);
        cx.data(|pass| pass.manifest = Some(manifest));
    }
    earlier_result(cx, |pass| pass.manifest.clone())
}

/// The groups of the full manifest, before their data is stored.
pub(super) fn manifest_groups(cx: &Context) -> Result<Vec<Group>> {
    let sources = earlier_result(cx, |pass| pass.sources.clone())?;
    group::groups(cx.parent(), &*manifest(cx)?, &sources.images).map_err(invalid)
}

/// Reads and watches an input. An input that the deployment owns is released now, because under
/// foreground deletion the garbage collector would be faster than the delete hook.
async fn read<K: Typed + Serialize>(cx: &Context, name: &str) -> Result<Option<K>> {
    let Some(input) = cx.get_opt::<K>(name).await? else { return Ok(None) };
    if !cx.is_preview() && !input.owner_references().is_empty() {
        let object = Object::from_typed(&input)?;
        if owner::has_stray_reference(cx.parent(), &object)? {
            owner::release(cx.client(), cx.parent(), &[object.key().clone()]).await?;
        }
    }
    Ok(Some(input))
}

pub(super) async fn require<K: Typed + Serialize>(cx: &Context, name: &str) -> Result<K> {
    let kind = K::kind(&());
    if !is_domain(name) {
        return Err(invalid(format!(
            "invalid {kind} name; name a {kind} in the deployment's namespace, in a-z, 0-9, '-' and '.'"
        )));
    }
    read(cx, name).await?.ok_or_else(|| {
        Error::wait(format!("{kind} {name} does not exist; create it")).with_reason("InputMissing")
    })
}

pub(super) fn entries(map: ConfigMap) -> BTreeMap<String, Vec<u8>> {
    let text = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
    text.chain(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
}

/// The variables that have a Secret, each watched from now on.
pub(super) async fn watched_variables(cx: &Context, sources: &Sources) -> Result<Variables> {
    let reads = sources.secrets.iter().map(|(name, secret)| (name, read(cx, secret)));
    read_variables(cx, sources, reads.collect()).await
}

/// The variables, straight from the server: a watch may lag, which must never cost a credential.
pub(super) async fn current_variables(cx: &Context, sources: &Sources) -> Result<Variables> {
    let namespace = cx.parent().namespace().unwrap_or_default();
    let api = &Api::<Secret>::namespaced(cx.client().clone(), &namespace);
    let secrets = sources.secrets.iter();
    let reads = secrets.map(|(name, secret)| (name, async move { Ok(api.get_opt(secret).await?) }));
    read_variables(cx, sources, reads.collect()).await
}

async fn read_variables(
    cx: &Context,
    sources: &Sources,
    reads: Vec<(&String, impl Future<Output = Result<Option<Secret>>>)>,
) -> Result<Variables> {
    let (names, reads): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
    let secrets: Vec<_> = stream::iter(reads).buffered(CONCURRENCY).try_collect().await?;
    let mut variables = Variables::default();
    let found = names.into_iter().zip(secrets).filter_map(|(name, secret)| Some((name, secret?)));
    variables.add_stored(cx.parent(), &sources.template, found)?;
    Ok(variables)
}
