//! The BOSHDeployment operator: from a manifest and its ops files to StatefulSets and CronJobs.
//!
//! ```no_run
//! use trimtab_bosh::operator::Bosh;
//! use trimtab_controller::Operator;
//!
//! # async fn run() -> trimtab_controller::Result<()> {
//! Operator::new("platform").with(Bosh::new()).run(std::future::pending()).await
//! # }
//! ```
//!
//! # Guarantees
//!
//! A variable is generated only when its Secret is missing, and is never deleted. One that the
//! operator made and nobody has edited is overwritten when its CA changes, or with `update_mode:
//! converge` its options. Input that cannot be used changes nothing that a Pod reads.

mod builtin;
mod context;
mod credentials;
mod data;
mod deployment;
mod disks;
mod group;
mod image;
mod inputs;
mod manifest;
mod metadata;
pub mod owner;
mod pod;
mod pod_status;
mod ports;
mod releases;
mod resolver;
mod rollout;
mod scale_down;
mod state;
mod templates;
mod url;
mod variables;
mod workload;

use std::{fmt, sync::Arc};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        batch::v1::CronJob,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use trimtab_controller::{Component, Result};
use trimtab_reconciler::{Reconciler, step};
use trimtab_runtime::Kind;

use self::{
    context::PassData, credentials::Credentials, inputs::Inputs, metadata::Metadata,
    resolver::AnyResolver, rollout::Rollout, url::Urls,
};
pub use self::{
    deployment::{
        BOSHDeployment, BOSHDeploymentSpec, BOSHDeploymentStatus, JobRuntime, JobSpecSource,
        Reference, State,
    },
    resolver::{Request, Resolver},
};

/// The reconciler of [`BOSHDeployment`]s, for [`Operator::with`](trimtab_controller::Operator::with).
#[derive(Default)]
#[must_use = "pass it to `Operator::with`"]
pub struct Bosh {
    resolver: Option<Box<dyn AnyResolver>>,
    metadata: Metadata,
    urls: Urls,
}

impl Bosh {
    /// With manifests and ops files from ConfigMaps and Secrets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fetches manifests and ops files with this resolver.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Some(Box::new(resolver)), ..self }
    }

    /// Allows references of the type `url` to these hosts, each as `HOST` or `HOST:PORT`. Whoever
    /// may create a deployment can then have the operator read from them.
    pub fn allow_url_hosts(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.urls.hosts.extend(hosts.into_iter().map(Into::into));
        self
    }

    /// Chooses the owner references of each object that is made, given its deployment and name.
    ///
    /// A reference to the deployment is used as it is written. Without one, the deployment is added
    /// as the controller. Credentials outlive the deployment, so they get only the other references.
    pub fn owner_references(
        self,
        choose: impl Fn(&BOSHDeployment, &str) -> Result<Vec<OwnerReference>> + Send + Sync + 'static,
    ) -> Self {
        Self { metadata: Metadata(Some(Arc::new(choose))), ..self }
    }
}

impl From<Bosh> for Component {
    fn from(Bosh { resolver, metadata, urls }: Bosh) -> Self {
        let mut bosh = Reconciler::<BOSHDeployment, PassData>::new();
        bosh.field_manager(owner::MANAGER);
        bosh.reads::<ConfigMap>().reads::<Secret>().rule("", "configmaps", &["patch"]);

        let credentials = |renews| Credentials { metadata: metadata.clone(), renews };
        let missing = bosh.add(step("variables", credentials(false)).keep().create_once());
        let outdated = step("certificates", credentials(true)).keep().update_if_unchanged();
        let outdated = bosh.add(outdated.after(missing));
        let full =
            bosh.add(step("manifest", manifest::FullManifest(metadata.clone())).after(outdated));

        let is_builtin = BOSHDeployment::has_builtin_runtime;
        let files = bosh.add(step("runtime", builtin::Files(metadata.clone())).when(is_builtin));
        let readers = step("releases", releases::Readers(metadata.clone())).when(is_builtin);
        let readers = bosh.add(pod_status::run_once(readers).after(files).after(full));
        let specs = step("specs", releases::Specs { metadata: metadata.clone(), readers });
        let specs = bosh.add(specs.when(is_builtin).after(readers));
        let data = step("data", data::GroupData(metadata.clone())).replace();
        let data = bosh.add(data.after(full).after(specs));
        let checks = step("templates", templates::Checks { metadata: metadata.clone(), data });
        let checks = bosh.add(pod_status::run_once(checks).when(is_builtin).after(data));

        // With Secrets among its kinds, old data is pruned only once no workload needs it.
        let kinds = [
            Kind::of::<Service>(),
            Kind::of::<StatefulSet>(),
            Kind::of::<CronJob>(),
            Kind::of::<Secret>(),
        ];
        let workloads = step("workloads", Rollout { metadata, data }).kinds(kinds).grow_claims();
        let workloads = bosh.add(workloads.after(data).after(checks));
        bosh.hooks(Inputs { resolver, urls, data, specs, workloads });
        bosh.into()
    }
}

impl fmt::Debug for Bosh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bosh").finish_non_exhaustive()
    }
}
