use std::future::ready;

use trimtab_controller::{Error, Result};

use crate::{Context, Parent, default_hook::DefaultHook};

/// Hooks for the parent as a whole. Write each as an `async fn`; none is required. Any of them can
/// [wait](Error::wait) or fail.
///
/// ```
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, Hooks, Parent};
/// struct Announce;
///
/// impl<P: Parent> Hooks<P> for Announce {
///     async fn on_success(&self, cx: &Context<P>) -> Result<()> {
///         cx.set_condition("Serving", true, "AllStepsReady", "")
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names document the hooks")]
pub trait Hooks<P: Parent, D: Send + 'static = ()>: Send + Sync + 'static {
    /// Runs first, also in `plan`.
    fn configure(&self, cx: &Context<P, D>) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// Runs before the steps, also in `plan`, to gather what they share.
    fn read(&self, cx: &Context<P, D>) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// Runs at the end of every pass in which each step is ready.
    fn on_success(&self, cx: &Context<P, D>) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// Sees a failure of the steps or of the hooks above, and may replace or swallow it.
    fn on_error(
        &self,
        cx: &Context<P, D>,
        error: Error,
    ) -> impl Future<Output = Result<()>> + Send {
        ready(Err(error))
    }

    /// Runs when the parent is deleted, before its children are, and alone: `configure` and `read`
    /// do not run. It runs in every pass until the parent is gone, so it must be idempotent, and
    /// must tolerate missing children. It can make things with [`Context::ensure`].
    ///
    /// It also runs when the parent moves to another tenant; [`Context::is_leaving`] tells.
    ///
    /// With this hook, parents get a finalizer.
    fn delete(&self, cx: &Context<P, D>) -> impl Future<Output = Result<()>> + Send {
        DefaultHook::new(ready(Ok(())))
    }
}

pub(crate) struct NoHooks;

impl<P: Parent, D: Send + 'static> Hooks<P, D> for NoHooks {}
