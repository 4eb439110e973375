//! Runs the Pods whose images a test has added, with one worker for each Pod.

mod config;
mod container;
mod context;
mod env;
mod launch;
mod logs;
mod probe;
mod run;
mod status;
mod support;
mod volumes;
mod worker;

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume, Pod, Secret, Service};
use kube::{
    Api, Client, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt, reflector,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use self::context::{Desired, NodeContext};
use super::{
    image::Image,
    rules::Rules,
    sandbox::{Tools, path_inside},
};

pub(super) struct Kubelet {
    cx: Arc<NodeContext>,
    rules: Rules,
    image_added: Notify,
    /// By the Pod's uid, for as long as the Pod exists.
    workers: Mutex<HashMap<String, watch::Sender<Desired>>>,
}

impl Kubelet {
    pub(super) fn new(tools: Tools, rules: Rules) -> io::Result<Self> {
        let cx = Arc::new(NodeContext::new(tools)?);
        Ok(Self { cx, rules, image_added: Notify::new(), workers: Mutex::default() })
    }

    pub(super) fn add_image(&self, name: &str, image: Image) {
        self.cx.images.lock().insert(name.into(), image);
        self.image_added.notify_one();
    }

    /// Whether the Pod's status is the kubelet's to write.
    pub(super) fn owns(&self, pod: &Pod) -> bool {
        let known =
            pod.metadata.uid.as_ref().is_some_and(|it| self.workers.lock().contains_key(it));
        known || self.admits(pod)
    }

    /// A Pod that was reported as running before its image was added stays without processes.
    fn admits(&self, pod: &Pod) -> bool {
        let Some(spec) = pod.spec.as_ref().filter(|it| it.node_name.is_some()) else {
            return false;
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        phase == Some("Pending")
            && support::all_containers(spec).any(|it| self.cx.image(it).is_some())
    }

    pub(super) fn kill(&self, namespace: &str, name: &str) {
        for worker in self.workers.lock().values() {
            worker.send_if_modified(|desired| {
                let pod = &desired.pod;
                let named = pod.name_any() == name && pod.namespace().as_deref() == Some(namespace);
                desired.kills += u64::from(named);
                named
            });
        }
    }

    pub(super) fn logs(&self, namespace: &str, pod: &str, container: &str) -> String {
        self.cx.logs.text([namespace, pod, container])
    }

    pub(super) fn service_address(
        &self,
        namespace: &str,
        name: &str,
        port: u16,
    ) -> Option<SocketAddr> {
        self.cx.network.service_address((namespace.into(), name.into()), port)
    }

    pub(super) async fn serve(&self, client: &Client) {
        tokio::join!(
            self.follow_pods(client),
            self.follow_config::<ConfigMap>(client),
            self.follow_config::<Secret>(client),
            self.follow_volumes(client),
            self.cx.listeners.scan(),
        );
    }

    async fn follow_pods(&self, client: &Client) {
        let ((pods, pod_writer), (services, service_writer)) =
            (reflector::store(), reflector::store());
        let pod_events = events::<Pod>(client).reflect(pod_writer).map(drop);
        let service_events = events::<Service>(client).reflect(service_writer).map(drop);
        let changes =
            stream::select(stream::select(pod_events, service_events), self.rules.changes());
        let mut changes = pin!(changes.ready_chunks(64));
        loop {
            tokio::select! {
                _ = changes.next() => {}
                () = self.image_added.notified() => {}
            }
            let pods = pods.state();
            if let Err(why) = self.cx.network.update(&pods, &services.state()) {
                eprintln!("the stand-in node cannot forward a Service: {why}");
            }
            self.dispatch(client, pods);
        }
    }

    /// Tells each worker of its Pod, and starts those that are missing.
    fn dispatch(&self, client: &Client, pods: Vec<Arc<Pod>>) {
        let (mut workers, mut present) = (self.workers.lock(), HashSet::new());
        for pod in pods {
            let (uid, outcome) = (pod.uid().unwrap_or_default(), self.rules.outcome(&*pod));
            if let Some(worker) = workers.get(&uid) {
                worker.send_if_modified(|desired| {
                    let changed = !Arc::ptr_eq(&desired.pod, &pod) || desired.outcome != outcome;
                    (desired.pod, desired.outcome) = (pod, outcome);
                    changed
                });
            } else if self.admits(&pod) {
                let desired =
                    watch::Sender::new(Desired { pod, removed: false, outcome, kills: 0 });
                tokio::spawn(worker::work(self.cx.clone(), client.clone(), desired.clone()));
                workers.insert(uid.clone(), desired);
            }
            present.insert(uid);
        }
        for (_, worker) in workers.extract_if(|uid, _| !present.contains(uid)) {
            worker.send_modify(|desired| desired.removed = true);
        }
    }

    async fn follow_config<K>(&self, client: &Client)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
    {
        let mut objects = pin!(events::<PartialObjectMeta<K>>(client).touched_objects());
        while let Some(object) = objects.next().await {
            if let Ok(object) = object {
                let name = (object.namespace().unwrap_or_default(), object.name_any());
                let _ = self.cx.config_changes.send(name);
            }
        }
    }

    /// Removes the data of each PersistentVolume that is deleted.
    async fn follow_volumes(&self, client: &Client) {
        let mut events = pin!(events::<PartialObjectMeta<PersistentVolume>>(client));
        while let Some(event) = events.next().await {
            if let Ok(Event::Delete(volume)) = event
                && let Ok(data) =
                    path_inside(&self.cx.persistent_volumes(), volume.name_any().as_ref())
            {
                let _ = tokio::fs::remove_dir_all(data).await;
            }
        }
    }
}

fn events<K>(client: &Client) -> impl Stream<Item = watcher::Result<Event<K>>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher::watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff()
}
