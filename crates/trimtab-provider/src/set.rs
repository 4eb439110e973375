use std::{
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use trimtab_controller::{Component, IntoComponent, Result};

/// The controllers of one tenant: a handle that can be told to stop, and awaited. Clones are the
/// same set.
///
/// A [`Starter`](crate::Starter) fills it, and its members begin when the start has succeeded. If
/// one of them ends, fails or panics, the others are stopped and the tenant is started anew.
#[derive(Clone)]
pub struct ControllerSet(Arc<Inner>);

struct Inner {
    /// `None` once they have been taken to be run.
    members: Mutex<Option<Vec<Member>>>,
    supervised: AtomicBool,
    stop: CancellationToken,
    ended: CancellationToken,
}

/// Completes when a [task](ControllerSet::task) is to stop. kube's `graceful_shutdown_on` takes it.
#[derive(Debug)]
#[must_use = "a task has to end when this completes"]
pub struct Stop(Pin<Box<WaitForCancellationFutureOwned>>);

impl Future for Stop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}

pub(crate) enum Member {
    Component(Component),
    Task(BoxFuture<'static, Result<()>>),
}

impl ControllerSet {
    pub(crate) fn new() -> Self {
        let (supervised, stop, ended) = Default::default();
        Self(Arc::new(Inner { members: Mutex::new(Some(Vec::new())), supervised, stop, ended }))
    }

    /// Adds a reconciler, a syncer's driver or any other component. It sees only the tenant's
    /// parents. One like it must be declared with [`Provider::runs`](crate::Provider::runs).
    #[must_use]
    pub fn with(self, component: impl IntoComponent) -> Self {
        self.add(Member::Component(component.into()))
    }

    /// Adds any other work, such as a kube-rs `Controller`. It must return once its [`Stop`] has
    /// completed, and must not block.
    ///
    /// ```
    /// # fn fill(set: trimtab_provider::ControllerSet) -> trimtab_provider::ControllerSet {
    /// set.task(|stop| async {
    ///     stop.await;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    #[must_use]
    pub fn task<F>(self, task: impl FnOnce(Stop) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let stop = Stop(Box::pin(self.0.stop.clone().cancelled_owned()));
        self.add(Member::Task(async move { task(stop).await }.boxed()))
    }

    /// Tells its members to stop. Unless the provider asked for that, it starts the tenant anew.
    pub fn stop(&self) {
        self.0.stop.cancel();
    }

    /// Waits until its members, and all their passes, have ended.
    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Whether they have.
    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    fn add(self, member: Member) -> Self {
        match &mut *self.0.members.lock() {
            Some(members) => members.push(member),
            None => tracing::error!("a set takes no members after its start; add them in `start`"),
        }
        self
    }

    /// Returns whether the caller is the first, and so the one to supervise it.
    pub(crate) fn adopt(&self) -> bool {
        !self.0.supervised.swap(true, Ordering::SeqCst)
    }

    pub(crate) fn take_members(&self) -> Vec<Member> {
        self.0.members.lock().take().unwrap_or_default()
    }

    pub(crate) async fn stopping(&self) {
        self.0.stop.cancelled().await;
    }

    pub(crate) fn mark_ended(&self) {
        self.0.ended.cancel();
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for ControllerSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControllerSet").field("ended", &self.has_ended()).finish_non_exhaustive()
    }
}
