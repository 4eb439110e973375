//! What a test can ask of the node.

use std::{fmt, io, net::SocketAddr, sync::Arc};

use tokio::sync::watch;

use super::{
    image::Image,
    kubelet::Kubelet,
    rules::{Outcome, Rules},
    sandbox::Tools,
};
use crate::{
    Result,
    binaries::in_background,
    error::Action,
    wait::{DEADLINE, poll},
};

/// Decides what becomes of Pods. No program runs before [`add_image`](Self::add_image).
///
/// By default a Pod becomes Running and Ready, the Pod of a Job succeeds, a terminating Pod goes
/// away, and a PersistentVolumeClaim is bound and expanded. The real controllers do the rest, so
/// Deployments, StatefulSets and DaemonSets roll out, and Jobs complete.
///
/// The annotation `testkit.trimtab.dev/outcome` on a Pod, with the value `hold` or `fail`, has the
/// effect of the method of that name. The methods take precedence, and the latest call wins.
///
/// # Caveats
///
/// Pods without programs get no IP address, so that nothing is ever dialled, and Services have no
/// endpoints. Selectors, resources and missing volumes keep no such Pod from running. On a cluster
/// [`without_node`](crate::ClusterBuilder::without_node) the methods have no effect.
///
/// ```no_run
/// # fn test(cluster: trimtab_testkit::Cluster, namespace: &str) {
/// cluster.node().hold(namespace, "migrate");
/// // Check that the operator waits for the migration, and then:
/// cluster.node().release(namespace, "migrate");
/// # }
/// ```
#[derive(Clone)]
pub struct Node {
    pub(super) rules: Rules,
    /// Made for the first image, so that a cluster without images has no part of it.
    kubelet: watch::Sender<Option<Arc<Kubelet>>>,
}

impl Node {
    /// Keeps Pods whose name starts with `name_prefix` pending. Those that have started stay so.
    ///
    /// A program that exits in such a Pod is not restarted. A claim with such a name is still
    /// bound, but its expansion waits.
    pub fn hold(&self, namespace: &str, name_prefix: &str) {
        self.rules.set(namespace, name_prefix, Outcome::Hold);
    }

    /// Makes present and future Pods whose name starts with `name_prefix` fail.
    ///
    /// A Pod that restarts `Always` goes into `CrashLoopBackOff`, and any other to the phase
    /// `Failed`. A Job fails when its `backoffLimit` is spent, which is at once only if that is 0.
    /// The programs of such a Pod are killed.
    pub fn fail(&self, namespace: &str, name_prefix: &str) {
        self.rules.set(namespace, name_prefix, Outcome::Fail);
    }

    /// Lets Pods whose name starts with `name_prefix` run, whatever held them or made them fail.
    pub fn release(&self, namespace: &str, name_prefix: &str) {
        self.rules.set(namespace, name_prefix, Outcome::Run);
    }

    /// Runs real programs in the Pods that start from now on with the image `name`.
    ///
    /// The name must match a container's `image` exactly, and holds in all namespaces. Adding it
    /// again replaces the image for containers that start later. Each container is a bubblewrap
    /// sandbox on this machine's network, and must listen on its Pod's `status.podIP` only. The
    /// manual's page "Real programs in Pods" lists what the node does and does not do.
    ///
    /// # Guarantees
    ///
    /// The programs and their files go with the cluster, or with the process, even by `SIGKILL`.
    ///
    /// # Errors
    ///
    /// If a file of the image is missing, or the machine lacks Linux, user namespaces, `nsenter`,
    /// or bubblewrap and a way to install that from conda-forge.
    ///
    /// ```no_run
    /// # use trimtab_testkit::{Cluster, Image};
    /// # async fn test(cluster: Cluster, namespace: &str) -> trimtab_testkit::Result<()> {
    /// cluster.node().add_image("valkey:9", Image::conda("valkey-server=9").await?).await?;
    /// // Let the operator deploy it, and then:
    /// let address = cluster.node().service_address(namespace, "cache", 6379).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn add_image(&self, name: &str, image: Image) -> Result<()> {
        let add = async {
            let image = image.resolved()?;
            if self.kubelet().is_none() {
                let new = Kubelet::new(in_background(Tools::find).await?, self.rules.clone())?;
                // Another test may have been faster.
                self.kubelet.send_modify(|kubelet| _ = kubelet.get_or_insert(Arc::new(new)));
            }
            self.started_kubelet().await.add_image(name, image);
            io::Result::Ok(())
        };
        add.await.action(format_args!("add the image {name}"))
    }

    /// The address at which a Service's `port` is reached. Its `clusterIP` leads nowhere.
    ///
    /// Each TCP connection goes to one of the ready Pods that the selector then matches, and is
    /// closed if there is none. The port differs from `port` if the node may not listen on that.
    ///
    /// # Errors
    ///
    /// If no image was added, or if for 60 seconds there is no such Service with a cluster IP, a
    /// selector and that TCP port.
    pub async fn service_address(
        &self,
        namespace: &str,
        service: &str,
        port: u16,
    ) -> Result<SocketAddr> {
        let what = format!("port {port} of the Service {namespace}/{service}");
        let kubelet = (self.kubelet().ok_or_else(|| io::Error::other("call `add_image` first")))
            .action(format_args!("forward {what}"))?;
        let missing = "no such Service with a cluster IP, a selector and that TCP port";
        poll(DEADLINE, what, || async {
            kubelet.service_address(namespace, service, port).ok_or(missing)
        })
        .await
    }

    /// The last 256 KiB that a container and its hooks have printed, or nothing if it never ran.
    ///
    /// That includes earlier runs, and deleted Pods of this name. The node keeps the logs of the
    /// 1024 containers that started last.
    pub fn logs(&self, namespace: &str, pod: &str, container: &str) -> String {
        self.kubelet().map(|kubelet| kubelet.logs(namespace, pod, container)).unwrap_or_default()
    }

    /// Sends `SIGKILL` to the programs that run in the Pod of this name, as in a crash.
    ///
    /// It does not wait for them to end. They restart in the same Pod, if its policy says so.
    pub fn kill(&self, namespace: &str, pod: &str) {
        if let Some(kubelet) = self.kubelet() {
            kubelet.kill(namespace, pod);
        }
    }

    pub(crate) fn new() -> Self {
        Self { rules: Rules::default(), kubelet: watch::Sender::default() }
    }

    pub(super) fn kubelet(&self) -> Option<Arc<Kubelet>> {
        self.kubelet.borrow().clone()
    }

    /// Waits for the first image.
    pub(super) async fn started_kubelet(&self) -> Arc<Kubelet> {
        let mut changes = self.kubelet.subscribe();
        loop {
            if let Some(kubelet) = self.kubelet() {
                return kubelet;
            }
            let _ = changes.changed().await;
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("rules", &self.rules).finish_non_exhaustive()
    }
}
