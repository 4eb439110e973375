//! Serves one entry of the queue: the pass, then its report.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;
use trimtab_core::{Object, ObjectKey, Plan, names};
use trimtab_runtime::{Cached, Error as RuntimeError, Kind, Store, Subscription, Writer};

use super::{Controller, Reconcile, isolate, pace::Pace};
use crate::{
    Env, Error, Pass, Preview, Result, events,
    metrics::ControllerMetrics,
    pass::{Host, Notes, Watched},
    queue::{Next, Priority, Queue},
    report::{self, Extent, Verdict, clip},
};

/// A parent that keeps changing under its passes is reported after this many.
const STALE_PASSES: u32 = 5;

/// A rollout counts its replicas up one by one. Such news is written at most this often.
const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

pub(super) struct Worker<R: Reconcile> {
    reconcile: Arc<R>,
    env: Env,
    manager: String,
    timeout: Duration,
    inputs: Arc<[Kind]>,
    blank_status: Option<Value>,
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
        if self.blank_status.is_some() && !self.env.cluster.require(kind).await?.has_status {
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
        for (name, blank) in self.blank_status.iter().filter_map(Value::as_object).flatten() {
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
                reconcile.reconcile(decode(pass.parent())?, state, pass).await
            }),
            self.timeout,
        )
        .await
    }

    async fn conclude(&self, pass: &Pass, result: Result<()>, start: Instant) -> Next {
        let (key, uid, parent) = (pass.parent().key(), pass.parent().uid(), pass.current());
        let mut notes = std::mem::take(&mut *pass.0.notes.lock());
        let failures = self.record(key, uid, |record| {
            std::mem::swap(&mut record.subscriptions, &mut notes.subscriptions);
            record.pace.failures
        });
        let is_routine = |error: &Error| error.is_stale() && failures < STALE_PASSES;

        let mut error = result.err();
        let is_reported =
            error.as_ref().map_or(!pass.parent().is_terminating(), |error| !is_routine(error));
        let mut was_stored = false;
        if is_reported {
            match self.write_status(&parent, &mut notes, error.as_ref()).await {
                Ok(false) => was_stored = self.blank_status.is_some(),
                Ok(true) => {
                    for (reason, note) in &notes.announcements {
                        events::publish(&self.env, &parent, "Normal", reason, note).await;
                    }
                }
                Err(failure) => error = Error::join(error.into_iter().chain([failure])),
            }
        }

        if !notes.changes.is_empty() {
            notes
                .changes
                .iter()
                .for_each(|(step, change)| self.metrics.count_change(step, change.action()));
            let changes: Plan = notes.changes.iter().map(|(_, change)| change.clone()).collect();
            events::publish(&self.env, &parent, "Normal", "Changed", &changes.summary()).await;
        }
        let failure = error.as_ref().filter(|error| !error.is_wait() && !is_routine(error));
        let complaint = failure.map(|failure| clip(&failure.to_string(), 4000));
        let is_new = self.record(key, uid, |record| {
            std::mem::replace(&mut record.complaint, complaint.clone()) != complaint
        });
        if let Some((failure, complaint)) = failure.zip(complaint).filter(|_| is_new) {
            tracing::warn!("{}", trimtab_core::printable(&complaint));
            // After a restart the status already says so.
            if !was_stored {
                events::publish(&self.env, &parent, "Warning", failure.reason(), &complaint).await;
            }
        }

        self.count(error.as_ref(), notes.requeue.is_some(), start);
        let changes = notes.changes.iter().map(|(_, change)| change);
        self.record(key, uid, |record| {
            record.pace.next(error.as_ref(), changes, notes.requeue, self.env.resync)
        })
    }

    /// Returns whether there was anything to write.
    async fn write_status(
        &self,
        parent: &Object,
        notes: &mut Notes,
        error: Option<&Error>,
    ) -> Result<bool> {
        let (verdicts, extent) = if self.blank_status.is_none() {
            (Vec::new(), Extent::FieldsOnly)
        } else if is_paused(parent) {
            let message = format!("remove the annotation {} to resume", names::PAUSED);
            (vec![Verdict::new("Paused", true, "Annotated", &message)], Extent::Paused)
        } else {
            let verdicts =
                Verdict::overall(error).into_iter().chain(notes.verdicts.iter().cloned());
            (verdicts.collect(), if error.is_none() { Extent::Complete } else { Extent::Partial })
        };
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let Some(status) =
            report::status(parent, &self.manager, &notes.status, &verdicts, extent, &now)
        else {
            return Ok(false);
        };
        let last = self.record(parent.key(), parent.uid(), |record| record.status_written);
        if let Some(left) = last.and_then(|last| PROGRESS_PERIOD.checked_sub(last.elapsed()))
            && error.is_some_and(|error| error.is_wait() && error.reason() == "Progressing")
            && report::only_rewords(parent, &self.manager, &status)
        {
            notes.requeue = notes.requeue.into_iter().chain([left]).min();
            return Ok(false);
        }
        let write = self.env.cluster.apply_status(parent, &self.manager, status.clone());
        let stored = match self
            .parents
            .record(parent.key(), Some(self.writer(parent.key())), write)
            .await
        {
            Err(error @ RuntimeError::Invalid { .. }) => {
                let remedy = "its status must be or flatten `trimtab::Status`, and its CRD must be this build's";
                return Err(Error::permanent(format!("{error}; {remedy}")).with_reason("Invalid"));
            }
            stored => stored?,
        };
        let is_contested =
            extent != Extent::FieldsOnly && report::is_contested(parent, &self.manager);
        self.record(parent.key(), parent.uid(), |record| {
            record.status_written = Some(Instant::now());
            record.pace.contested = is_contested.then(|| parent.key().clone());
        });
        if unseen(parent, &status) != unseen(&stored, &status) {
            self.queue.push(parent.key().clone(), Priority::Change);
        }
        Ok(true)
    }

    fn count(&self, error: Option<&Error>, requeues: bool, start: Instant) {
        let result = match error {
            None if requeues => "requeue_after",
            None => "success",
            Some(error) if error.is_wait() && (requeues || error.delay().is_some()) => {
                "requeue_after"
            }
            Some(error) if error.is_wait() || error.is_stale() => "requeue",
            Some(error) => {
                self.metrics.errors.inc();
                if error.is_permanent() {
                    &self.metrics.terminal_errors
                } else {
                    &self.metrics.retries
                }
                .inc();
                self.metrics.panics.inc_by(u64::from(error.reason() == isolate::PANICKED));
                "error"
            }
        };
        self.metrics.count_pass(result, start.elapsed());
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

/// The parent without what writing `status` changes. The answer to that write hides every event
/// before it, so an edit that shows only here would otherwise be lost.
fn unseen(parent: &Object, status: &Value) -> Value {
    let (generation, terminating) = (parent.generation(), parent.is_terminating());
    let mut rest = parent.clone().without_bookkeeping().into_value();
    let stored = rest["status"].take();
    let theirs =
        stored.as_object().into_iter().flatten().filter(|(name, _)| status.get(name).is_none());
    let is_ours = |condition: &&Value| {
        status["conditions"]
            .as_array()
            .is_some_and(|ours| ours.iter().any(|it| it["type"] == condition["type"]))
    };
    let conditions =
        stored["conditions"].as_array().into_iter().flatten().filter(|it| !is_ours(it));
    serde_json::json!([
        generation,
        terminating,
        rest,
        theirs.collect::<Vec<_>>(),
        conditions.collect::<Vec<_>>()
    ])
}
