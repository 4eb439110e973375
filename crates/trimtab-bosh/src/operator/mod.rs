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
//! A variable is generated only when its Secret is missing, and is never deleted. The sole
//! overwrite is of a certificate that the operator made and whose CA has changed. Input that cannot
//! be used changes nothing that a Pod reads.

mod credentials;
mod data;
mod deployment;
mod image;
mod inputs;
mod manifest;
pub mod owner;
mod pod;
mod resolver;
mod rollout;
mod state;
mod variables;
mod workload;

use std::{fmt, sync::Arc};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        batch::v1::CronJob,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::ResourceExt;
use trimtab_controller::{Component, Error, Result};
use trimtab_reconciler::{Reconciler, step};
use trimtab_runtime::Kind;

use self::{credentials::Credentials, inputs::Inputs, resolver::AnyResolver, rollout::Rollout};
pub use self::{
    deployment::{
        BOSHDeployment, BOSHDeploymentSpec, BOSHDeploymentStatus, JobSpecSource, Reference,
    },
    resolver::{Request, Resolver},
    state::State,
};
use crate::names;

/// Fixed, so that the credentials stay ours whichever `Operator` hosts the reconciler.
const MANAGER: &str = "trimtab-bosh";
const DEPLOYMENT_LABEL: &str = "bosh.trimtab.dev/deployment";
const GROUP_LABEL: &str = "bosh.trimtab.dev/instance-group";

type Context = trimtab_reconciler::Context<BOSHDeployment, Work>;
type References = dyn Fn(&BOSHDeployment, &str) -> Result<Vec<OwnerReference>> + Send + Sync;

/// What the steps of one pass hand on. No `Debug`: it holds every credential.
#[derive(Default)]
struct Work {
    sources: Option<Arc<inputs::Sources>>,
    variables: variables::Variables,
    interpolated: Option<Arc<crate::Interpolated>>,
    /// The groups' Secrets, as the pass found them.
    stored_data: Vec<Secret>,
    groups: Arc<[data::Group]>,
    /// Whether the full manifest differs from the one that was stored.
    is_edited: bool,
}

/// The reconciler of [`BOSHDeployment`]s, for [`Operator::with`](trimtab_controller::Operator::with).
#[derive(Default)]
#[must_use = "pass it to `Operator::with`"]
pub struct Bosh {
    resolver: Option<Box<dyn AnyResolver>>,
    namer: Namer,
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

    /// Chooses the owner references of each object that is made, given its deployment and name.
    ///
    /// A reference to the deployment is used as it is written. Without one, the deployment is added
    /// as the controller. Credentials outlive the deployment, so they get only the other references.
    pub fn owner_references(
        self,
        choose: impl Fn(&BOSHDeployment, &str) -> Result<Vec<OwnerReference>> + Send + Sync + 'static,
    ) -> Self {
        Self { namer: Namer(Some(Arc::new(choose))), ..self }
    }
}

impl From<Bosh> for Component {
    fn from(Bosh { resolver, namer }: Bosh) -> Self {
        let mut bosh = Reconciler::<BOSHDeployment, Work>::new();
        bosh.field_manager(MANAGER);
        bosh.reads::<ConfigMap>().reads::<Secret>().rule("", "configmaps", &["patch"]);

        let missing = step("variables", Credentials::missing(&namer)).keep().create_once();
        let missing = bosh.add(missing);
        let outdated = step("certificates", Credentials::outdated(&namer)).keep();
        let outdated = bosh.add(outdated.after(missing));
        let full = bosh.add(step("manifest", manifest::Full(namer.clone())).after(outdated));
        let data = bosh.add(step("data", data::Gather(namer.clone())).replace().after(full));
        // With Secrets among its kinds, old data is pruned only once no workload needs it.
        let kinds = [
            Kind::of::<Service>(),
            Kind::of::<StatefulSet>(),
            Kind::of::<CronJob>(),
            Kind::of::<Secret>(),
        ];
        bosh.add(step("workloads", Rollout { namer, data }).kinds(kinds).after(data));
        bosh.hooks(Inputs { resolver, data });
        bosh.into()
    }
}

impl fmt::Debug for Bosh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bosh").finish_non_exhaustive()
    }
}

/// Writes the metadata of what a deployment makes.
#[derive(Clone, Default)]
struct Namer(Option<Arc<References>>);

impl Namer {
    fn metadata(&self, deployment: &BOSHDeployment, name: &str) -> Result<ObjectMeta> {
        let references = self.0.as_ref().map(|choose| choose(deployment, name)).transpose()?;
        Ok(ObjectMeta {
            name: Some(name.to_owned()),
            namespace: deployment.namespace(),
            labels: Some([(DEPLOYMENT_LABEL.into(), names::label(&deployment.name_any()))].into()),
            owner_references: references.filter(|references| !references.is_empty()),
            ..ObjectMeta::default()
        })
    }

    fn secret<'a>(
        &self,
        deployment: &BOSHDeployment,
        name: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Secret> {
        let entry = |(key, text): (&str, &str)| (key.into(), k8s_openapi::ByteString(text.into()));
        Ok(Secret {
            metadata: self.metadata(deployment, name)?,
            data: Some(entries.into_iter().map(entry).collect()),
            ..Secret::default()
        })
    }
}

/// Input that only an edit can mend.
fn invalid(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::permanent(problem).with_reason("Invalid")
}

/// What an earlier step of this pass left in [`Work`].
fn handed<T>(cx: &Context, take: impl FnOnce(&mut Work) -> Option<T>) -> Result<T> {
    cx.data(take).ok_or_else(|| Error::retry("an earlier step left no result"))
}
