//! One pass over one parent: what it may read and write, and what it has to report.

mod inputs;
mod parent;

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use trimtab_core::{Action, Change, Object};
use trimtab_runtime::{Cache, Kind, Kubernetes, Scope, Store, Subscription, internal::Writer};

pub use self::inputs::Typed;
pub(crate) use self::parent::is_orphaning;
use crate::{
    Error, Preview, Result,
    report::{Verdict, is_free_condition},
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
    pub(crate) host: Host,
    pub(crate) notes: Mutex<Notes>,
    /// Keeps concurrent steps from racing to write the finalizers.
    pub(crate) writing: tokio::sync::Mutex<()>,
}

/// Where the pass runs.
pub(crate) enum Host {
    Controller(Watched),
    /// In someone else's loop, which keeps the watches, the status and the finalizers.
    Foreign(Scope),
    /// In a unit test, with these inputs.
    Fixed(Vec<Object>),
}

pub(crate) struct Watched {
    pub(crate) cache: Cache,
    pub(crate) parents: Store,
    pub(crate) children: Vec<Store>,
    pub(crate) inputs: Arc<[Kind]>,
    pub(crate) wake: Arc<dyn Fn() + Send + Sync>,
    pub(crate) writer: Writer,
    pub(crate) tenancy: Option<crate::Tenancy>,
    pub(crate) leaving: bool,
    pub(crate) saw_orphaning: bool,
    pub(crate) preview: bool,
}

#[derive(Default)]
pub(crate) struct Notes {
    /// The parent after this pass's own writes to it.
    pub(crate) written: Option<Object>,
    pub(crate) status: Value,
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) changes: Vec<(String, Change)>,
    /// The reason and note of each event that goes with a change of the status.
    pub(crate) announcements: Vec<(&'static str, String)>,
    pub(crate) previews: Vec<Preview>,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) requeue: Option<Duration>,
}

impl Pass {
    pub(crate) fn new(
        cluster: Kubernetes,
        operator: &str,
        manager: &str,
        parent: Object,
        host: Host,
    ) -> Self {
        let status = parent.value()["status"].clone();
        let notes = Mutex::new(Notes { status, ..Notes::default() });
        let (operator, manager, writing) = (operator.into(), manager.into(), Default::default());
        Self(Arc::new(Inner { parent, cluster, operator, manager, host, notes, writing }))
    }

    /// A pass in someone else's loop. It reads straight from the server, subscribes to nothing,
    /// and leaves the parent's status and finalizers to its host.
    #[doc(hidden)]
    pub fn detached(cluster: Kubernetes, manager: &str, parent: Object, scope: Scope) -> Self {
        Self::new(cluster, manager, manager, parent, Host::Foreign(scope))
    }

    /// A pass without a cluster, for unit tests. Reads find `inputs`, and the client refuses
    /// every request.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    #[doc(hidden)]
    pub fn fixed(parent: Object, inputs: Vec<Object>) -> Self {
        let refuse = tower::service_fn(|_: http::Request<kube::client::Body>| async {
            Err::<http::Response<kube::client::Body>, _>(std::io::Error::other(
                "this test has no cluster",
            ))
        });
        Self::new(
            Kubernetes::new(kube::Client::new(refuse, "default")),
            "test",
            "test",
            parent,
            Host::Fixed(inputs),
        )
    }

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
        match &self.0.host {
            Host::Controller(watched) => watched.cache.scope().clone(),
            Host::Foreign(scope) => scope.clone(),
            Host::Fixed(_) => Scope::default(),
        }
    }

    /// The watched children of each declared kind, and who this pass is to those stores. `None`
    /// outside a controller.
    #[doc(hidden)]
    pub fn children(&self) -> Option<(&[Store], Writer)> {
        self.watched().map(|watched| (watched.children.as_slice(), watched.writer))
    }

    /// Whether this pass only finds out what it would change.
    pub fn is_preview(&self) -> bool {
        self.watched().is_some_and(|watched| watched.preview)
    }

    fn watched(&self) -> Option<&Watched> {
        match &self.0.host {
            Host::Controller(watched) => Some(watched),
            _ => None,
        }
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
        let verdicts = &mut self.0.notes.lock().verdicts;
        verdicts.retain(|verdict| verdict.type_ != type_);
        verdicts.push(Verdict::new(type_, holds, reason, message));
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

    /// Reports what a step would change.
    #[doc(hidden)]
    pub fn previewed(&self, preview: Preview) {
        self.0.notes.lock().previews.push(preview);
    }

    /// Asks for another pass after `delay` at the latest.
    pub fn requeue_after(&self, delay: Duration) {
        let requeue = &mut self.0.notes.lock().requeue;
        *requeue = Some(requeue.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// The shortest delay that was asked for.
    #[doc(hidden)]
    pub fn requeue(&self) -> Option<Duration> {
        self.0.notes.lock().requeue
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pass({})", self.parent().key())
    }
}
