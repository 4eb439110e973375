use std::future::ready;

use k8s_openapi::api::core::v1::Pod;
use trimtab_controller::Result;
use trimtab_core::Readiness;

use crate::{Context, Parent};

/// What a program needs when its Pods are [restarted](crate::restart_pods) or
/// [removed](crate::StepSpec::scale_down_with). Write each hook as an `async fn`; none is required,
/// and `()` has none.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, Parent, PodHooks};
/// # async fn is_leader(_: &Pod) -> Result<bool> { Ok(true) }
/// # async fn resign(_: &Pod) -> Result<()> { Ok(()) }
/// struct LeaderLast;
///
/// impl<P: Parent> PodHooks<P> for LeaderLast {
///     async fn rank(&self, _: &Context<P>, pod: &Pod) -> Result<i32> {
///         Ok(is_leader(pod).await?.into())
///     }
///
///     async fn before_stop(&self, cx: &Context<P>, pod: &Pod) -> Result<()> {
///         if is_leader(pod).await? {
///             cx.perform("hand the leadership over", resign(pod)).await?;
///         }
///         Ok(())
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names document the hooks")]
pub trait PodHooks<P: Parent, D: Send + 'static = ()>: Send + Sync + 'static {
    /// Pods restart from the lowest rank up, and within a rank from the highest ordinal down. It is
    /// asked of outdated Pods that are not broken, also in `plan`.
    fn rank(&self, cx: &Context<P, D>, pod: &Pod) -> impl Future<Output = Result<i32>> + Send {
        ready(Ok(0))
    }

    /// Judges a Pod that Kubernetes finds ready, also in `plan`. Anything but `Ready`, an error
    /// included, keeps the other Pods running. `Failed` also marks the Pod as broken.
    fn health(
        &self,
        cx: &Context<P, D>,
        pod: &Pod,
    ) -> impl Future<Output = Result<Readiness>> + Send {
        ready(Ok(Readiness::Ready))
    }

    /// Runs before a Pod that is not broken is evicted, as for a switchover or a drain. It is
    /// called again until the Pod has gone, so it must be idempotent. While it
    /// [waits](trimtab_controller::Error::wait) or fails, the Pod stays.
    fn before_stop(
        &self,
        cx: &Context<P, D>,
        pod: &Pod,
    ) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// Runs before a scale-down removes a Pod for good. The default is
    /// [`before_stop`](Self::before_stop). Since the Pod's volume may hold data that no other has,
    /// it also runs for a broken Pod, and for a missing one, which then has only a name and a
    /// namespace.
    fn before_removal(
        &self,
        cx: &Context<P, D>,
        pod: &Pod,
    ) -> impl Future<Output = Result<()>> + Send {
        self.before_stop(cx, pod)
    }
}

impl<P: Parent, D: Send + 'static> PodHooks<P, D> for () {}
