//! A control plane, and what tests ask of it.

mod audit;
mod builder;
mod control_plane;
mod crd;
mod credentials;
mod daemon;
mod flags;
mod identity;
mod process;

use std::{
    fmt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use tokio::sync::{Mutex, OnceCell};

use self::control_plane::ControlPlane;
pub(crate) use self::credentials::Credentials;
pub use self::{audit::AuditEntry, builder::ClusterBuilder, daemon::Daemon, identity::Identity};
use crate::{
    Node, Result, Tap,
    background::Background,
    error::Action,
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
        Tap::new(self.clone(), self.0.plane.admin.clone())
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

    /// The stand-in node, to make Pods fail or wait.
    pub fn node(&self) -> &Node {
        &self.0.node
    }

    /// Creates a namespace with a new name, and waits until Pods can be created in it.
    ///
    /// # Errors
    ///
    /// If the API server refuses, or the controller manager does not answer.
    pub async fn namespace(&self) -> Result<String> {
        let client = self.system_client();
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(format!("test-{:010x}", fastrand::u64(..1 << 40)));
        let name = namespace.name_any();
        let created = Api::all(client.clone()).create(&Default::default(), &namespace).await;
        created.action(format_args!("create the namespace {name}"))?;

        let accounts = Api::<ServiceAccount>::namespaced(client, &name);
        poll(DEADLINE, format!("the default ServiceAccount of {name}"), || accounts.get("default"))
            .await?;
        Ok(name)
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

    pub(crate) fn client_in(&self, namespace: &str) -> Client {
        self.0.plane.admin.client_in(namespace)
    }

    /// The URL of etcd, where an object can be stored with a uid of one's own choice.
    #[doc(hidden)]
    pub fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.plane.etcd_port)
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
