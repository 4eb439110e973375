//! The loop for one kind of parent.

mod conclude;
mod creation;
mod log;
mod measure;
mod pace;
mod start;
mod wiring;
mod worker;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, future::Either, stream};
use tokio::task::JoinSet;
use trimtab_core::{Object, ObjectKey};
use trimtab_runtime::Kind;

use self::worker::Worker;
use crate::{
    Error, Preview, Reconcile, Result, Trigger,
    component::Run,
    env::Env,
    metrics::GaugeShare,
    needs::{Declaration, child_kinds},
    outline::{Outline, StepOutline},
    parents::Membership,
};

/// Calls a [`Reconcile`] whenever a parent, one of its children or one of its inputs changes, and
/// reports each pass in the parent's status and events.
pub struct Controller<R> {
    reconcile: Arc<R>,
    trigger: Trigger,
    timeout: Duration,
    poll: Option<Duration>,
    steps: Vec<StepOutline>,
    only_builds: bool,
}

/// How far apart the first passes of a controller that polls are, on average.
const START_SPACING: Duration = Duration::from_millis(100);

/// Says that the controller's passes poll outside systems, at most this far apart. Its first passes
/// over unchanged parents are then spread over up to one such period.
pub fn polling<R>(controller: Controller<R>, period: Duration) -> Controller<R> {
    Controller { poll: Some(period), ..controller }
}

/// Says which steps the controller's passes run, for `explain`.
pub fn with_steps<R>(controller: Controller<R>, steps: Vec<StepOutline>) -> Controller<R> {
    Controller { steps, ..controller }
}

/// Says whether the controller's passes have no effect but through their [`Pass`](crate::Pass). If so,
/// a pass that is likely to change nothing may be a [trial](crate::internal::PassExt::is_trial).
pub fn only_building<R>(controller: Controller<R>, only_builds: bool) -> Controller<R> {
    Controller { only_builds, ..controller }
}

impl<R: Reconcile> Controller<R> {
    /// A controller whose passes may take five minutes.
    pub fn new(reconcile: R) -> Self {
        Self {
            reconcile: Arc::new(reconcile),
            trigger: Trigger::default(),
            timeout: Duration::from_secs(300),
            poll: None,
            steps: Vec::new(),
            only_builds: false,
        }
    }

    /// How long a pass may take before it is cut off and reported.
    #[must_use]
    pub fn pass_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets `trigger` queue parents.
    #[must_use]
    pub fn triggered_by(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }
}

#[async_trait]
impl<R: Reconcile> Run for Controller<R> {
    fn declare(&self) -> Result<Declaration> {
        let (kind, manager) = (Kind::of::<R::Parent>(), self.reconcile.field_manager());
        let needs = self.reconcile.needs()?;
        let outline = Outline {
            kind: kind.clone(),
            manager: manager.map(str::to_owned),
            children: child_kinds(&needs),
            steps: self.steps.clone(),
            blank_status: self.reconcile.blank_status(),
        };
        Ok(Declaration {
            parents: vec![(kind.clone(), manager.map(str::to_owned))],
            with_conditions: self
                .reconcile
                .writes_conditions()
                .then_some(kind)
                .into_iter()
                .collect(),
            checks: Vec::new(),
            outlines: vec![outline],
            needs,
        })
    }

    async fn run(&self, env: Env) -> Result<()> {
        let worker =
            Worker::new(self.reconcile.clone(), self.timeout, self.only_builds, env.clone())?;
        let worker = Arc::new(worker.paced(&self.steps).with_trials());
        let _wiring = wiring::connect(&worker.shared, &self.trigger);
        let start = async { tokio::try_join!(worker.shared.warm_up(), worker.lead().map(Ok)) };
        let Some(started) = env.tasks.until_stopping(start).await else { return Ok(()) };
        started?;

        let (queue, metrics) = (&worker.shared.queue, &worker.shared.metrics);
        if let Some(period) = self.poll {
            queue.spread(START_SPACING, period);
        }
        let mut parked = worker.shared.parked.subscribe();
        let _workers = GaugeShare::new(&metrics.workers, env.concurrency);
        let mut depth = GaugeShare::new(&metrics.depth, 0);
        let mut passes = JoinSet::new();
        loop {
            depth.set(queue.depth());
            let running = passes.len();
            // Each outside system bounds its own, so that one which hangs takes no others' turns.
            let working = running.saturating_sub(*parked.borrow_and_update());
            // One pass needs no shared thread, so controllers that hang hold up no other.
            let next = async {
                let thread = if running == 0 { None } else { env.tasks.shared_thread().await };
                (thread, queue.next().await)
            };
            tokio::select! {
                biased;
                () = env.tasks.stopping() => break,
                Some(_) = passes.join_next() => {}
                (thread, (key, priority, waited)) = next, if working < env.concurrency => {
                    metrics.adds.inc();
                    metrics.queue_time.observe(waited.as_secs_f64());
                    passes.spawn(env.tasks.track(worker.clone().serve(key, priority, thread)));
                }
                _ = parked.changed(), if working >= env.concurrency => {}
                // Keeps the depth current while no pass can start.
                () = tokio::time::sleep(Duration::from_secs(1)), if running > 0 => {}
            }
        }
        while passes.join_next().await.is_some() {}
        Ok(())
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let worker =
            Worker::new(self.reconcile.clone(), self.timeout, self.only_builds, env.clone())?;
        let (kind, given) = (Kind::of::<R::Parent>(), env.given.clone().unwrap_or_default());
        let stored = &worker.shared.parents;
        let has_inputs = worker.inputs().iter().any(|kind| given.of(kind).next().is_some());
        let mut parents = BTreeMap::new();
        if !given.unserved.contains(&kind) && (has_inputs || !given.is_exclusive) {
            if !stored.store().synced().await? {
                return Err(Error::from(trimtab_runtime::Error::NotServed(kind)));
            }
            parents.extend(stored.all().into_iter().map(|it| (it.key(), Either::Left(it))));
        }
        let is_ours = |parent: &&Object| {
            env.cache.scope().includes(parent.key().namespace.as_deref())
                && matches!(stored.membership(parent), Membership::Member | Membership::Leaving)
        };
        parents.extend(
            given.of(&kind).filter(is_ours).map(|it| (it.key().clone(), Either::Right(it.clone()))),
        );
        let is_named = |key: &ObjectKey| match only.map(|only| only.split_once('/').ok_or(only)) {
            None => true,
            Some(Ok((namespace, name))) => {
                key.namespace.as_deref() == Some(namespace) && key.name == name
            }
            Some(Err(name)) => key.name == name,
        };
        parents.retain(|key, _| is_named(key));
        let previews = stream::iter(parents.into_values()).map(|parent| match parent {
            Either::Left(stored) => worker.preview(stored.object(), given.is_exclusive),
            Either::Right(given) => worker.preview(given, false),
        });
        Ok(previews.buffered(env.concurrency).concat().await)
    }
}

impl<R> fmt::Debug for Controller<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Controller<{}>", std::any::type_name::<R>())
    }
}
