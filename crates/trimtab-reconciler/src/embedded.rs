use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use kube::{Client, runtime::controller::Action};
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_controller::{Error, Pass, Result, internal::PassExt};
use trimtab_core::{Object, internal::text::is_label_value};
use trimtab_runtime::{Kubernetes, Scope};

use crate::{
    Parent, Reconciler,
    callbacks::Callbacks,
    graph::Graph,
    pass::{self, State},
};

/// The host does not say when a parent has gone, so its state is dropped after this long unused.
const IDLE: Duration = Duration::from_secs(3600);

/// How soon a wait is looked at again. The host may not watch what it is for.
const RECHECK: Duration = Duration::from_secs(15);

/// Steps inside an existing kube-rs `Controller`, from [`Reconciler::embed`].
///
/// They read live objects straight from the server and subscribe to nothing. The host keeps its
/// watches (`owns` works, as children have owner references), its status and its finalizers. So what
/// hooks give to `set_status`, `set_condition`, `record` and the methods for events is dropped, and
/// the reconciler's `trigger` and `pass_timeout` do nothing.
///
/// ```
/// # use std::sync::Arc;
/// # use kube::runtime::controller::Action;
/// # use trimtab_reconciler::{Embedded, EmbeddedError, Parent};
/// async fn reconcile<P: Parent>(app: Arc<P>, steps: Arc<Embedded<P>>) -> Result<Action, EmbeddedError> {
///     steps.reconcile(&app).await
/// }
/// ```
pub struct Embedded<P, D = ()> {
    graph: Arc<Graph>,
    callbacks: Callbacks<P, D>,
    cluster: Kubernetes,
    operator: String,
    manager: String,
    scope: Scope,
    states: Mutex<States>,
}

struct States {
    by_uid: HashMap<String, (Arc<State>, Instant)>,
    last_eviction: Instant,
}

/// A failure of [`Embedded`] steps, in the form that kube's `Controller` needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EmbeddedError(pub Error);

impl<P: Parent, D: Default + Send + 'static> Reconciler<P, D> {
    /// Turns the steps into something that a kube-rs `Controller`'s reconcile function calls.
    ///
    /// `name` serves as the operator's name does. It labels the children, and is the default field
    /// manager. Put all embedded steps of one parent into one reconciler: it prunes whatever its
    /// field manager has made for the parent and its steps do not desire.
    ///
    /// # Errors
    ///
    /// If the steps are put together wrongly, or one is [external](crate::external).
    pub fn embed(mut self, name: &str, client: Client) -> Result<Embedded<P, D>> {
        let manager = self.graph.manager.get_or_insert_with(|| name.to_owned()).clone();
        self.graph.check()?;
        if self.graph.poll().is_some() {
            return Err(Error::permanent(
                "external steps cannot be embedded, as they need a finalizer; run them in an `Operator`",
            ));
        }
        // Beside a field manager any name is accepted, also one that no label can hold.
        let operator = if is_label_value(name) { name } else { &manager }.to_owned();
        let states = Mutex::new(States { by_uid: HashMap::new(), last_eviction: Instant::now() });
        Ok(Embedded {
            graph: self.graph.into(),
            callbacks: self.callbacks,
            cluster: Kubernetes::new(client).without_retries(),
            operator,
            manager,
            scope: Scope::default(),
            states,
        })
    }
}

impl<P: Parent, D: Default + Send + 'static> Embedded<P, D> {
    /// Looks for children only in these namespaces, and not across the cluster.
    #[must_use]
    pub fn namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scope: Scope::namespaces(namespaces), ..self }
    }

    /// Runs the steps once. While one waits, the action is a requeue.
    ///
    /// For a terminating parent it runs the teardown, and a wait is an error, so that the host's
    /// finalizer stays. Children outside the parent's namespace rely on that call.
    ///
    /// # Errors
    ///
    /// If a step fails.
    pub async fn reconcile(&self, parent: &P) -> Result<Action, EmbeddedError> {
        self.pass(parent).await.map_err(EmbeddedError)
    }

    async fn pass(&self, parent: &P) -> Result<Action> {
        let object = Object::from_typed(parent)?;
        let uid = object.uid().ok_or_else(|| {
            Error::permanent("the parent has no uid; pass one that was read from the cluster")
        })?;
        let (state, parent, is_terminating) =
            (self.state(uid), object.parse()?, object.is_terminating());
        let pass = Pass::detached(
            self.cluster.clone(),
            &self.operator,
            &self.manager,
            object,
            self.scope.clone(),
        );
        let result = pass::run(&self.graph, &self.callbacks, parent, &state, pass.clone()).await;
        let delay = match result {
            Ok(()) => None,
            Err(wait) if wait.is_wait() && !is_terminating => Some(wait.delay().unwrap_or(RECHECK)),
            Err(error) => return Err(error),
        };
        Ok(delay
            .into_iter()
            .chain(pass.requeue())
            .min()
            .map_or_else(Action::await_change, Action::requeue))
    }

    fn state(&self, uid: &str) -> Arc<State> {
        let mut states = self.states.lock();
        if states.last_eviction.elapsed() > IDLE {
            states.by_uid.retain(|_, (_, used)| used.elapsed() < IDLE);
            states.last_eviction = Instant::now();
        }
        let (state, used) =
            states.by_uid.entry(uid.to_owned()).or_insert_with(|| (Arc::default(), Instant::now()));
        *used = Instant::now();
        state.clone()
    }
}

impl<P, D> fmt::Debug for Embedded<P, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Embedded({})", self.manager)
    }
}
