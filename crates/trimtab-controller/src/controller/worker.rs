//! Serves one entry of the queue: the pass, then its report.

mod conclude;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;
use trimtab_core::{Object, ObjectKey, names};
use trimtab_runtime::{Cached, Kind, Store, Subscription, internal::Writer};

use super::{Controller, Reconcile, isolate, pace::Pace};
use crate::{
    Env, Error, Pass, Preview, Result,
    metrics::ControllerMetrics,
    pass::{Host, Watched},
    queue::{Next, Priority, Queue},
};

pub(super) struct Worker<R: Reconcile> {
    reconcile: Arc<R>,
    env: Env,
    manager: String,
    timeout: Duration,
    inputs: Arc<[Kind]>,
    writes_conditions: bool,
    blank_status: Value,
    writers: RandomState,
    records: Mutex<HashMap<ObjectKey, Record<R::State>>>,
    pub(super) parents: Store,
    pub(super) children: Vec<Store>,
    pub(super) queue: Arc<Queue<ObjectKey>>,
    pub(super) metrics: ControllerMetrics,
}

/// What is kept about one parent between passes.
#[derive(Default)]
pub(super) struct Record<S> {
    uid: Option<String>,
    state: Arc<S>,
    pace: Pace,
    subscriptions: Vec<Subscription>,
    status_written: Option<Instant>,
    /// The last failure that was logged and emitted.
    complaint: Option<String>,
    pub(super) saw_orphaning: bool,
}

impl<R: Reconcile> Worker<R> {
    pub(super) fn new(controller: &Controller<R>, env: Env) -> Result<Self> {
        let reconcile = controller.reconcile.clone();
        let (needs, kind) = (reconcile.needs()?, Kind::of::<R::Parent>());
        let name = kind.resource().kind.to_lowercase();
        let name =
            reconcile.field_manager().map_or(name.clone(), |manager| format!("{name}-{manager}"));
        Ok(Self {
            manager: reconcile.field_manager().unwrap_or(env.operator()).to_owned(),
            timeout: controller.timeout,
            writes_conditions: reconcile.writes_conditions(),
            blank_status: reconcile.blank_status(),
            writers: RandomState::new(),
            records: Mutex::default(),
            parents: env.parents(&kind),
            children: needs.child_kinds().iter().map(|kind| env.children(kind)).collect(),
            inputs: needs.inputs.into(),
            queue: Arc::new(Queue::new()),
            metrics: env.metrics.controller(&name),
            reconcile,
            env,
        })
    }

    /// Waits for the parents' list. A child's kind that cannot be listed is reported on each parent.
    pub(super) async fn warm_up(&self) -> Result<()> {
        let kind = self.parents.kind();
        if matches!(self.parents.synced().await, Ok(false)) {
            let remedy = "install the CRD that the `manifests` command prints";
            tracing::error!("waiting for {kind}, which the cluster does not serve; {remedy}");
        }
        self.parents.listed().await;
        if self.writes_conditions && !self.env.cluster.require(kind).await?.has_status {
            return Err(Error::permanent(format!(
                "the CRD of {kind} has no status subresource; give it `status = \"trimtab::Status\"` and install it again"
            )));
        }
        futures::future::join_all(self.children.iter().map(Store::synced)).await;
        self.env.mark_ready();
        Ok(())
    }

    pub(super) fn writer(&self, parent: &ObjectKey) -> Writer {
        Writer(self.writers.hash_one(parent))
    }

    pub(super) fn record<T>(
        &self,
        key: &ObjectKey,
        uid: Option<&str>,
        visit: impl FnOnce(&mut Record<R::State>) -> T,
    ) -> T {
        let mut records = self.records.lock();
        let record = records.entry(key.clone()).or_default();
        if record.uid.as_deref() != uid {
            *record = Record { uid: uid.map(str::to_owned), ..Record::default() };
        }
        visit(record)
    }

    pub(super) async fn serve(self: Arc<Self>, key: ObjectKey) {
        let Some(parent) = self.parents.get(&key).filter(|parent| self.takes_on(parent)) else {
            let _gone = self.records.lock().remove(&key);
            return self.queue.done(key, Next::default());
        };
        let _active = isolate::Counted::new(&self.metrics.active, 1);
        let (span, start) = (tracing::info_span!("pass", parent = %key), Instant::now());
        let pass = self.begin(parent.object(), false);
        let ended = self.call(&pass).instrument(span.clone()).await;
        let next = self.conclude(&pass, ended.result, start).instrument(span).await;
        match ended.stuck {
            None => self.queue.done(key, next),
            // Its place among the workers is freed, but no second pass may run beside it.
            Some(thread) => {
                let queue = Arc::downgrade(&self.queue);
                tokio::spawn(async move {
                    let _ = thread.await;
                    queue.upgrade().inspect(|queue| queue.done(key, next));
                });
            }
        }
    }

    /// A tenant that is being deleted keeps only to the parents that it has.
    fn takes_on(&self, parent: &Cached) -> bool {
        let Some(tenancy) = self.env.tenancy.as_ref().filter(|it| it.is_closed()) else {
            return true;
        };
        parent.is_terminating()
            || tenancy.holds(&parent.object())
            || self
                .records
                .lock()
                .get(&parent.key())
                .is_some_and(|it| it.uid.as_deref() == parent.uid())
    }

    pub(super) async fn preview(&self, parent: Object) -> Vec<Preview> {
        let pass = self.begin(parent, true);
        let result = self.call(&pass).await.result;
        let mut previews = std::mem::take(&mut pass.0.notes.lock().previews);
        let stop = result.err().filter(|_| previews.iter().all(|preview| preview.stop.is_none()));
        previews.push(Preview { stop, ..Preview::new(pass.parent().key(), "") });
        previews
    }

    fn begin(&self, parent: Object, preview: bool) -> Pass {
        let (key, queue) = (parent.key().clone(), Arc::downgrade(&self.queue));
        let leaving = !parent.is_terminating()
            && !is_paused(&parent)
            && self.env.tenancy.as_ref().is_some_and(|tenancy| !tenancy.is_named_by(&parent));
        let parent = if leaving { crate::tenancy::as_deleted(parent) } else { parent };
        let watched = Watched {
            tenancy: self.env.tenancy.clone(),
            leaving,
            cache: self.env.cache.clone(),
            parents: self.parents.clone(),
            children: self.children.clone(),
            inputs: self.inputs.clone(),
            writer: self.writer(&key),
            saw_orphaning: self.record(&key, parent.uid(), |record| record.saw_orphaning),
            preview,
            wake: Arc::new(move || {
                queue.upgrade().iter().for_each(|it| it.push(key.clone(), Priority::Change))
            }),
        };
        let pass = Pass::new(
            self.env.cluster.clone(),
            self.env.operator(),
            &self.manager,
            parent,
            Host::Controller(watched),
        );
        // The CRD may require fields of the status that no hook has set yet.
        for (name, blank) in self.blank_status.as_object().into_iter().flatten() {
            let status = &mut pass.0.notes.lock().status;
            if (status.is_null() || status.is_object()) && status[name].is_null() {
                status[name] = blank.clone();
            }
        }
        pass
    }

    async fn call(&self, pass: &Pass) -> isolate::Ended {
        if is_paused(pass.parent()) {
            return isolate::Ended { result: Ok(()), stuck: None };
        }
        let state =
            self.record(pass.parent().key(), pass.parent().uid(), |record| record.state.clone());
        let (reconcile, pass) = (self.reconcile.clone(), pass.clone());
        isolate::run(
            self.env.tasks.track_future(async move {
                Box::pin(reconcile.reconcile(decode(pass.parent())?, &state, pass)).await
            }),
            self.timeout,
        )
        .await
    }
}

fn decode<P: serde::de::DeserializeOwned>(parent: &Object) -> Result<P> {
    parent.parse().map_err(|error| match parent.is_terminating() {
        true => Error::permanent(format!("{error}, or remove its finalizer to skip the cleanup"))
            .with_reason("Invalid"),
        false => error.into(),
    })
}

fn is_paused(parent: &Object) -> bool {
    !parent.is_terminating()
        && parent.annotation(names::PAUSED).is_some_and(|it| it.eq_ignore_ascii_case("true"))
}
