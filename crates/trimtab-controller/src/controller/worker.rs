//! Serves one entry of the queue: the pass, then its report.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tracing::Instrument;
use trimtab_core::{Object, ObjectKey};
use trimtab_runtime::{Cached, Kind, Kubernetes, internal::is_outdated};

use super::{conclude::History, wiring::Shared};
use crate::{
    Error, Pass, Preview, Reconcile, Result,
    env::Env,
    gate::Gate,
    metrics::{ControllerMetrics, GaugeShare},
    needs::child_kinds,
    outline::StepOutline,
    parents::Membership,
    pass::{Inner, Mode, Notes, Watched},
    preview::empty_preview,
    queue::{Next, Priority, Queue},
    reader::{Read, Reader},
    report::is_paused,
    rollout::{Rollout, Turn},
    spans,
};

/// How soon a parent is tried again that could not be read.
const CONFIRM_AGAIN: Duration = Duration::from_secs(1);

pub(super) struct Worker<R: Reconcile> {
    pub(super) shared: Arc<Shared>,
    reconcile: Arc<R>,
    timeout: Duration,
    inputs: Arc<[Kind]>,
    blank_status: Value,
    /// Set if its restarts are paced.
    pacing: Option<Pacing>,
    /// The cluster for trials, if its passes can be tried.
    for_trials: Option<Kubernetes>,
    /// A parent's record is taken out during its pass.
    records: Mutex<HashMap<ObjectKey, Box<Record<R::State>>>>,
}

struct Pacing {
    rollout: Arc<Rollout>,
    steps: Vec<StepOutline>,
    /// For the previews that precede paced passes.
    read_only: Kubernetes,
}

/// What is kept about one parent between passes.
#[derive(Default)]
struct Record<S> {
    uid: Option<String>,
    state: Arc<UserState<S>>,
    history: History,
    /// What the last pass read, which wakes the parent for as long as it is kept.
    reads: Vec<Arc<Read>>,
    turn: Option<Box<Turn>>,
}

/// A [`Reconcile::State`]. Its `Default` and its `Drop` are users' code, and may panic.
#[derive(Default)]
struct UserState<S>(OnceLock<S>);

impl<S> Drop for UserState<S> {
    fn drop(&mut self) {
        // The panic hook has printed it, and there is no parent left to report it on.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.0.take())));
    }
}

/// Keeps a key running in the queue until its pass has been reported and its thread has ended, so
/// that no second pass runs beside one that blocks past its timeout.
struct Running {
    queue: Arc<Queue<ObjectKey>>,
    key: ObjectKey,
    next: Mutex<Next>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.queue.done(self.key.clone(), *self.next.get_mut());
    }
}

impl<R: Reconcile> Worker<R> {
    pub(super) fn new(
        reconcile: Arc<R>,
        timeout: Duration,
        only_builds: bool,
        env: Env,
    ) -> Result<Self> {
        let (needs, kind) = (reconcile.needs()?, Kind::of::<R::Parent>());
        let mut name = kind.resource().kind.to_lowercase();
        name.extend(reconcile.field_manager().map(|manager| format!("-{manager}")));
        let shared = Shared {
            manager: reconcile.field_manager().unwrap_or(&env.operator).to_owned(),
            writes_conditions: reconcile.writes_conditions(),
            only_builds,
            parents: (env.parents)(&kind),
            children: child_kinds(&needs).iter().map(|kind| env.children(kind)).collect(),
            queue: Arc::new(Queue::new()),
            metrics: ControllerMetrics::new(&env.metrics, &name, reconcile.writes_conditions()),
            parked: Default::default(),
            writers: RandomState::new(),
            orphaning: Mutex::default(),
            env,
        };
        Ok(Self {
            shared: shared.into(),
            timeout,
            inputs: needs.inputs.into(),
            blank_status: reconcile.blank_status(),
            pacing: None,
            for_trials: None,
            records: Mutex::default(),
            reconcile,
        })
    }

    /// Has it take part in the operator's paced rollout, if there is one. Only steps can wait for that.
    pub(super) fn paced(self, steps: &[StepOutline]) -> Self {
        let env = &self.shared.env;
        let pacing = env.rollout.clone().filter(|_| !steps.is_empty()).map(|rollout| Pacing {
            rollout,
            steps: steps.to_vec(),
            read_only: env.read_only_cluster(),
        });
        Self { pacing, ..self }
    }

    /// A paced pass decides what is held back, which a stale parent must have no part in.
    pub(super) fn with_trials(self) -> Self {
        let can_try = self.shared.only_builds && self.pacing.is_none();
        Self { for_trials: can_try.then(|| self.shared.env.read_only_cluster()), ..self }
    }

    /// Waits until this process leads, and knows all that every pass would have to ask for.
    pub(super) async fn lead(&self) {
        self.shared.env.leading.cancelled().await;
        if self.for_trials.is_none() {
            self.shared.confirm_all().await;
        }
        if let Some(pacing) = &self.pacing {
            pacing.rollout.loaded().await;
        }
    }

    pub(super) async fn serve(
        self: Arc<Self>,
        key: ObjectKey,
        priority: Priority,
        _thread: Option<OwnedSemaphorePermit>,
    ) {
        let (shared, parents) = (&*self.shared, &self.shared.parents);
        let running = Running { queue: shared.queue.clone(), key, next: Mutex::default() };
        let (running, start) = (Arc::new(running), Instant::now());
        let key = &running.key;
        let (mode, cluster, parent) = match &self.for_trials {
            Some(read_only) if !shared.is_confirmed() && self.looks_quiet(key, priority) => {
                (Mode::Trial, read_only, Ok(parents.get(key)))
            }
            _ => (Mode::Real, &shared.env.cluster, shared.confirmed_parent(key).await),
        };
        let parent = match parent {
            Ok(parent) => parent.map(|parent| parent.object()),
            Err(error) => {
                tracing::warn!(parent = %key, "cannot tell whether it is still as it was listed: {error}");
                let delay = error.delay().unwrap_or_default().max(CONFIRM_AGAIN);
                *running.next.lock() = Next { timer: Some((delay, Priority::Change)), hold: delay };
                return;
            }
        };
        let parent = parent.filter(|parent| parents.membership(parent) != Membership::Foreign);

        let mut record = self.records.lock().remove(key);
        let uid = parent.as_ref().and_then(Object::uid).map(str::to_owned);
        if let Some(mut gone) = record.take_if(|record| record.uid != uid) {
            gone.turn.take().into_iter().for_each(|turn| turn.end());
            let forget = async move {
                drop(gone);
                Ok(())
            };
            let _ = shared.env.tasks.isolate(forget, self.timeout).await;
        }
        let Some(parent) = parent else { return };
        if record.is_none() && !parent.is_terminating() && parents.admit(&parent).is_err() {
            return;
        }
        let mut record = record.unwrap_or_else(|| Box::new(Record { uid, ..Record::default() }));

        let _active = GaugeShare::new(&shared.metrics.active, 1);
        let pass = self.begin(parent, mode, cluster);
        let next = async {
            if let Some(pacing) = &self.pacing {
                Box::pin(self.pace(pacing, &mut record.turn, &pass, running.clone())).await;
            }
            let result = self.call(&pass, record.state.clone(), running.clone()).await;
            record.reads = pass.0.reader.take_reads();
            record.turn.iter_mut().for_each(|turn| turn.report(&pass, result.as_ref().err()));
            let next = record.history.conclude(shared, &pass, result, start).await;
            if let Some(turn) = &mut record.turn
                && let Some(stored) = parents.get(key)
            {
                turn.stored(&stored.object());
            }
            next
        };
        let next = next.instrument(spans::pass(key)).await;
        *running.next.lock() = next;
        self.records.lock().insert(key.clone(), record);
    }

    /// Whether a pass is likely to change nothing. A standby's queue holds every change since its
    /// start, most of which the leader has served.
    fn looks_quiet(&self, key: &ObjectKey, priority: Priority) -> bool {
        let is_settled = |parent: Cached| !parent.is_terminating() && !is_outdated(&parent);
        priority == Priority::Routine
            || (!self.records.lock().contains_key(key)
                && self.shared.parents.get(key).is_some_and(is_settled))
    }

    /// Tells `pass` what it has to hold back, which takes a preview while the parent is paced.
    async fn pace(
        &self,
        pacing: &Pacing,
        turn: &mut Option<Box<Turn>>,
        pass: &Pass,
        running: Arc<Running>,
    ) {
        let parent = pass.parent();
        let new =
            || Turn::new(pacing.rollout.clone(), parent, Arc::new(self.waker(parent.key()))).into();
        let turn = turn.get_or_insert_with(new);
        if turn.is_paced(parent) {
            let preview = self.begin(parent.clone(), Mode::Preview, &pacing.read_only);
            let previews = self.previews(&preview, running).await;
            let metadata = &parent.value()["metadata"];
            let inputs =
                (preview.0.reader.fingerprint(), &metadata["labels"], &metadata["annotations"]);
            let inputs = self.shared.writers.hash_one(inputs);
            pass.0.notes.lock().hold = turn.review(&previews, &pacing.steps, inputs);
        }
    }

    /// With `if_affected`, there is none for a parent that reads no given object.
    pub(super) async fn preview(&self, parent: Object, if_affected: bool) -> Vec<Preview> {
        let pass = self.begin(parent, Mode::Preview, &self.shared.env.cluster);
        let previews = self.previews(&pass, ()).await;
        let is_affected = pass.0.reader.has_read_given.load(Ordering::Relaxed);
        if is_affected || !if_affected { previews } else { Vec::new() }
    }

    pub(super) fn inputs(&self) -> &[Kind] {
        &self.inputs
    }

    async fn previews(&self, pass: &Pass, guard: impl Send + 'static) -> Vec<Preview> {
        let result = match is_paused(pass.parent()) {
            true => Err(Error::wait("it is paused, so its changes are not previewed")),
            false => self.call(pass, Arc::default(), guard).await,
        };
        let Notes { mut previews, operations, .. } = std::mem::take(&mut *pass.0.notes.lock());
        let stop = result.err().filter(|_| previews.iter().all(|preview| preview.stop.is_none()));
        previews.push(Preview { stop, ..empty_preview(pass.parent().key(), "") });
        for (step, operation) in operations {
            let of_step = previews.iter().position(|preview| preview.step == step);
            let at = of_step.unwrap_or(previews.len() - 1);
            previews[at].operations.push(operation);
        }
        previews
    }

    /// Queues the parent, for as long as the controller runs.
    fn waker(&self, key: &ObjectKey) -> impl Fn() + Send + Sync + use<R> {
        let (key, queue) = (key.clone(), Arc::downgrade(&self.shared.queue));
        move || queue.upgrade().iter().for_each(|it| it.push(key.clone(), Priority::Change))
    }

    fn begin(&self, parent: Object, mode: Mode, cluster: &Kubernetes) -> Pass {
        let Shared { env, manager, parents, children, orphaning, .. } = &*self.shared;
        let watched = Watched {
            parents: parents.clone(),
            children: children.clone(),
            writer: self.shared.writer(parent.key()),
            gate: if mode == Mode::Trial { Gate::closed() } else { env.gate.clone() },
            recorded: env.metrics.recorded.clone(),
            parked: self.shared.parked.clone(),
            leaving: !parent.is_terminating()
                && !is_paused(&parent)
                && parents.membership(&parent) == Membership::Leaving,
            saw_orphaning: parent.uid().is_some_and(|uid| orphaning.lock().contains(uid)),
            mode,
        };
        let (namespace, wake) = (parent.key().namespace.as_deref(), self.waker(parent.key()));
        let mut reader = Reader::subscribing(&env.cache, &self.inputs, namespace, wake);
        reader.given.clone_from(&env.given);
        let parent = if watched.leaving { as_deleted(parent) } else { parent };
        let mut pass = Inner::new(cluster.clone(), &env.operator, manager, parent, reader);
        (pass.scope, pass.watched) = (env.cache.scope().clone(), Some(watched));
        // The CRD may require fields of the status that no hook has set yet.
        for (name, blank) in self.blank_status.as_object().into_iter().flatten() {
            let status = &mut pass.notes.get_mut().status;
            if (status.is_null() || status.is_object()) && status[name].is_null() {
                status[name] = blank.clone();
            }
        }
        Pass(Arc::new(pass))
    }

    /// Calls the user's function, on a thread that keeps `guard` until it ends.
    async fn call(
        &self,
        pass: &Pass,
        state: Arc<UserState<R::State>>,
        guard: impl Send + 'static,
    ) -> Result<()> {
        if is_paused(pass.parent()) {
            return Ok(());
        }
        let (reconcile, pass) = (self.reconcile.clone(), pass.clone());
        let checks = self.shared.env.checks.clone();
        let work = async move {
            let _guard = guard;
            if !pass.parent().is_terminating() {
                checks.iter().try_for_each(|check| check.0(pass.parent()))?;
            }
            let (parent, state) = (decode(pass.parent())?, state.0.get_or_init(Default::default));
            Box::pin(reconcile.reconcile(parent, state, pass)).await
        };
        self.shared.env.tasks.isolate(work, self.timeout).await
    }
}

fn decode<P: serde::de::DeserializeOwned>(parent: &Object) -> Result<P> {
    parent.parse().map_err(|error| match parent.is_terminating() {
        true => Error::permanent(format!("{error}, or remove its finalizer to skip the cleanup"))
            .with_reason("Invalid"),
        false => error.into(),
    })
}

/// Makes a [leaving](Membership::Leaving) parent look deleted, so that any reconcile function cleans
/// up and removes its finalizers. [`Pass::is_leaving`] tells the two apart.
fn as_deleted(parent: Object) -> Object {
    let mut value = parent.value().clone();
    value["metadata"]["deletionTimestamp"] = value["metadata"]["creationTimestamp"].clone();
    Object::new(value).unwrap_or(parent)
}
