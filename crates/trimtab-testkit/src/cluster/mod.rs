//! [`Cluster`] and its builder. The modules do the work behind their methods.

mod audit;
mod control_plane;
mod crd;
mod credentials;
mod daemon;
pub(crate) mod etcd;
mod flags;
mod identity;
mod manifests;
pub(crate) mod restore;

use std::{
    env, fmt, io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Namespace, ServiceAccount},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client};
use serde::Serialize;
use tokio::sync::{Mutex, OnceCell};

use self::control_plane::ControlPlane;
pub(crate) use self::credentials::Credentials;
pub use self::{audit::AuditEntry, daemon::Daemon, identity::Identity};
use crate::{
    Error, Node, Result, Snapshot, Tap,
    background::Background,
    binaries::{Sources, in_background},
    error::Action,
    node,
    snapshot::Kinds,
    wait::{DEADLINE, poll},
};

/// A real etcd, kube-apiserver and kube-controller-manager on loopback, with a stand-in [`Node`].
///
/// Clones share the cluster, and can be used from any Tokio runtime.
///
/// # Guarantees
///
/// The servers stop and their files are removed when the last clone, [`Tap`] or [`Identity`] is
/// dropped, or when the process ends, even by `SIGKILL`. Your own kubeconfig is never read.
///
/// ```no_run
/// # use trimtab_testkit::Cluster;
/// # async fn test() -> trimtab_testkit::Result<()> {
/// let cluster = Cluster::shared().await?;
/// let (client, namespace) = (cluster.client(), cluster.namespace().await?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    _running_node: Option<Background>,
    node: Node,
    plane: ControlPlane,
    kubectl: PathBuf,
    audit: bool,
    /// The CRDs that the garbage collector is known to watch. The lock also orders restarts.
    collected_crds: Mutex<crd::Generations>,
}

impl Cluster {
    /// The cluster that all tests in this process share, started on first use.
    ///
    /// Keep tests apart with [`namespace`](Self::namespace). A test that needs an empty cluster,
    /// installs an APIService or restarts the server should [`start`](Self::start) its own.
    ///
    /// # Errors
    ///
    /// As for [`ClusterBuilder::start`].
    pub async fn shared() -> Result<Self> {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await.cloned()
    }

    /// Starts a private cluster with the default options.
    ///
    /// # Errors
    ///
    /// As for [`ClusterBuilder::start`].
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Options for a private cluster.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// A new client with every permission. It is the client that trimtab's operators use, and
    /// hands on a 429 or a 503 without a retry.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime. Like any kube client, it works as long as that runtime runs.
    pub fn client(&self) -> Client {
        self.0.plane.admin.client()
    }

    /// The configuration behind [`client`](Self::client), to build a client of your own from.
    pub fn config(&self) -> kube::Config {
        self.0.plane.admin.config.clone()
    }

    /// A new [`Tap`], whose clients have every permission.
    pub fn tap(&self) -> Tap {
        Tap::new(self.0.clone(), self.0.plane.admin.clone())
    }

    /// The path of a kubeconfig with every permission.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.plane.admin.kubeconfig
    }

    /// A `kubectl` command that knows this cluster only.
    ///
    /// ```no_run
    /// # fn test(cluster: trimtab_testkit::Cluster) -> std::io::Result<()> {
    /// let output = cluster.kubectl().args(["get", "namespaces"]).output()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.0.kubectl);
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.arg("--cache-dir").arg(self.0.plane.processes.dir.join("kubectl-cache"));
        command.env("KUBERC", "off").env_remove("KUBERNETES_MASTER");
        command
    }

    /// Helm 4 for this cluster, without the user's own settings, repositories or plugins. The first
    /// call installs it from conda-forge.
    ///
    /// # Errors
    ///
    /// If it is not in the cache, and micromamba is missing or fails.
    pub async fn helm(&self) -> Result<Command> {
        let prefix = in_background(|sources| sources.locate_package("kubernetes-helm=4")).await;
        let mut command = Command::new(prefix.action("install Helm")?.join("bin/helm"));
        command.env_clear().env("HOME", self.0.plane.processes.dir.join("helm"));
        command.env("KUBECONFIG", self.kubeconfig());
        Ok(command)
    }

    /// The stand-in node, to make Pods fail, wait or run real programs.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// Creates a namespace with a new name, and waits until Pods can be created in it.
    ///
    /// # Errors
    ///
    /// If the API server refuses, or the controller manager does not answer.
    pub async fn namespace(&self) -> Result<String> {
        let name = format!("test-{:010x}", fastrand::u64(..1 << 40));
        self.create_namespace(&name).await.map(|()| name)
    }

    pub(crate) async fn create_namespace(&self, name: &str) -> Result<()> {
        let (client, mut namespace) = (self.system_client(), Namespace::default());
        namespace.metadata.name = Some(name.to_owned());
        let created = Api::all(client.clone()).create(&Default::default(), &namespace).await;
        created.action(format_args!("create the namespace {name}"))?;

        let accounts = Api::<ServiceAccount>::namespaced(client, name);
        let what = format!("the default ServiceAccount of {name}");
        poll(DEADLINE, what, || accounts.get("default")).await.map(drop)
    }

    /// Kills kube-apiserver, starts it again on the same port and data, and waits until it is ready.
    ///
    /// Every connection breaks, so do not do this to the [`shared`](Self::shared) cluster.
    ///
    /// The garbage collector takes a while to reconnect, and may never notice an owner that is
    /// deleted and created again meanwhile. For owners of a custom kind,
    /// [`refresh_garbage_collector`](Self::refresh_garbage_collector) ends that.
    ///
    /// # Errors
    ///
    /// If the server does not come back.
    pub async fn restart_apiserver(&self) -> Result<()> {
        let mut collected = self.0.collected_crds.lock().await;
        collected.clear();
        self.0.plane.restart_apiserver().await
    }

    /// Applies a CRD, and waits until each served version is in discovery and can be listed.
    ///
    /// Any number of tests can install the same CRD at once.
    ///
    /// # Errors
    ///
    /// If the API server refuses the CRD, or does not accept its names.
    ///
    /// ```no_run
    /// # use kube::CustomResourceExt;
    /// # async fn test<Widget: CustomResourceExt>(cluster: trimtab_testkit::Cluster) -> trimtab_testkit::Result<()> {
    /// cluster.install_crd(Widget::crd()).await?;
    /// cluster.refresh_garbage_collector().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn install_crd(&self, crd: CustomResourceDefinition) -> Result<()> {
        crd::install(self.system_client(), crd).await
    }

    /// Applies objects in their order, such as an operator's manifests, and waits until the CRDs
    /// among them are established.
    ///
    /// # Errors
    ///
    /// If the API server refuses one.
    pub async fn install(&self, manifests: &[impl Serialize]) -> Result<()> {
        manifests::install(&self.system_client(), &manifests::parse(manifests)?).await
    }

    /// Waits until each webhook among the [installed](Self::install) `manifests` has a `caBundle`,
    /// which its running operator injects, and until the API server has loaded them.
    ///
    /// # Errors
    ///
    /// If that takes too long.
    pub async fn until_webhooks_ready(&self, manifests: &[impl Serialize]) -> Result<()> {
        manifests::until_webhooks_ready(&self.system_client(), &manifests::parse(manifests)?).await
    }

    /// Makes the garbage collector follow owner references to and from every installed CRD.
    ///
    /// By itself it notices a new CRD within 30 seconds. This restarts kube-controller-manager
    /// instead, if a CRD has changed or the API server was restarted since the last call. Other
    /// tests on the cluster see no more than a pause of the built-in controllers.
    ///
    /// # Errors
    ///
    /// If kube-controller-manager does not come back.
    pub async fn refresh_garbage_collector(&self) -> Result<()> {
        let mut collected = self.0.collected_crds.lock().await;
        let mut changed = crd::served_since(self.system_client(), &collected).await?;
        if !changed.is_empty() {
            self.0.plane.restart_controller_manager().await?;
            collected.append(&mut changed);
        }
        Ok(())
    }

    /// Acts as a ServiceAccount, which is created if it is missing. No role is bound to it.
    ///
    /// # Errors
    ///
    /// If the namespace is missing, or the name is invalid.
    ///
    /// ```no_run
    /// # async fn test(cluster: trimtab_testkit::Cluster) -> trimtab_testkit::Result<()> {
    /// let namespace = cluster.namespace().await?;
    /// let client = cluster.service_account(&namespace, "operator").await?.client();
    /// # Ok(())
    /// # }
    /// ```
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Identity> {
        let token = identity::token(self.system_client(), namespace, name).await?;
        let ControlPlane { processes, ports, .. } = &self.0.plane;
        let file = format!("account-{:x}.kubeconfig", fastrand::u64(..));
        let credentials =
            Credentials::write(&processes.dir, &file, ports.apiserver, &token, namespace)?;
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Ok(Identity { cluster: self.0.clone(), credentials, user })
    }

    /// Every request that the API server has received, apart from the control plane's own.
    ///
    /// Unlike a [`Tap`], this also sees other processes.
    ///
    /// # Errors
    ///
    /// If the cluster was started without [`audit`](ClusterBuilder::audit).
    ///
    /// ```no_run
    /// # async fn test() -> trimtab_testkit::Result<()> {
    /// let cluster = trimtab_testkit::Cluster::builder().audit().start().await?;
    /// let writes = cluster.audit_log()?.iter().filter(|it| it.request.is_write()).count();
    /// # Ok(())
    /// # }
    /// ```
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        if !self.0.audit {
            return Err(Error::NoAuditLog);
        }
        let path = self.0.plane.processes.dir.join(flags::AUDIT_LOG);
        audit::read(&path).action(format_args!("read {}", path.display()))
    }

    /// Lists every kind in a namespace. The lists are not taken at one instant.
    ///
    /// # Errors
    ///
    /// If discovery or a list fails.
    pub async fn snapshot(&self, namespace: &str) -> Result<Snapshot> {
        let client = self.system_client();
        Snapshot::take(&client, namespace, &Kinds::discover(&client, None).await?, &|_| {}).await
    }

    pub(crate) fn client_in(&self, namespace: &str) -> Client {
        self.0.plane.admin.client_in(namespace)
    }

    /// A client for the testkit's own requests, which the audit log leaves out.
    pub(crate) fn system_client(&self) -> Client {
        self.0.plane.system.client()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("kubeconfig", &self.kubeconfig()).finish_non_exhaustive()
    }
}

/// The options of a private [`Cluster`].
///
/// ```no_run
/// # use trimtab_testkit::Cluster;
/// # async fn test() -> trimtab_testkit::Result<()> {
/// let cluster = Cluster::builder().version("1.33").audit().without_node().start().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClusterBuilder {
    apiserver_flags: Vec<String>,
    audit: bool,
    without_node: bool,
    version: Option<String>,
}

impl ClusterBuilder {
    /// Adds a flag such as `--watch-cache=false` after those of the testkit.
    pub fn apiserver_flag(mut self, flag: impl Into<String>) -> Self {
        self.apiserver_flags.push(flag.into());
        self
    }

    /// Keeps a log for [`Cluster::audit_log`].
    pub fn audit(mut self) -> Self {
        self.audit = true;
        self
    }

    /// Leaves out the stand-in [`Node`], so that Pods and claims stay pending.
    pub fn without_node(mut self) -> Self {
        self.without_node = true;
        self
    }

    /// Chooses the Kubernetes version, such as `1.34` or `1.34.3`.
    ///
    /// The default is `TRIMTAB_KUBERNETES_VERSION`, and without that whichever is installed.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Starts the cluster and waits until it is ready.
    ///
    /// The programs come from the first of these that has them in the chosen version:
    ///
    /// 1. The directory `KUBEBUILDER_ASSETS`, and `PATH`.
    /// 2. The cache: `TRIMTAB_CACHE`, by default `~/.cache/trimtab`.
    /// 3. conda-forge, through `micromamba`, `mamba` or `conda`, into the cache.
    /// 4. The official releases, verified against their checksums, into the cache.
    ///
    /// # Errors
    ///
    /// If none of them does, or a server fails to start.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the servers. An installation runs to its end.
    pub async fn start(self) -> Result<Cluster> {
        let from_env = || env::var("TRIMTAB_KUBERNETES_VERSION").ok().filter(|v| !v.is_empty());
        let version = self.version.clone().or_else(from_env).map(|v| v.parse()).transpose()?;
        let binaries = tokio::task::spawn_blocking(move || Sources::from_env().locate(version))
            .await
            .map_err(io::Error::other)
            .action("look for the Kubernetes programs")??;

        let plane = ControlPlane::start(&binaries, self.audit, &self.apiserver_flags).await?;
        let node = Node::new();
        let running_node = if self.without_node {
            None
        } else {
            Some(node::start(node.clone(), plane.system.clone()).await?)
        };
        Ok(Cluster(Arc::new(Inner {
            _running_node: running_node,
            node,
            plane,
            kubectl: binaries.kubectl,
            audit: self.audit,
            collected_crds: Default::default(),
        })))
    }
}
