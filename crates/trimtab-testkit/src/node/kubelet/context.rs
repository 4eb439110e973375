//! What the Pods of a node share, and what the containers of a Pod.

use std::{collections::BTreeMap, fs, io, net::Ipv4Addr, path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::{logs::Logs, probe::seconds, status::State, volumes::Volumes};
use crate::{
    node::{
        image::Image,
        network::Network,
        rules::Outcome,
        sandbox::{Listeners, Tools},
    },
    process::Workdir,
};

/// The files that make every lookup go to `/etc/hosts`, and return all its addresses for a name.
pub(super) const RESOLVER: [(&str, &str); 2] =
    [("nsswitch.conf", "hosts: files\n"), ("host.conf", "multi on\n")];

pub(super) struct NodeContext {
    pub(super) tools: Tools,
    pub(super) images: Mutex<BTreeMap<String, Image>>,
    pub(super) network: Network,
    pub(super) listeners: Listeners,
    pub(super) logs: Logs,
    /// The namespace and name of each ConfigMap or Secret that changes.
    pub(super) config_changes: broadcast::Sender<(String, String)>,
    pub(super) dir: Arc<Workdir>,
}

impl NodeContext {
    pub(super) fn new(tools: Tools) -> io::Result<Self> {
        let dir = Workdir::new()?;
        RESOLVER.iter().try_for_each(|(name, contents)| fs::write(dir.join(name), contents))?;
        Ok(Self {
            tools,
            images: Mutex::default(),
            network: Network::default(),
            listeners: Listeners::default(),
            logs: Logs::default(),
            config_changes: broadcast::Sender::new(256),
            dir: Arc::new(dir),
        })
    }

    pub(super) fn image(&self, container: &Container) -> Option<Image> {
        self.images.lock().get(container.image.as_ref()?).cloned()
    }

    pub(super) fn persistent_volumes(&self) -> PathBuf {
        self.dir.join("volumes")
    }
}

/// What the API server and the test want of a Pod.
#[derive(Clone, PartialEq)]
pub(super) struct Desired {
    pub(super) pod: Arc<Pod>,
    /// The object is gone, as after a forced deletion.
    pub(super) removed: bool,
    pub(super) outcome: Outcome,
    /// How often the test has called `kill`.
    pub(super) kills: u64,
}

impl Desired {
    pub(super) fn terminating(&self) -> bool {
        self.removed || self.pod.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn grace_period(&self) -> Duration {
        let of_spec = self.pod.spec.as_ref().and_then(|it| it.termination_grace_period_seconds);
        let grace = self.pod.metadata.deletion_grace_period_seconds.or(of_spec);
        seconds(grace.filter(|_| !self.removed).unwrap_or(0))
    }
}

pub(super) struct PodContext {
    pub(super) node: Arc<NodeContext>,
    pub(super) client: Client,
    pub(super) namespace: String,
    pub(super) name: String,
    /// As it was at the start. Of what the node reads, only images can change.
    pub(super) spec: PodSpec,
    pub(super) dir: PathBuf,
    pub(super) desired: watch::Sender<Desired>,
    pub(super) state: watch::Sender<State>,
    pub(super) volumes: tokio::sync::Mutex<Volumes>,
}

impl PodContext {
    /// Waits until `condition` holds.
    pub(super) async fn until(&self, condition: impl FnMut(&Desired) -> bool) {
        // It cannot fail while `self` has the sender.
        let _ = self.desired.subscribe().wait_for(condition).await;
    }

    pub(super) fn desired(&self) -> Desired {
        self.desired.borrow().clone()
    }

    pub(super) fn ip(&self) -> Ipv4Addr {
        self.state.borrow().ip.unwrap_or(Ipv4Addr::LOCALHOST)
    }

    pub(super) fn hostname(&self) -> String {
        let name = self.spec.hostname.as_ref().unwrap_or(&self.name);
        name.get(..63).unwrap_or(name).trim_end_matches(['-', '.']).into()
    }

    pub(super) async fn sync_volumes(&self) -> io::Result<()> {
        self.volumes.lock().await.sync(self.spec.volumes.as_deref().unwrap_or_default()).await
    }
}
