//! A scenario's view of one run, and the comparisons made during it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::baseline::{Baseline, OUTSIDE};
use crate::{
    BoxError, Cluster, Identity, Result, Seed, Snapshot, Tap,
    error::Action,
    snapshot::{Kinds, Scrubber},
    wait::DEADLINE,
};

/// What all runs of one sweep share.
pub(super) struct Settings {
    pub(super) cluster: Cluster,
    pub(super) operator: Callback<Client, ()>,
    pub(super) identity: Option<Identity>,
    pub(super) outside: Option<Callback<Run, Value>>,
    pub(super) normalize: Box<dyn Fn(&mut Value) + Send + Sync>,
    pub(super) parents: Option<ApiResource>,
    pub(super) sample: Option<(usize, Seed)>,
    pub(super) concurrency: usize,
    pub(super) settle: Duration,
    pub(super) patience: Duration,
    pub(super) kinds: Mutex<Option<Kinds>>,
}

type Callback<In, Out> = Box<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// One run of a [`Sweep`](crate::Sweep)'s scenario.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use trimtab_testkit::{BoxError, Run, until};
/// async fn scenario(run: Run) -> Result<(), BoxError> {
///     let maps = kube::Api::<ConfigMap>::default_namespaced(run.client());
///     until(&maps, "settings", |_| true).await;
///     run.checkpoint("created").await
/// }
/// ```
#[derive(Clone)]
pub struct Run(Arc<Inner>);

struct Inner {
    sweep: Arc<Settings>,
    /// Absent in a clean run.
    baseline: Option<Arc<Baseline>>,
    client: Client,
    /// One for each start of the operator.
    taps: Mutex<Vec<Tap>>,
    states: Mutex<Vec<(String, Snapshot)>>,
    /// The state in which the deletion cut the scenario short.
    at_crash: OnceLock<Snapshot>,
}

impl Run {
    /// A client with every permission, whose default namespace is this run's. It is never cut off.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// The namespace of this run.
    pub fn namespace(&self) -> &str {
        self.0.client.default_namespace()
    }

    /// Waits until the operator is quiet, and compares the state with that of the clean run here.
    ///
    /// # Errors
    ///
    /// If they differ, or `name` was used before. Pass the error on with `?`.
    pub async fn checkpoint(&self, name: &str) -> Result<(), BoxError> {
        self.settle_at(name, false).await
    }

    pub(super) async fn new(sweep: Arc<Settings>, baseline: Option<Arc<Baseline>>) -> Result<Self> {
        let client = sweep.cluster.client_in(&sweep.cluster.namespace().await?);
        let (taps, states, at_crash) = Default::default();
        Ok(Self(Arc::new(Inner { sweep, baseline, client, taps, states, at_crash })))
    }

    /// The tap for the operator's next start. The run is not quiet until that has sent a request.
    pub(super) fn next_tap(&self) -> Tap {
        let Settings { cluster, identity, .. } = &*self.0.sweep;
        let tap = identity.as_ref().map_or_else(|| cluster.tap(), Identity::tap).keep_written();
        self.0.taps.lock().push(tap.clone());
        tap
    }

    pub(super) fn states(&self) -> Vec<(String, Snapshot)> {
        self.0.states.lock().clone()
    }

    /// Every version of every object that the operator has written.
    pub(super) fn written(&self) -> Vec<(String, Value)> {
        let mut objects: Vec<_> = self.0.taps.lock().iter().flat_map(Tap::written).collect();
        objects.iter_mut().for_each(&self.0.sweep.normalize);
        let scrubber = Scrubber::new(self.namespace(), &objects);
        objects.into_iter().map(|object| scrubber.scrub(object)).collect()
    }

    /// Deletes the parents before the scenario has ended.
    pub(super) async fn delete_early(&self) -> Result<()> {
        if self.0.baseline.as_ref().is_some_and(|baseline| baseline.has_survivors()) {
            let state = self.state().await?;
            self.0.at_crash.get_or_init(|| state);
        }
        self.delete_parents().await.map(drop)
    }

    /// Deletes the parents, and returns how many there still were.
    async fn delete_parents(&self) -> Result<usize> {
        let Some(kind) = &self.0.sweep.parents else { return Ok(0) };
        let parents = Api::<DynamicObject>::default_namespaced_with(self.client(), kind);
        let deleted = parents.delete_collection(&Default::default(), &ListParams::default()).await;
        let deleted = deleted.action(format_args!("delete the {}", kind.plural))?;
        Ok(deleted.left().map_or(0, |list| list.items.len()))
    }

    pub(super) async fn finish_deletion(&self) -> Result<(), BoxError> {
        self.delete_parents().await?;
        self.settle_at("the end of the deletion", true).await
    }

    async fn settle_at(&self, name: &str, deleting: bool) -> Result<(), BoxError> {
        if self.0.states.lock().iter().any(|(used, _)| used == name) {
            return Err(format!("two checkpoints are named {name:?}; rename one").into());
        }
        let Inner { sweep, baseline, .. } = &*self.0;
        let patience = if baseline.is_some() { sweep.patience } else { DEADLINE };
        let start = Instant::now();
        let (mut previous, mut difference) = (None, None);
        loop {
            if let Some(state) = self.quiet_state().await? {
                let verdict = match baseline {
                    Some(baseline) => {
                        baseline.check_generated(&self.written())?;
                        baseline.compare(name, &state, self.0.at_crash.get())
                    }
                    // With nothing to compare with, only standing still shows the end.
                    None => match previous.replace(state.clone()).map(|p| p.diff(&state)) {
                        Some(None) => Ok(()),
                        diff => Err(format!(
                            "the state at {name:?} keeps changing:\n{}",
                            diff.flatten().unwrap_or_default()
                        )),
                    },
                };
                // Deleting again catches a parent whose creation was under way at the crash.
                let remaining = if deleting { self.delete_parents().await? } else { 0 };
                match verdict {
                    Ok(()) if remaining == 0 => {
                        self.0.states.lock().push((name.to_owned(), state));
                        return Ok(());
                    }
                    Ok(()) => difference = Some(format!("the deletion hangs, leaving:\n{state}")),
                    Err(problem) => difference = Some(problem),
                }
                if start.elapsed() > patience {
                    break;
                }
            } else if start.elapsed() > patience.max(DEADLINE) {
                break;
            }
        }
        Err(difference.unwrap_or_else(|| self.why_not_quiet(name)).into())
    }

    /// The state, if the operator wrote nothing for a while before it was read, nor during that.
    async fn quiet_state(&self) -> Result<Option<Snapshot>> {
        let sweep = &self.0.sweep;
        let activity = || {
            let taps = self.0.taps.lock();
            Some((taps.len(), taps.last()?.writes_if_idle()?))
        };
        let Some(before) = activity() else {
            sleep(sweep.settle / 10).await;
            return Ok(None);
        };
        sleep(sweep.settle).await;
        if activity() != Some(before) {
            return Ok(None);
        }
        let state = self.state().await?;
        Ok((activity() == Some(before)).then_some(state))
    }

    async fn state(&self) -> Result<Snapshot> {
        let Inner { sweep, baseline, client, .. } = &*self.0;
        // The clean runs have met every kind that the scenario and the operator install.
        let known = baseline.as_ref().and_then(|_| sweep.kinds.lock().clone());
        let kinds = Kinds::discover(client, known).await?;
        *sweep.kinds.lock() = Some(kinds.clone());
        let mut state = Snapshot::take(client, self.namespace(), &kinds, &sweep.normalize).await?;
        if let Some(observe) = &sweep.outside {
            let outside = Scrubber::new(self.namespace(), &[]).mask(observe(self.clone()).await);
            state.objects.insert(OUTSIDE.into(), outside);
        }
        Ok(state)
    }

    fn why_not_quiet(&self, name: &str) -> String {
        match self.0.taps.lock().last().and_then(|tap| tap.requests().pop()) {
            Some(last) => format!("the operator never fell quiet at {name:?}; it last sent {last}"),
            None => "the operator sent no request; it must use the client that it is given".into(),
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
