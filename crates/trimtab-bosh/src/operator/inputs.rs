//! Reads the user's files before the steps run, and releases them before a deletion.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, api::DynamicObject};
use trimtab_controller::Result;
use trimtab_reconciler::{Handle, Hooks};

use super::{
    BOSHDeployment, State,
    context::{Context, PassData, Sources, entries, require, watched_variables},
    owner, releases,
    resolver::{AnyResolver, Request},
    state, templates,
    url::Urls,
};
use crate::{JobSpecs, Ops, Template, error::invalid, names};

/// Pulls nothing from a public registry, where anyone may own a release's name.
const IMAGES: &str = "localhost/bosh/{release}:{version}";

pub(super) struct Inputs {
    pub(super) resolver: Option<Box<dyn AnyResolver>>,
    pub(super) urls: Urls,
    /// The step that makes the groups' Secrets.
    pub(super) data: Handle<Secret>,
    /// The step that stores the images' job specs.
    pub(super) specs: Handle<ConfigMap>,
    pub(super) workloads: Handle<DynamicObject>,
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
        let request = Request { cx, reference: &spec.manifest, key: "manifest", urls: &self.urls };
        let (source, bytes) = self.fetch(request, "spec.manifest").await?;
        let mut template = Template::parse(&source, &bytes).map_err(invalid)?;
        for (index, reference) in spec.ops.iter().enumerate() {
            let request = Request { cx, reference, key: "ops", urls: &self.urls };
            let (source, bytes) = self.fetch(request, &format!("spec.ops[{index}]")).await?;
            let ops = Ops::parse(&source, &bytes).map_err(invalid)?;
            template = template.apply(&ops).map_err(invalid)?;
        }

        let mut specs = JobSpecs::new();
        for (index, source) in
            spec.job_specs.iter().enumerate().filter(|_| !cx.parent().has_builtin_runtime())
        {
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

impl Hooks<BOSHDeployment, PassData> for Inputs {
    async fn read(&self, cx: &Context) -> Result<()> {
        state::begin(cx)?;
        let sources = Arc::new(self.sources(cx).await?);
        state::reach(cx, State::OpsApplied)?;
        let variables = watched_variables(cx, &sources).await?;
        let stored_data = cx.children(self.data).await?;
        cx.data(|pass| {
            *pass =
                PassData { sources: Some(sources), variables, stored_data, ..PassData::default() }
        });
        if cx.parent().has_builtin_runtime() {
            let image_specs = releases::stored(cx.children(self.specs).await?);
            let checked = templates::marks(&cx.children(self.workloads).await?);
            cx.data(|pass| (pass.image_specs, pass.checked) = (image_specs, checked));
        }
        Ok(())
    }

    async fn on_success(&self, cx: &Context) -> Result<()> {
        // The next pass prunes them, and no event is left to start it.
        if cx.data(|pass| pass.has_task_pods) {
            cx.requeue_after(Duration::from_secs(1));
        }
        state::reach(cx, State::Deployed)
    }

    async fn delete(&self, cx: &Context) -> Result<()> {
        owner::release_stray_references(cx.client(), cx.parent()).await
    }
}
