//! One pass over one parent: what it may read and write, and what it has to report.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;
use trimtab_core::{Action, Change, Lifetime, Object, Owner, names};
use trimtab_runtime::{Kind, Kubernetes, Query, Scope, Store, internal::Writer};

use crate::{
    Error, Metric, Preview, Result, Typed,
    finalizer::Finalizers,
    gate::Gate,
    metrics::{NewGauges, Recorded},
    own_events::{MOST_EVENTS, OwnEvent},
    parents::Parents,
    pass_ext::PassExt,
    reader::Reader,
    report::{NewCondition, is_free_condition},
    rollout::Pending,
};

/// One pass over one parent. Clones are the same pass.
///
/// What it collects (conditions, status fields, changes) is reported once, when the pass ends.
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// # use trimtab_controller::{Pass, Result};
/// # use trimtab_runtime::{ApplyOptions, Runtime};
/// # async fn reconcile(pass: Pass, settings: fn(&Secret) -> ConfigMap) -> Result<()> {
/// let login: Secret = pass.get("login").await?;
/// let child = pass.own(&settings(&login)).await?;
/// pass.cluster().apply(child, &ApplyOptions::new(pass.field_manager())).await?;
/// pass.set_condition("Configured", true, "Applied", "")
/// # }
/// ```
#[derive(Clone)]
pub struct Pass(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) parent: Object,
    pub(crate) cluster: Kubernetes,
    pub(crate) operator: Arc<str>,
    pub(crate) manager: Arc<str>,
    pub(crate) scope: Scope,
    pub(crate) reader: Reader,
    /// `None` in someone else's loop, which keeps the watches, the status and the finalizers.
    pub(crate) watched: Option<Watched>,
    pub(crate) notes: Mutex<Notes>,
    /// Keeps concurrent steps from racing to write the finalizers.
    pub(crate) writing: tokio::sync::Mutex<()>,
}

impl Inner {
    pub(crate) fn new(
        cluster: Kubernetes,
        operator: &str,
        manager: &str,
        parent: Object,
        reader: Reader,
    ) -> Self {
        let notes = Notes { status: parent.value()["status"].clone(), ..Notes::default() }.into();
        let (operator, manager) = (operator.into(), manager.into());
        let (scope, watched, writing) = Default::default();
        Self { parent, cluster, operator, manager, scope, reader, watched, notes, writing }
    }
}

/// What a controller adds to a pass.
pub(crate) struct Watched {
    pub(crate) parents: Arc<dyn Parents>,
    pub(crate) children: Vec<Store>,
    pub(crate) writer: Writer,
    pub(crate) gate: Gate,
    pub(crate) recorded: Recorded,
    /// How many of the controller's passes wait for an outside system.
    pub(crate) parked: tokio::sync::watch::Sender<usize>,
    pub(crate) leaving: bool,
    pub(crate) saw_orphaning: bool,
    pub(crate) mode: Mode,
}

/// What a pass is for. One that is not real has a cluster that refuses writes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Real,
    Trial,
    Preview,
}

/// What a pass has to report when it ends.
#[derive(Default)]
pub(crate) struct Notes {
    /// The parent after this pass's own writes to it.
    pub(crate) written: Option<Object>,
    pub(crate) status: Value,
    pub(crate) conditions: Vec<NewCondition>,
    pub(crate) changes: Vec<(String, Change)>,
    /// The step and the description of each operation that was performed, or in a preview would be.
    pub(crate) operations: Vec<(String, String)>,
    /// The reason and note of each event that goes with a change of the status.
    pub(crate) announcements: Vec<(&'static str, String)>,
    pub(crate) events: Vec<OwnEvent>,
    pub(crate) gauges: NewGauges,
    /// The steps that have started.
    pub(crate) steps: Vec<StepNote>,
    pub(crate) previews: Vec<Preview>,
    pub(crate) requeue: Option<Duration>,
    /// How soon the next routine pass is due, if that is before the resync.
    pub(crate) poll: Option<Duration>,
    /// Whether it waits only for its turn, which says nothing about the parent.
    pub(crate) is_deferred: bool,
    /// Whether the parent's conditions are not this controller's to write after all.
    pub(crate) is_unclaimed: bool,
    /// In a paced pass, the targets to hold back besides all that is disruptive.
    pub(crate) hold: Option<HashSet<String>>,
    pub(crate) held_back: Vec<Pending>,
    /// The steps that wait only because a hook of the user's holds a change.
    pub(crate) held_by_hook: Vec<String>,
    /// Whether every step has applied all that it desires.
    pub(crate) is_all_applied: bool,
    /// Whether it is a trial that a real pass has to follow, whatever its result.
    pub(crate) is_inconclusive: bool,
}

/// How one step went.
pub(crate) struct StepNote {
    pub(crate) name: String,
    pub(crate) start: Instant,
    pub(crate) length: Option<Duration>,
    pub(crate) end: Option<StepEnd>,
}

pub(crate) enum StepEnd {
    Ready,
    Waits { reason: String, message: String },
    Failed,
}

impl Pass {
    /// The parent as it was when the pass began.
    pub fn parent(&self) -> &Object {
        &self.0.parent
    }

    /// The cluster.
    pub fn cluster(&self) -> &Kubernetes {
        &self.0.cluster
    }

    /// The operator's name.
    pub fn operator(&self) -> &str {
        &self.0.operator
    }

    /// The field manager.
    pub fn field_manager(&self) -> &str {
        &self.0.manager
    }

    /// The namespaces that children may be in.
    pub fn scope(&self) -> Scope {
        self.0.scope.clone()
    }

    /// Whether this pass only finds out what it would change.
    pub fn is_preview(&self) -> bool {
        self.0.watched.as_ref().is_some_and(|watched| watched.mode == Mode::Preview)
    }

    /// Whether the parent only looks deleted, because its label names another tenant now. It
    /// stays, and goes to that tenant once this one's finalizers are removed.
    pub fn is_leaving(&self) -> bool {
        self.0.watched.as_ref().is_some_and(|watched| watched.leaving)
    }

    /// Reads inputs. Whatever the answer, the parent is reconciled again when it changes.
    ///
    /// # Errors
    ///
    /// If the kind is not declared as an input, or cannot be read.
    pub async fn read(&self, query: Query) -> Result<Vec<Object>> {
        self.0.reader.read(query).await
    }

    /// An input in the parent's namespace, or a cluster-scoped one.
    ///
    /// # Errors
    ///
    /// Waits if it does not exist, and fails as [`read`](Self::read) does or if it does not fit `K`.
    pub async fn get<K: Typed>(&self, name: &str) -> Result<K> {
        self.0.reader.get(None, name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<K> {
        self.0.reader.get(Some(namespace), name).await
    }

    /// As [`get`](Self::get), for an input that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.0.reader.get_opt(None, name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.0.reader.get_opt(Some(namespace), name).await
    }

    /// Makes `child` this parent's, ready to be applied: with the parent's namespace unless it has
    /// its own, an owner reference where that is legal, and the marks by which a change to it calls
    /// for another pass. Its kind must be among the [`Needs`](crate::Needs)' children.
    ///
    /// # Errors
    ///
    /// If it has no name, or its kind is not served.
    pub async fn own(&self, child: &(impl Serialize + Sync)) -> Result<Object> {
        let mut child = Object::from_typed(child)?;
        let namespaced = self.cluster().require(&Kind::from(&child)).await?.namespaced;
        let namespace = child.key().namespace.as_ref().or(self.parent().key().namespace.as_ref());
        child.set_namespace(namespace.filter(|_| namespaced).cloned().as_deref());
        Owner::parent(self.field_manager(), self.parent()).mark(&mut child, Lifetime::Bound);
        child.set_label(names::OPERATOR, self.operator());
        Ok(child)
    }

    /// Stores a finalizer on the parent, if it is not there yet. Outside a controller, and in a
    /// preview, it does nothing.
    ///
    /// # Errors
    ///
    /// If the write fails, or the parent has changed since the pass began.
    pub async fn add_finalizer(&self, finalizer: &str) -> Result<()> {
        self.set_finalizer(finalizer, true).await
    }

    /// Removes a finalizer from the parent.
    ///
    /// # Errors
    ///
    /// As [`add_finalizer`](Self::add_finalizer).
    pub async fn remove_finalizer(&self, finalizer: &str) -> Result<()> {
        self.set_finalizer(finalizer, false).await
    }

    async fn set_finalizer(&self, finalizer: &str, present: bool) -> Result<()> {
        let Some(watched) = self.0.watched.as_ref().filter(|watched| watched.mode != Mode::Preview)
        else {
            return Ok(());
        };
        let _writing = self.0.writing.lock().await;
        let finalizers = Finalizers {
            cluster: self.cluster(),
            parents: &*watched.parents,
            manager: self.field_manager(),
            writer: Some(watched.writer),
        };
        if let Some(written) = finalizers.set(&self.current(), finalizer, present).await? {
            self.0.notes.lock().written = Some(written);
        }
        Ok(())
    }

    /// Reports a condition. `Ready`, `Reconciling` and `Stalled` follow from the pass's result.
    ///
    /// # Errors
    ///
    /// If `type_` is malformed or one of those.
    pub fn set_condition(
        &self,
        type_: &str,
        holds: bool,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        if !is_free_condition(type_) {
            return Err(Error::permanent(format!(
                "the condition type {type_:?} is malformed or reserved; choose another"
            )));
        }
        let conditions = &mut self.0.notes.lock().conditions;
        conditions.retain(|condition| condition.type_ != type_);
        conditions.push(NewCondition::new(type_, holds, reason, message));
        Ok(())
    }

    /// The status as this pass will leave it, apart from its conditions.
    ///
    /// # Errors
    ///
    /// If it does not fit `S`.
    pub fn status<S: DeserializeOwned + Default>(&self) -> Result<S> {
        let status = Option::<S>::deserialize(&self.0.notes.lock().status);
        Ok(status
            .map_err(|error| Error::permanent(error).context("cannot decode the status"))?
            .unwrap_or_default())
    }

    /// Edits the status. A field keeps its value through passes that do not set it.
    ///
    /// # Errors
    ///
    /// If it does not fit `S`.
    pub fn set_status<S: Serialize + DeserializeOwned + Default>(
        &self,
        edit: impl FnOnce(&mut S),
    ) -> Result<()> {
        let mut status = self.status::<S>()?;
        edit(&mut status);
        self.0.notes.lock().status = serde_json::to_value(status).map_err(Error::permanent)?;
        Ok(())
    }

    /// Reports a change that was made: its diff to the log, its name in the pass's event.
    pub fn changed(&self, step: &str, change: &Change) {
        if change.action() != Action::Unchanged {
            match change.action() {
                Action::Update | Action::Replace => {
                    tracing::info!("{change}\n{}", change.diff().trim_end())
                }
                _ => tracing::info!("{change}"),
            }
            self.0.notes.lock().changes.push((step.to_owned(), change.clone()));
        }
    }

    /// Emits an event when the pass ends, if it stores a changed status. A later call with the same
    /// CamelCase `reason` replaces the note, and an empty note withdraws the event.
    pub fn announce(&self, reason: &'static str, note: &str) {
        let announcements = &mut self.0.notes.lock().announcements;
        announcements.retain(|(earlier, _)| *earlier != reason);
        announcements.extend((!note.is_empty()).then(|| (reason, note.to_owned())));
    }

    /// Logs and emits a `Normal` event with a CamelCase `reason` when the pass ends, whatever
    /// becomes of the status. One that the parent's last pass asked for too is left out, so a hook
    /// may call this in every pass. A pass emits 16 at most.
    pub fn emit_event(&self, reason: &'static str, note: &str) {
        self.emit(OwnEvent { is_warning: false, reason, note: note.to_owned() });
    }

    /// As [`emit_event`](Self::emit_event), for a `Warning`.
    pub fn emit_warning(&self, reason: &'static str, note: &str) {
        self.emit(OwnEvent { is_warning: true, reason, note: note.to_owned() });
    }

    fn emit(&self, event: OwnEvent) {
        let events = &mut self.0.notes.lock().events;
        if events.len() < MOST_EVENTS && !events.contains(&event) {
            events.push(event);
        }
    }

    /// Adds `value` to a counter, sets this parent's value in a gauge, or counts it in a histogram.
    /// Outside a controller, and in a preview, it does nothing.
    ///
    /// A metric has at most 10,000 series. A value for one more is dropped with a warning in the
    /// log, as is one that is not finite or has a malformed label's name.
    pub fn record(&self, metric: Metric, labels: &[(&'static str, &str)], value: f64) {
        if let Some(watched) =
            self.0.watched.as_ref().filter(|watched| watched.mode != Mode::Preview)
            && !self.ends_trial()
        {
            watched.recorded.record(metric, labels, value, &mut self.0.notes.lock().gauges);
        }
    }

    /// Asks for another pass after `delay` at the latest.
    pub fn requeue_after(&self, delay: Duration) {
        let requeue = &mut self.0.notes.lock().requeue;
        *requeue = Some(requeue.map_or(delay, |earlier| earlier.min(delay)));
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pass({})", self.parent().key())
    }
}

pub(crate) fn is_orphaning(parent: &Object) -> bool {
    parent.is_terminating() && parent.finalizers().any(|finalizer| finalizer == "orphan")
}
