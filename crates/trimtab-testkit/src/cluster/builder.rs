use std::{env, io, sync::Arc};

use super::{Cluster, Inner, control_plane::ControlPlane};
use crate::{Node, Result, binaries::Sources, error::Action};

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
    pub(super) apiserver_flags: Vec<String>,
    pub(super) audit: bool,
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

        let plane = ControlPlane::start(&binaries, &self).await?;
        let node = Node::new();
        let running_node =
            if self.without_node { None } else { Some(node.start(&plane.system).await?) };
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
