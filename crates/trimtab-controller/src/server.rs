//! The part of a component that the API server calls.

use std::{net::SocketAddr, path::PathBuf};

use async_trait::async_trait;
use kube::core::Selector;
use serde_json::Value;
use trimtab_core::Object;
use trimtab_runtime::{Kind, Scope};

use crate::{Result, env::Env, tasks::Tasks};

/// Webhooks, as an operator sees them. The cluster may be unable to list the parents without them,
/// so they run on every replica, wait for no cache and no Lease, and alone decide `/readyz`.
#[async_trait]
pub trait Server: Send + Sync {
    /// Adds to the objects that install the operator, and edits its CRDs and its Deployment.
    ///
    /// # Errors
    ///
    /// If an option is malformed.
    fn install(&self, installation: &Installation, objects: &mut Vec<Value>) -> Result<()>;

    /// Converts an object to the version that is stored, if it knows both. This calls users' code.
    ///
    /// # Errors
    ///
    /// If the conversion fails.
    fn to_stored_version(&self, object: Object) -> Result<Object>;

    /// Serves until `env`'s tasks are told to stop, which is after those of the `operator` have
    /// ended. The client of `env` writes without the Lease.
    async fn serve(&self, env: Env, operator: Tasks) -> Result<()>;
}

/// One installation of an operator. `manifests` and `run` arrive at the same.
#[derive(Clone, Debug)]
pub struct Installation {
    /// The operator's name.
    pub operator: String,
    /// The name of its account, Deployment and Lease. Installations that differ in scope have
    /// names of their own.
    pub name: String,
    /// Where it runs.
    pub namespace: String,
    /// The namespaces that it works in.
    pub scope: Scope,
    /// The labels that parents must have.
    pub selector: Selector,
    /// The kinds that it reconciles.
    pub parents: Vec<Kind>,
    /// What the command line says about its webhooks.
    pub flags: WebhookFlags,
}

/// Each takes the place of the program's own setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebhookFlags {
    /// Where they listen.
    pub listen: Option<SocketAddr>,
    /// Where the API server calls them, in place of a Service.
    pub url: Option<String>,
    /// The folder with their certificate.
    pub cert_dir: Option<PathBuf>,
    /// The Secret to mount as that folder.
    pub certificate: Option<String>,
}
