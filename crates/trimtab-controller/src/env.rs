use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::try_join_all;
use kube::core::{Expression, Selector};
use tokio_util::sync::CancellationToken;
use trimtab_core::{Object, internal::text::is_label_value, names};
use trimtab_runtime::{Cache, Kind, Kubernetes, Store, internal::with_client};

use crate::{
    Component, Preview, Result, gate::Gate, given::Given, metrics::Metrics, needs::Check,
    outside::Outside, parents::Parents, rollout::Rollout, server::Installation, tasks::Tasks,
};

/// Finds the [`Parents`] of a kind.
pub type ParentsByKind = Arc<dyn Fn(&Kind) -> Arc<dyn Parents> + Send + Sync>;

/// What an operator gives to each of its components.
#[derive(Clone)]
pub struct Env {
    /// The operator's name.
    pub operator: Arc<str>,
    /// The cluster. Its client writes only while this process leads.
    pub cluster: Kubernetes,
    /// The watches that all components share.
    pub cache: Cache,
    /// The labels that parents must have.
    pub selector: Selector,
    /// The parents that the component reconciles.
    pub parents: ParentsByKind,
    /// Runs users' code, and says when to stop. The Lease is held until its work has ended.
    pub tasks: Tasks,
    /// What `/metrics` serves.
    pub metrics: Arc<Metrics>,
    /// Where and how the operator is installed.
    pub installation: Arc<Installation>,
    pub(crate) checks: Arc<[Check]>,
    pub(crate) components: Arc<[Component]>,
    /// Set if restarts are paced.
    pub(crate) rollout: Option<Arc<Rollout>>,
    /// Set in some previews.
    pub(crate) given: Option<Arc<Given>>,
    /// The name of this process, in the Lease and in events.
    pub(crate) instance: Arc<str>,
    /// The field managers that the operator's components choose.
    pub(crate) managers: Arc<[String]>,
    pub(crate) concurrency: usize,
    pub(crate) resync: Duration,
    pub(crate) gate: Gate,
    pub(crate) leading: CancellationToken,
    pub(crate) ready: Arc<AtomicBool>,
}

impl Env {
    /// An environment for components that this one runs. Its tasks can be stopped and drained by
    /// themselves, and `/readyz` does not wait for it.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { tasks: self.tasks.child(), ready: Arc::default(), ..self.clone() }
    }

    /// Says that the component's caches are warm, for `/readyz`.
    pub fn mark_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// Takes that back, so that the Service stops sending requests here.
    pub fn mark_unready(&self) {
        self.ready.store(false, Ordering::Relaxed);
    }

    /// Makes calls to systems outside the cluster.
    pub fn outside(&self) -> Outside {
        Outside(self.gate.clone())
    }

    /// Waits until this process leads. Returns `false` if it is told to stop first.
    pub async fn lead(&self) -> bool {
        self.tasks.until_stopping(self.leading.cancelled()).await.is_some()
    }

    /// What the operator would do if `parent` were stored. It writes nothing.
    ///
    /// # Errors
    ///
    /// If the cluster cannot be read.
    pub async fn preview(&self, parent: Object) -> Result<Vec<Preview>> {
        let name = parent.key().name.clone();
        let given = Given { objects: vec![parent], is_exclusive: true, unserved: Vec::new() };
        let env = Self { cluster: self.read_only_cluster(), gate: Gate::closed(), ..self.clone() };
        env.previews(given, Some(&name)).await
    }

    /// The previews of all components.
    pub(crate) async fn previews(&self, given: Given, only: Option<&str>) -> Result<Vec<Preview>> {
        let env = Self { given: Some(given.into()), ..self.clone() };
        let previews = self.components.iter().map(|it| it.0.preview(env.clone(), only));
        Ok(try_join_all(previews).await?.into_iter().flatten().collect())
    }

    /// The cluster through a client that refuses every write but a dry-run.
    pub(crate) fn read_only_cluster(&self) -> Kubernetes {
        // The client below counts the requests already.
        let client = Gate::closed().guard(self.cluster.client().clone(), Arc::default());
        with_client(&self.cluster, client)
    }

    /// The objects of this kind that carry the operator's label. Earlier releases of embedded
    /// steps put their field manager there, and an operator that succeeds them must see those too.
    pub(crate) fn children(&self, kind: &Kind) -> Store {
        let managers = self.managers.iter().filter(|manager| is_label_value(manager)).cloned();
        let values: BTreeSet<_> = managers.chain([self.operator.to_string()]).collect();
        let label = match values.len() {
            1 => Expression::Equal(names::OPERATOR.into(), self.operator.to_string()),
            _ => Expression::In(names::OPERATOR.into(), values),
        };
        self.cache.store(kind, &label.into())
    }
}
