//! The part of a pass that only trimtab's other crates use.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};
use tracing::Instrument;
use trimtab_core::{Object, internal::text::printable};
use trimtab_runtime::{
    Error as RuntimeError, Kind, Kubernetes, Runtime, Scope, Store,
    internal::{Writer, patch, record},
};

use crate::{
    Error, Pass, Preview, Result,
    finalizer::{Annotations, set_annotations},
    gate::Gate,
    outside::Outside,
    pass::{Inner, Mode, Notes, StepEnd, StepNote, is_orphaning},
    reader::{Reader, Source},
    rollout::Pending,
    spans,
};

/// How often a write that insists is tried.
const INSISTENCE: usize = 5;

/// Counts a pass as waiting for an outside system, until it is dropped.
pub struct Parked(Option<watch::Sender<usize>>);

impl Drop for Parked {
    fn drop(&mut self) {
        self.0.iter().for_each(|count| count.send_modify(|parked| *parked -= 1));
    }
}

/// What the reconciler and the syncer need of a [`Pass`].
// Otherwise its implementation would show in the API of `Pass`.
#[doc(hidden)]
pub trait PassExt {
    /// A pass in someone else's loop. It reads straight from the server, subscribes to nothing,
    /// and leaves the parent's status and finalizers to its host.
    fn detached(
        cluster: Kubernetes,
        operator: &str,
        manager: &str,
        parent: Object,
        scope: Scope,
    ) -> Self;

    /// A pass without a cluster, for unit tests. Reads find `inputs`, and the client refuses every
    /// request. It panics outside a Tokio runtime.
    fn fixed(parent: Object, inputs: Vec<Object>) -> Self;

    /// Whether this pass goes by a cache that may be stale, and so can have no effect. If it finds
    /// anything to do or to report, a real pass follows.
    fn is_trial(&self) -> bool;

    /// Call before anything that a trial cannot do. Says whether this is one.
    fn ends_trial(&self) -> bool;

    /// Reads its inputs.
    fn reader(&self) -> &Reader;

    /// The watched children of each declared kind, and who this pass is to those stores. `None`
    /// outside a controller.
    fn children(&self) -> Option<(&[Store], Writer)>;

    /// Awaits one step's `work` in a span, and notes how it went for the log and the metrics.
    fn run_step<T: Send>(
        &self,
        step: &str,
        work: impl Future<Output = T> + Send,
        error_of: fn(&T) -> Option<&Error>,
    ) -> impl Future<Output = T> + Send;

    /// Awaits `work` while this process leads, and reports it. A preview only reports it.
    fn perform(
        &self,
        step: &str,
        description: &str,
        work: impl Future<Output = Result<()>> + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Reports an operation that was made without [`perform`](Self::perform), or in a preview would be.
    fn performed(&self, step: &str, description: &str);

    /// Makes calls to systems outside the cluster.
    fn outside(&self) -> Outside;

    /// Lets the controller start another pass, for as long as this one waits for an outside system.
    fn park(&self) -> Parked;

    /// Says that a wait of this pass is only for its turn. The status then stays as it is, unless
    /// there is news.
    fn defer(&self);

    /// Brings the next routine pass forward, and bounds the backoff.
    fn poll_within(&self, period: Duration);

    /// Says whether the parent is this controller's. If not, it gets no conditions, and loses those
    /// that it has along with the status fields that are withdrawn.
    fn set_claimed(&self, is_claimed: bool);

    /// Whether the parent has yet to get its turn in a paced rollout.
    fn is_paced(&self) -> bool;

    /// Whether a change or an operation has to wait for that turn. If so, it is reported.
    fn holds_back(&self, pending: impl FnOnce() -> Option<Pending>) -> bool;

    /// Whether anything has had to so far.
    fn has_held_back(&self) -> bool;

    /// Says that a step waits only because a hook of the user's holds a change.
    fn set_held_by_hook(&self, step: &str);

    /// Says that every step has applied all that it desires, ready or not.
    fn set_all_applied(&self);

    /// The parent after this pass's own writes to it.
    fn current(&self) -> Object;

    /// Sets and removes the annotations that `edit` names for the [`current`](Self::current) parent.
    /// Outside a controller, and in a preview, it does nothing.
    ///
    /// If the parent has changed, that is a stale pass. With `insist`, the write is made all the
    /// same, on the parent as it is now.
    fn annotate(
        &self,
        edit: impl Fn(&Object) -> Result<Annotations> + Send + Sync,
        insist: bool,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Reports what a step would change.
    fn previewed(&self, preview: Preview);

    /// The shortest delay that was asked for.
    fn requeue(&self) -> Option<Duration>;

    /// Whether the parent was seen to be deleted with `--cascade=orphan`. Kubernetes shows that
    /// only for a moment, so `false` proves nothing.
    fn is_orphaning(&self) -> bool;

    /// Fails if the cache knows the parent to be deleted by now. With `ask`, which is for the moment
    /// before something that cannot be undone, it asks the server, and fails for a new spec too.
    /// In a trial it always fails.
    fn confirm_parent(&self, ask: bool) -> impl Future<Output = Result<()>> + Send;
}

impl PassExt for Pass {
    fn detached(
        cluster: Kubernetes,
        operator: &str,
        manager: &str,
        parent: Object,
        scope: Scope,
    ) -> Self {
        let source = Source::Server(cluster.clone(), scope.clone());
        let reader = Reader::new(source, parent.key().namespace.as_deref());
        Self(Arc::new(Inner { scope, ..Inner::new(cluster, operator, manager, parent, reader) }))
    }

    fn fixed(parent: Object, inputs: Vec<Object>) -> Self {
        let refuse = tower::service_fn(|_: http::Request<kube::client::Body>| async {
            let error = std::io::Error::other("this test has no cluster");
            Err::<http::Response<kube::client::Body>, _>(error)
        });
        let cluster = Kubernetes::new(kube::Client::new(refuse, "default"));
        let reader = Reader::new(Source::Fixed(inputs), parent.key().namespace.as_deref());
        Self(Arc::new(Inner::new(cluster, "test", "test", parent, reader)))
    }

    fn is_trial(&self) -> bool {
        self.0.watched.as_ref().is_some_and(|watched| watched.mode == Mode::Trial)
    }

    fn ends_trial(&self) -> bool {
        if self.is_trial() {
            self.0.notes.lock().is_inconclusive = true;
        }
        self.is_trial()
    }

    fn reader(&self) -> &Reader {
        &self.0.reader
    }

    fn children(&self) -> Option<(&[Store], Writer)> {
        self.0.watched.as_ref().map(|watched| (watched.children.as_slice(), watched.writer))
    }

    async fn run_step<T: Send>(
        &self,
        step: &str,
        work: impl Future<Output = T> + Send,
        error_of: fn(&T) -> Option<&Error>,
    ) -> T {
        let (span, start) = (spans::step(step), Instant::now());
        let note = StepNote { name: step.to_owned(), start, length: None, end: None };
        self.0.notes.lock().steps.push(note);
        let outcome = work.instrument(span.clone()).await;
        let error = error_of(&outcome);
        spans::end(&span, format_args!("step {step}"), error);
        let end = match error {
            None => StepEnd::Ready,
            Some(wait) if wait.is_wait() => {
                StepEnd::Waits { reason: wait.reason().to_owned(), message: wait.to_string() }
            }
            Some(_) => StepEnd::Failed,
        };
        if let Some(note) = self.0.notes.lock().steps.iter_mut().find(|note| note.name == step) {
            (note.length, note.end) = (Some(start.elapsed()), Some(end));
        }
        outcome
    }

    async fn perform(
        &self,
        step: &str,
        description: &str,
        work: impl Future<Output = Result<()>> + Send,
    ) -> Result<()> {
        self.ends_trial();
        if !self.is_preview() {
            self.outside().write(step, "perform", work).await?;
        }
        self.performed(step, description);
        Ok(())
    }

    fn performed(&self, step: &str, description: &str) {
        let description = printable(description).into_owned();
        if !self.is_preview() {
            tracing::info!("{description}");
        }
        self.0.notes.lock().operations.push((step.to_owned(), description));
    }

    fn outside(&self) -> Outside {
        Outside(self.0.watched.as_ref().map_or_else(Gate::opened, |watched| watched.gate.clone()))
    }

    fn park(&self) -> Parked {
        let count = self.0.watched.as_ref().map(|watched| watched.parked.clone());
        count.iter().for_each(|count| count.send_modify(|parked| *parked += 1));
        Parked(count)
    }

    fn defer(&self) {
        self.0.notes.lock().is_deferred = true;
    }

    fn poll_within(&self, period: Duration) {
        let poll = &mut self.0.notes.lock().poll;
        *poll = Some(poll.map_or(period, |earlier| earlier.min(period)));
    }

    fn set_claimed(&self, is_claimed: bool) {
        self.0.notes.lock().is_unclaimed = !is_claimed;
    }

    fn is_paced(&self) -> bool {
        self.0.notes.lock().hold.is_some()
    }

    fn holds_back(&self, pending: impl FnOnce() -> Option<Pending>) -> bool {
        let Notes { hold: Some(targets), held_back, .. } = &mut *self.0.notes.lock() else {
            return false;
        };
        let held = pending().filter(|it| it.is_disruptive || targets.contains(&it.target));
        held.map(|held| held_back.push(held)).is_some()
    }

    fn has_held_back(&self) -> bool {
        !self.0.notes.lock().held_back.is_empty()
    }

    fn set_held_by_hook(&self, step: &str) {
        self.0.notes.lock().held_by_hook.push(step.to_owned());
    }

    fn set_all_applied(&self) {
        self.0.notes.lock().is_all_applied = true;
    }

    fn current(&self) -> Object {
        self.0.notes.lock().written.clone().unwrap_or_else(|| self.parent().clone())
    }

    async fn annotate(
        &self,
        edit: impl Fn(&Object) -> Result<Annotations> + Send + Sync,
        insist: bool,
    ) -> Result<()> {
        let Some(watched) = self.0.watched.as_ref().filter(|watched| watched.mode != Mode::Preview)
        else {
            return Ok(());
        };
        let _writing = self.0.writing.lock().await;
        let (mut parent, mut stale) = (self.current(), None);
        for _ in 0..INSISTENCE {
            let Some(operation) = set_annotations(&parent, edit(&parent)?) else { break };
            let write =
                patch(self.cluster(), &parent, self.field_manager(), vec![operation], false);
            match record(watched.parents.store(), parent.key(), Some(watched.writer), write).await {
                // A parent that has changed otherwise too is left to the next pass.
                Ok(written) if stale.is_none() => self.0.notes.lock().written = Some(written),
                Ok(_) => {}
                Err(error @ RuntimeError::Stale(_)) if insist => {
                    let key = parent.key();
                    let now = self
                        .cluster()
                        .read(&Kind::from(&parent), key.namespace.as_deref(), &key.name)
                        .await?;
                    (parent, stale) = (
                        now.filter(|now| now.uid() == parent.uid()).ok_or(error.clone())?,
                        Some(error),
                    );
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            break;
        }
        stale.map_or(Ok(()), |stale| Err(stale.into()))
    }

    fn previewed(&self, preview: Preview) {
        self.0.notes.lock().previews.push(preview);
    }

    fn requeue(&self) -> Option<Duration> {
        self.0.notes.lock().requeue
    }

    fn is_orphaning(&self) -> bool {
        is_orphaning(self.parent()) || self.0.watched.as_ref().is_some_and(|it| it.saw_orphaning)
    }

    async fn confirm_parent(&self, ask: bool) -> Result<()> {
        let (parent, key) = (self.parent(), self.parent().key());
        // A preview writes nothing, and its parent may not be stored.
        let is_current = if self.is_preview() {
            true
        } else if self.ends_trial() {
            false
        } else if ask {
            let kind = Kind::from(parent);
            let now = self.cluster().read(&kind, key.namespace.as_deref(), &key.name).await?;
            now.is_some_and(|now| {
                (now.uid(), now.generation()) == (parent.uid(), parent.generation())
                    && !now.is_terminating()
            })
        } else {
            self.0.watched.as_ref().is_none_or(|watched| {
                let now = watched.parents.get(key);
                now.is_some_and(|now| now.uid() == parent.uid() && !now.is_terminating())
            })
        };
        if is_current {
            Ok(())
        } else {
            Err(RuntimeError::Stale(format!("reconcile {key}")).into())
        }
    }
}
