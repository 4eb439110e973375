//! What hooks work with.

mod defaults;
mod published;
mod reads;

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use kube::{Client, core::ObjectMeta};
use parking_lot::{Mutex, MutexGuard};
use trimtab_controller::{
    Error, Metric, Pass, Result,
    internal::{PassExt, Pending},
};
use trimtab_core::{ObjectKey, Owner};
use trimtab_runtime::Store;

use self::published::Published;
use crate::{
    Parent,
    graph::{Graph, Node},
    pass::Memory,
};

/// One pass, as one step or the parent's hooks see it. Cloning it is cheap.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, Parent};
/// /// The hooks of one pass share a counter.
/// async fn login<P: Parent>(cx: Context<P, u32>) -> Result<Secret> {
///     let given: Secret = cx.get("admin").await?;
///     cx.data(|copies| *copies += 1);
///     Ok(Secret { metadata: cx.metadata("-login"), data: given.data, ..Default::default() })
/// }
/// ```
pub struct Context<P, D = ()> {
    shared: Arc<Shared<P, D>>,
    /// `None` in the parent's hooks.
    step: Option<usize>,
    notes: Arc<Mutex<Notes>>,
}

/// What all contexts of one pass share.
struct Shared<P, D> {
    graph: Arc<Graph>,
    parent: P,
    pass: Pass,
    owner: Owner,
    live: Vec<Store>,
    memory: Arc<Memory>,
    data: Mutex<D>,
    published: Mutex<Published>,
}

/// What one step's default hooks find out, and their public signatures have no room to return.
#[derive(Default)]
pub(crate) struct Notes {
    /// The deletes in the result of `plan`, before the step's hooks could edit it.
    pub(crate) proposed_deletes: Vec<ObjectKey>,
    /// The children that `delete` has refused to delete.
    pub(crate) undeletable: HashSet<ObjectKey>,
    /// Whether the step has changed a child or evicted a Pod, which restarts its deadline.
    pub(crate) has_changed: bool,
    /// Whether one of its StatefulSets scales down, for which the others wait.
    pub(crate) is_scaling_down: bool,
    /// Whether it has called `perform`.
    pub(crate) has_performed: bool,
    /// Whether a paced rollout has held back one of its changes or operations.
    pub(crate) is_held_back: bool,
    /// The children that `apply` may replace although the step has no `replace()`.
    pub(crate) replaceable: HashSet<ObjectKey>,
    /// Whether its thing outside the cluster stays when the parent goes.
    pub(crate) is_kept: bool,
    /// In a preview: `plan` was not allowed to dry-run.
    pub(crate) is_local: bool,
}

impl<P: Parent, D: Send + 'static> Context<P, D> {
    /// The context of the parent's hooks. `live` has a store for each kind of child.
    pub(crate) fn new(
        graph: Arc<Graph>,
        parent: P,
        pass: Pass,
        live: Vec<Store>,
        memory: Arc<Memory>,
    ) -> Self
    where
        D: Default,
    {
        let owner = Owner::parent(pass.field_manager(), pass.parent());
        let (data, published) = Default::default();
        let shared = Shared { graph, parent, pass, owner, live, memory, data, published };
        Self { shared: shared.into(), step: None, notes: Arc::default() }
    }

    /// The parent, as it was when the pass began.
    pub fn parent(&self) -> &P {
        &self.shared.parent
    }

    /// Metadata for a child that is named like its parent, plus `suffix`.
    pub fn metadata(&self, suffix: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(format!("{}{suffix}", self.pass().parent().key().name)),
            ..ObjectMeta::default()
        }
    }

    /// The operator's client. Declare what it needs with [`rule`](crate::Reconciler::rule). In
    /// `plan`, and once leadership is lost, it refuses to write. Do not keep it for a later pass:
    /// it may be that of a [preview](Self::is_preview).
    pub fn client(&self) -> &Client {
        self.pass().ends_trial();
        self.pass().cluster().client()
    }

    /// Reads or edits the data that the hooks of this pass share. Calls must not be nested.
    pub fn data<T>(&self, visit: impl FnOnce(&mut D) -> T) -> T {
        // Steps take turns on one thread, so only a nested call can find it locked.
        let mut data = self
            .shared
            .data
            .try_lock_for(Duration::from_secs(1))
            .expect("`Context::data` is called inside itself");
        visit(&mut data)
    }

    /// The parent's status with this pass's edits so far.
    ///
    /// # Errors
    ///
    /// If it cannot be decoded.
    pub fn status(&self) -> Result<P::Status> {
        self.pass().status()
    }

    /// Edits the user's own fields of the status, which is written once, at the end of the pass,
    /// if it differs. A field keeps its value through passes that do not set it. A list whose
    /// items only changed places does not differ.
    ///
    /// # Errors
    ///
    /// If it cannot be decoded or encoded.
    pub fn set_status(&self, edit: impl FnOnce(&mut P::Status)) -> Result<()> {
        self.pass().set_status(edit)
    }

    /// Reports a condition of the user's own, with a CamelCase `reason`. It is removed by the next
    /// successful pass that does not set it.
    ///
    /// # Errors
    ///
    /// If `type_` is malformed or reserved.
    pub fn set_condition(
        &self,
        type_: &str,
        holds: bool,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.pass().set_condition(type_, holds, reason, message)
    }

    /// Emits an event when the pass ends, if it stores a changed status. A later call with the same
    /// CamelCase `reason` replaces the note, and an empty note withdraws the event.
    pub fn announce(&self, reason: &'static str, note: &str) {
        self.pass().announce(reason, note);
    }

    /// Logs and emits a `Normal` event with a CamelCase `reason` when the pass ends, whatever
    /// becomes of the status. One that the last pass asked for too is left out.
    pub fn emit_event(&self, reason: &'static str, note: &str) {
        self.pass().emit_event(reason, note);
    }

    /// As [`emit_event`](Self::emit_event), for a `Warning`.
    pub fn emit_warning(&self, reason: &'static str, note: &str) {
        self.pass().emit_warning(reason, note);
    }

    /// Records a value of a metric of one's own, as [`Pass::record`] does.
    pub fn record(&self, metric: Metric, labels: &[(&'static str, &str)], value: f64) {
        self.pass().record(metric, labels, value);
    }

    /// Goes on, and asks for another pass after `delay` at the latest.
    pub fn requeue_after(&self, delay: Duration) {
        self.pass().requeue_after(delay);
    }

    /// Does something other than writing a child, and reports it in the log, an event and the
    /// metrics. `plan` prints "would" and `description`, and does not await `work`. So begin the
    /// description with a verb, keep secrets out of it, and have every effect inside `work`.
    ///
    /// # Errors
    ///
    /// Those of `work`, which is also cut off when this process stops leading. In an action, a wait
    /// while a paced rollout holds the operation back; pass that on with `?`.
    ///
    /// ```
    /// # use trimtab_controller::Result;
    /// # use trimtab_reconciler::{Context, Parent};
    /// # async fn is_dirty() -> Result<bool> { Ok(true) }
    /// # async fn flush() -> Result<()> { Ok(()) }
    /// async fn keep_clean(cx: Context<impl Parent>) -> Result<()> {
    ///     if is_dirty().await? {
    ///         cx.perform("flush the cache", flush()).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn perform(
        &self,
        description: &str,
        work: impl Future<Output = Result<()>> + Send,
    ) -> Result<()> {
        let step = self.step.map_or("", |step| &self.graph().steps[step].name);
        self.notes().has_performed = true;
        if let Some(node) = self.node().filter(|node| node.is_action())
            && self
                .pass()
                .holds_back(|| Some(Pending::operation(step, description, node.operation_impact)))
        {
            self.notes().is_held_back = true;
            return Err(Error::wait(format!("{description} waits for its turn in the rollout")));
        }
        let is_explained = |it: &Error| it.is_wait() || it.to_string().contains(description);
        self.pass().perform(step, description, work).await.map_err(|error| {
            match is_explained(&error) {
                true => error,
                false => error.context(format_args!("cannot {description}")),
            }
        })
    }

    /// Whether nothing that this pass desires will be stored: it belongs to `plan`, or it only tries
    /// a parent that was listed from a cache, and a real pass follows.
    pub fn is_preview(&self) -> bool {
        self.pass().is_preview() || self.pass().ends_trial()
    }

    /// Whether the parent only looks deleted, because it moves to another tenant. That tenant makes
    /// the children anew once this one's teardown is over, so a delete hook may want to keep data.
    pub fn is_leaving(&self) -> bool {
        self.pass().is_leaving()
    }

    pub(crate) fn pass(&self) -> &Pass {
        &self.shared.pass
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.shared.graph
    }

    pub(crate) fn node(&self) -> Option<&Node> {
        self.graph().steps.get(self.step?)
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.shared.memory
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.shared.owner
    }

    pub(crate) fn published(&self) -> MutexGuard<'_, Published> {
        self.shared.published.lock()
    }

    pub(crate) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    pub(crate) fn step(&self) -> Option<usize> {
        self.step
    }

    pub(crate) fn for_step(&self, step: Option<usize>) -> Self {
        Self { shared: self.shared.clone(), step, notes: Arc::default() }
    }

    /// Claims a desired object for this step. Fails if it is claimed already.
    pub(crate) fn claim(&self, key: &ObjectKey) -> Result<()> {
        let Some(step) = self.step else { return Ok(()) };
        let Some(other) = self.published().claim(key, step) else { return Ok(()) };
        let [first, second] =
            [other.min(step), other.max(step)].map(|index| &self.graph().steps[index].name);
        let problem = format!(
            "{key} is desired twice, by step {first} and by step {second}; rename or remove one"
        );
        Err(Error::permanent(problem).with_reason("Invalid"))
    }
}

impl<P, D> Clone for Context<P, D> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), step: self.step, notes: self.notes.clone() }
    }
}

impl<P, D> fmt::Debug for Context<P, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.shared.pass).finish()
    }
}
