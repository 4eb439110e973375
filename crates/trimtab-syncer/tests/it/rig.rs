//! A driver that gives each ConfigMap of class `ours` a balancer in the cloud.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab_controller::Operator;
use trimtab_syncer::{Context, Driver, IngressSyncer, Keep, Source, Stage};
use trimtab_testkit::{Cluster, Tap, eventually};

use crate::cloud::{Cloud, Wish};

pub(crate) const FINALIZER: &str = "test.sync.trimtab.dev/edge";

#[derive(kube::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
pub(crate) struct Site {
    metadata: ObjectMeta,
    data: Data,
}

#[derive(Clone, Debug, Deserialize)]
struct Data {
    class: String,
    backend: String,
}

pub(crate) struct Sites;

impl Source<IngressSyncer<Cloud>> for Sites {
    type Resource = Site;

    async fn claims(&self, site: &Site, _: &Context) -> trimtab_controller::Result<bool> {
        Ok(site.data.class == "ours")
    }

    async fn state(&self, site: &Site, cx: &Context) -> trimtab_controller::Result<Wish> {
        Ok(Wish { owner: cx.uid().to_owned(), backend: site.data.backend.clone() })
    }

    async fn gc_state(&self, keep: Keep) -> trimtab_controller::Result<BTreeSet<String>> {
        Ok(keep.iter().map(|(uid, _)| uid.to_owned()).collect())
    }
}

pub(crate) type Running = AbortOnDropHandle<trimtab_controller::Result<()>>;

pub(crate) struct Rig {
    pub(crate) cloud: Cloud,
    pub(crate) tap: Tap,
    pub(crate) sites: Api<ConfigMap>,
    events: Api<Event>,
    pub(crate) namespace: String,
}

impl Rig {
    pub(crate) async fn new() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let namespace = cluster.namespace().await?;
        let sites = Api::namespaced(cluster.client(), &namespace);
        let events = Api::namespaced(cluster.client(), &namespace);
        Ok(Self { cloud: Cloud::default(), tap: cluster.tap(), sites, events, namespace })
    }

    /// The same cloud and objects, for a second process.
    pub(crate) async fn replica(&self) -> Result<Self> {
        let Self { cloud, sites, events, namespace, .. } = self;
        let (cloud, sites, events) = (cloud.clone(), sites.clone(), events.clone());
        let tap = Cluster::shared().await?.tap();
        Ok(Self { cloud, tap, sites, events, namespace: namespace.clone() })
    }

    pub(crate) fn driver(&self) -> Driver<IngressSyncer<Cloud>, Sites> {
        Driver::new("edge", IngressSyncer::new(self.cloud.clone()), Sites)
    }

    pub(crate) fn start(&self) -> Running {
        self.run(self.driver().gc_delay(Duration::from_millis(50), Duration::from_secs(1)))
    }

    pub(crate) fn operator(&self) -> Operator {
        Operator::new("test")
            .client(self.tap.client())
            .namespaces([&self.namespace])
            .selector(kube::core::Expression::Exists("site".into()).into())
            .leader_election(false)
    }

    pub(crate) fn run(&self, driver: Driver<IngressSyncer<Cloud>, Sites>) -> Running {
        let operator = self.operator().with(driver);
        AbortOnDropHandle::new(tokio::spawn(operator.run(std::future::pending())))
    }

    pub(crate) async fn create(&self, name: &str, backend: &str) -> Result<()> {
        let metadata = json!({"name": name, "labels": {"site": ""}});
        let site = json!({"metadata": metadata, "data": {"class": "ours", "backend": backend}});
        self.sites.create(&Default::default(), &serde_json::from_value(site)?).await?;
        Ok(())
    }

    pub(crate) async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        self.sites.patch(name, &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        self.sites.delete(name, &Default::default()).await?;
        Ok(())
    }

    pub(crate) async fn finalizers(&self, name: &str) -> Result<Vec<String>> {
        Ok(self.sites.get(name).await?.finalizers().to_vec())
    }

    pub(crate) fn calls(&self, stage: Stage) -> usize {
        self.cloud.0.lock().calls.iter().filter(|call| **call == stage).count()
    }

    pub(crate) fn stall(&self, stage: Stage) -> CancellationToken {
        self.cloud.0.lock().stalled.entry(stage).insert_entry(Default::default()).get().clone()
    }

    pub(crate) async fn until_calls(&self, stage: Stage, count: usize) {
        eventually(&format!("{count} of {stage}"), || async {
            if self.calls(stage) >= count { Ok(()) } else { Err(self.calls(stage)) }
        })
        .await;
    }

    /// How many balancers there are, and which backends.
    pub(crate) fn cloud(&self) -> (usize, String) {
        let world = self.cloud.0.lock();
        (world.balancers.len(), world.backends.iter().cloned().collect::<Vec<_>>().join(" "))
    }

    pub(crate) async fn until_cloud(&self, balancers: usize, backends: &str) {
        eventually(&format!("{balancers} balancers for {backends:?}"), || async {
            ensure!(self.cloud() == (balancers, backends.to_owned()), "{:?}", self.cloud());
            Ok(())
        })
        .await;
    }

    pub(crate) async fn notes(&self) -> Result<String> {
        let events = self.events.list(&Default::default()).await?;
        Ok(events.into_iter().filter_map(|event| event.note).collect::<Vec<_>>().join("\n"))
    }

    pub(crate) async fn until_event(&self, text: &str) {
        eventually(text, || async {
            let notes = self.notes().await?;
            ensure!(notes.contains(text), "{notes}");
            Ok(())
        })
        .await;
    }
}
