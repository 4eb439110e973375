use std::{fmt, sync::Arc};

use async_trait::async_trait;

use crate::{Preview, Result, env::Env, needs::Declaration, server::Server};

/// What it takes to be a [`Component`] of an operator.
// It is the bound of a public conversion, which would otherwise show it in the API.
#[doc(hidden)]
#[async_trait]
pub trait Run: Send + Sync + 'static {
    /// What it reconciles, and asks of the cluster.
    ///
    /// # Errors
    ///
    /// If it is put together wrongly, which keeps the operator from starting.
    fn declare(&self) -> Result<Declaration>;

    /// Runs on every replica. It warms its caches, calls [`Env::mark_ready`], awaits [`Env::lead`]
    /// before work that only the leader may do, and returns once [`Env::tasks`] is told to stop.
    /// An error stops the other components, and ends the operator.
    async fn run(&self, env: Env) -> Result<()>;

    /// What it would change: for every parent, or for those called `only` (`NAME` or
    /// `NAMESPACE/NAME`). The client refuses every write but a dry-run.
    async fn preview(&self, _env: Env, _only: Option<&str>) -> Result<Vec<Preview>> {
        Ok(Vec::new())
    }

    /// Its webhooks. Only the operator's own components are asked, and not those of a tenant.
    fn server(&self) -> Option<&dyn Server> {
        None
    }
}

/// A [`Controller`](crate::Controller), a reconciler, a syncer's driver, a provider or webhooks, as
/// [`Operator::with`](crate::Operator::with) takes it.
#[derive(Clone)]
pub struct Component(pub(crate) Arc<dyn Run>);

/// Whatever converts into a [`Component`]. It is there for the compiler's message.
#[diagnostic::on_unimplemented(
    message = "an operator cannot run `{Self}`",
    note = "pass a `Reconciler`, a `Driver`, a `Provider` or `Webhooks`, or a `Reconcile` inside `Controller::new`",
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

// A component is opaque to users, and the provider runs those of its tenants.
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
