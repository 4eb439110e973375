use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use kube::core::{Expression, Selector};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use trimtab_core::{ObjectKey, Plan, names};
use trimtab_runtime::{Cache, Kind, Kubernetes, Store};

use crate::{Error, Needs, Result, Tenancy, metrics::Metrics};

/// What is behind a [`Component`].
#[async_trait]
#[doc(hidden)]
pub trait Run: Send + Sync + 'static {
    /// What it asks of the cluster.
    ///
    /// # Errors
    ///
    /// If it is put together wrongly, which keeps the operator from starting.
    fn needs(&self) -> Result<Needs>;

    /// Warms its caches, calls [`Env::mark_ready`], awaits [`Env::lead`], and works until
    /// [`Env::stopping`]. An error ends the operator.
    async fn run(&self, env: Env) -> Result<()>;

    /// What it would change: for every parent, or for those called `only` (`NAME` or
    /// `NAMESPACE/NAME`). The client refuses every write but a dry-run.
    async fn preview(&self, _env: Env, _only: Option<&str>) -> Result<Vec<Preview>> {
        Ok(Vec::new())
    }
}

/// A [`Controller`](crate::Controller), a reconciler, a syncer's driver or a provider, as
/// [`Operator::with`](crate::Operator::with) takes it.
#[derive(Clone)]
pub struct Component(pub(crate) Arc<dyn Run>);

/// Whatever converts into a [`Component`]. It is there for the compiler's message.
#[diagnostic::on_unimplemented(
    message = "an operator cannot run `{Self}`",
    note = "pass a `Reconciler`, a `Driver` or a `Provider`, or a `Reconcile` inside `Controller::new`",
    note = "a reconciler's options return `&mut`, so set them in a statement of their own"
)]
pub trait IntoComponent: Into<Component> {}

#[diagnostic::do_not_recommend]
impl<C: Into<Component>> IntoComponent for C {}

impl<R: Run> From<R> for Component {
    fn from(run: R) -> Self {
        Self(Arc::new(run))
    }
}

#[doc(hidden)]
impl AsRef<dyn Run> for Component {
    fn as_ref(&self) -> &dyn Run {
        &*self.0
    }
}

impl fmt::Debug for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Component")
    }
}

/// What one step would do for one parent.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The parent.
    pub parent: ObjectKey,
    /// The step; empty for the parent as a whole.
    pub step: String,
    /// What would change.
    pub plan: Plan,
    /// Whether a hook may hold it, or it follows a step that changes or is not ready.
    pub provisional: bool,
    /// Whether the credentials may not dry-run, so that an update may turn out to change nothing.
    pub local: bool,
    /// The wait or the failure that ended it.
    pub stop: Option<Error>,
}

impl Preview {
    /// No change, so far.
    #[doc(hidden)]
    pub fn new(parent: &ObjectKey, step: &str) -> Self {
        let (parent, step) = (parent.clone(), step.to_owned());
        Self { parent, step, plan: Plan::default(), provisional: false, local: false, stop: None }
    }
}

/// What an operator gives to each of its components.
#[derive(Clone)]
#[doc(hidden)]
pub struct Env {
    pub(crate) operator: Arc<str>,
    pub(crate) instance: Arc<str>,
    pub(crate) cluster: Kubernetes,
    pub(crate) cache: Cache,
    pub(crate) selector: Selector,
    pub(crate) concurrency: usize,
    pub(crate) resync: Duration,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) leading: CancellationToken,
    pub(crate) stopping: CancellationToken,
    pub(crate) ready: Arc<AtomicBool>,
    pub(crate) tenancy: Option<Tenancy>,
    /// The passes and their threads.
    pub(crate) tasks: TaskTracker,
}

impl Env {
    /// The operator's name.
    pub fn operator(&self) -> &str {
        &self.operator
    }

    /// The cluster. Its client writes only while this process leads.
    pub fn cluster(&self) -> &Kubernetes {
        &self.cluster
    }

    /// The watches that all components share.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The parents of this kind that are within the operator's scope, and the tenant's.
    pub fn parents(&self, kind: &Kind) -> Store {
        let store = self.cache.store(kind, &self.selector);
        self.tenancy.as_ref().map(|tenancy| tenancy.view(&store)).unwrap_or(store)
    }

    /// The objects of this kind that carry the operator's label.
    pub fn children(&self, kind: &Kind) -> Store {
        self.cache.store(
            kind,
            &Expression::Equal(names::OPERATOR.into(), self.operator.to_string()).into(),
        )
    }

    /// Says that the component's caches are warm, for `/readyz`.
    pub fn mark_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    /// Waits until this process leads. Returns `false` if it is told to stop first.
    pub async fn lead(&self) -> bool {
        self.stopping.run_until_cancelled(self.leading.cancelled()).await.is_some()
    }

    /// Waits until the component should finish what it is doing and return.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").field("operator", &self.operator).finish_non_exhaustive()
    }
}
