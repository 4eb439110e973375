//! One pass over one parent.

mod prune;
mod schedule;
mod step;
mod teardown;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_controller::{Error, Pass, Result};
use trimtab_core::{Object, ObjectKey, Owner};
use trimtab_runtime::{Convergence, Store, internal::SharedMemory};

pub(crate) use self::step::verdict;
use crate::{Context, Parent, graph::Graph};

/// What is kept about one parent between passes. Losing it costs a request or restarts a clock.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) memory: SharedMemory,
    /// Since when, and for which generation, each step with a timeout has waited.
    waiting: Mutex<HashMap<usize, (Option<i64>, Instant)>>,
}

/// What all contexts of one pass share.
pub(crate) struct Run<P, D> {
    pub(crate) graph: Arc<Graph<P, D>>,
    pub(crate) parent: P,
    pub(crate) pass: Pass,
    pub(crate) owner: Owner,
    pub(crate) live: Vec<Store>,
    pub(crate) state: Arc<State>,
    pub(crate) data: Mutex<D>,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// Which step desires each object.
    pub(crate) desired: HashMap<ObjectKey, usize>,
    /// The live children of the steps that have been applied or are switched off.
    pub(crate) children: HashMap<usize, Vec<Object>>,
    /// The steps whose `on_error` ran, and those that are ready or switched off.
    pub(crate) failed: HashSet<usize>,
    pub(crate) ready: HashSet<usize>,
    /// The children that were handed to the default delete hook.
    pub(crate) condemned: HashSet<ObjectKey>,
    /// The deletes in each step's plan, before its hooks had their say.
    pub(crate) proposed: HashMap<usize, Vec<ObjectKey>>,
    /// What is not to be deleted after all.
    pub(crate) spared: HashSet<ObjectKey>,
    /// In a preview: the steps that may not dry-run, and those whose outcome is uncertain.
    pub(crate) local: HashSet<usize>,
    pub(crate) unsettled: HashSet<usize>,
}

impl<P, D> Run<P, D> {
    pub(crate) fn context(
        graph: Arc<Graph<P, D>>,
        parent: P,
        data: D,
        state: Arc<State>,
        pass: Pass,
        live: Vec<Store>,
    ) -> Context<P, D> {
        let owner = Owner::parent(pass.field_manager(), pass.parent());
        let run = Self {
            graph,
            parent,
            pass,
            owner,
            live,
            state,
            data: data.into(),
            progress: Mutex::default(),
        };
        Context { run: Arc::new(run), step: None }
    }

    pub(crate) fn finalizer(&self) -> String {
        self.graph.finalizer.clone().unwrap_or_else(|| default_finalizer(&self.pass))
    }
}

fn default_finalizer(pass: &Pass) -> String {
    format!("trimtab.dev/{}", pass.field_manager())
}

/// Our finalizers on the parent. The default one stays ours after another has been chosen.
fn held_finalizers<P, D>(graph: &Graph<P, D>, pass: &Pass) -> Vec<String> {
    let defaults = graph.former_managers.iter().map(|manager| format!("trimtab.dev/{manager}"));
    let ours = defaults.chain([default_finalizer(pass)]).chain(graph.finalizer.clone());
    ours.filter(|name| pass.parent().finalizers().any(|held| held == name)).collect()
}

pub(crate) async fn pass<P: Parent, D: Default + Send + 'static>(
    graph: Arc<Graph<P, D>>,
    parent: P,
    state: Arc<State>,
    pass: Pass,
) -> Result<()> {
    let is_terminating = pass.parent().is_terminating();
    let finalizers = held_finalizers(&graph, &pass);
    let live = match pass.children() {
        Some(_) if is_terminating && finalizers.is_empty() => return Ok(()),
        Some((watched, _)) if !is_terminating => watched.to_vec(),
        // Once the finalizer is gone nobody looks again, so a teardown trusts no cache.
        _ => {
            let owner = Owner::parent(pass.field_manager(), pass.parent());
            Convergence::list(pass.cluster(), &owner, &graph.needs.child_kinds(), &pass.scope())
                .await?
        }
    };
    let cx = Run::context(graph, parent, D::default(), state, pass, live);
    if is_terminating {
        let result = teardown::run(&cx, &finalizers).await;
        return result.map_err(|error| {
            if error.is_wait() { error.with_reason("Terminating") } else { error }
        });
    }
    let stops = converge(&cx).await.unwrap_or_else(|stop| vec![stop]);
    let (failures, mut stops): (Vec<_>, Vec<_>) = stops.into_iter().partition(is_failure);
    match Error::join(failures) {
        Some(failure) if cx.is_preview() => stops.push(failure),
        // A step that waits still does so after the failure of another is swallowed.
        Some(failure) => stops.extend(cx.run.graph.hooks.on_error(&cx, failure).await.err()),
        None => {}
    }
    Error::join(stops).map_or(Ok(()), Err)
}

/// Returns the waits and failures of the steps.
async fn converge<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<Vec<Error>> {
    let graph = &cx.run.graph;
    if graph.has_cleanup() {
        cx.pass().add_finalizer(&cx.run.finalizer()).await?;
    }
    graph.hooks.configure(cx).await?;
    graph.hooks.read(cx).await?;

    let mut stops = schedule::run(cx).await?;
    // A child that a failing step still needs may be one that another step has stopped desiring.
    if stops.iter().all(Error::is_wait) {
        stops.extend(prune::run(cx).await.err());
    }
    if !stops.is_empty() {
        return Ok(stops);
    }
    let desired: HashSet<_> = cx.run.progress.lock().desired.keys().cloned().collect();
    cx.run.state.memory.retain(|key| desired.contains(key));
    if !cx.is_preview() {
        graph.hooks.on_success(cx).await?;
    }
    Ok(stops)
}

/// A wait is no failure, and a lost race with another writer is none that a hook should swallow.
fn is_failure(error: &Error) -> bool {
    !error.is_wait() && !matches!(error.downcast_ref(), Some(trimtab_runtime::Error::Stale(_)))
}
