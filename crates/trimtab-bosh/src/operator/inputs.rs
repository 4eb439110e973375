//! Reads the user's files before the steps run, and lets go of them before a deletion.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde::Serialize;
use trimtab_controller::{Error, Result, Typed};
use trimtab_core::{Object, internal::text::is_domain};
use trimtab_reconciler::{Handle, Hooks};

use super::{
    BOSHDeployment, Context, State, Work,
    image::ImageTemplate,
    invalid, owner,
    resolver::{AnyResolver, Request},
    state, variables,
};
use crate::{JobSpecs, Ops, Template, names};

/// Pulls nothing from a public registry, where anyone may own a release's name.
const IMAGES: &str = "localhost/bosh/{release}:{version}";

/// What the spec refers to.
pub(super) struct Sources {
    /// With the ops files applied.
    pub(super) template: Template,
    /// The name of each variable's Secret.
    pub(super) secrets: BTreeMap<String, String>,
    pub(super) specs: JobSpecs,
    pub(super) images: ImageTemplate,
}

pub(super) struct Inputs {
    pub(super) resolver: Option<Box<dyn AnyResolver>>,
    /// The step that makes the groups' Secrets.
    pub(super) data: Handle<Secret>,
}

impl Inputs {
    /// The file's name in messages, and its content.
    async fn fetch(&self, request: Request<'_>, field: &str) -> Result<(String, Vec<u8>)> {
        let bytes = match &self.resolver {
            Some(resolver) => resolver.fetch(&request).await,
            None => request.read_object().await,
        };
        // Another type's `ref` may be a URL with a token in it.
        let source = match request.reference.kind() {
            Some(kind) => format!("{kind} {}", request.reference.ref_),
            None => field.to_owned(),
        };
        Ok((source, bytes.map_err(|error| error.context(field))?))
    }

    async fn sources(&self, cx: &Context) -> Result<Sources> {
        let spec = &cx.parent().spec;
        let request = Request { cx, reference: &spec.manifest, key: "manifest" };
        let (source, bytes) = self.fetch(request, "spec.manifest").await?;
        let mut template = Template::parse(&source, &bytes).map_err(invalid)?;
        for (index, reference) in spec.ops.iter().enumerate() {
            let request = Request { cx, reference, key: "ops" };
            let (source, bytes) = self.fetch(request, &format!("spec.ops[{index}]")).await?;
            let ops = Ops::parse(&source, &bytes).map_err(invalid)?;
            template = template.apply(&ops).map_err(invalid)?;
        }

        let mut specs = JobSpecs::new();
        for (index, source) in spec.job_specs.iter().enumerate() {
            let map = require(cx, &source.config_map).await;
            let map = map.map_err(|error| error.context(format!("spec.jobSpecs[{index}]")))?;
            for (key, bytes) in entries(map) {
                let place = format!("ConfigMap {}, key {key}", source.config_map);
                specs.add(&source.release, &place, &bytes).map_err(invalid)?;
            }
        }
        let images = spec.image_template.as_deref().unwrap_or(IMAGES).parse().map_err(invalid)?;
        let secrets = names::variables(&cx.parent().name_any(), &template).map_err(invalid)?;
        Ok(Sources { template, secrets, specs, images })
    }
}

impl Hooks<BOSHDeployment, Work> for Inputs {
    async fn read(&self, cx: &Context) -> Result<()> {
        state::begin(cx)?;
        let sources = Arc::new(self.sources(cx).await?);
        state::reach(cx, State::OpsApplied)?;
        let variables = variables::watched(cx, &sources).await?;
        let stored_data = cx.children(self.data).await?;
        cx.data(|work| {
            *work = Work { sources: Some(sources), variables, stored_data, ..Work::default() }
        });
        Ok(())
    }

    async fn on_success(&self, cx: &Context) -> Result<()> {
        state::reach(cx, State::Deployed)
    }

    async fn delete(&self, cx: &Context) -> Result<()> {
        let captives = owner::captives(cx.client(), cx.parent()).await?;
        owner::release(cx.client(), cx.parent(), &captives).await
    }
}

/// Reads and watches an input. One that the deployment owns is released now, because under
/// foreground deletion the garbage collector would be faster than the delete hook.
pub(super) async fn read<K: Typed + Serialize>(cx: &Context, name: &str) -> Result<Option<K>> {
    let Some(input) = cx.get_opt::<K>(name).await? else { return Ok(None) };
    if !cx.is_preview() && !input.owner_references().is_empty() {
        let object = Object::from_typed(&input)?;
        if owner::is_captive(cx.parent(), &object)? {
            owner::release(cx.client(), cx.parent(), &[object.key().clone()]).await?;
        }
    }
    Ok(Some(input))
}

pub(super) async fn require<K: Typed + Serialize>(cx: &Context, name: &str) -> Result<K> {
    let kind = K::kind(&());
    if !is_domain(name) {
        return Err(invalid(format!(
            "it is no name of a {kind}; name one in the deployment's namespace, in a-z, 0-9, '-' and '.'"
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
