//! Runs, bounds and drains work, so that users' code costs no more than its own pass.

use std::{
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinError,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{Instrument, instrument::WithSubscriber};

use crate::{Error, Result};

pub(crate) const PANICKED: &str = "Panicked";

/// How many passes an operator runs at once, besides one for each controller.
const SHARED_THREADS: usize = 512;

/// The threads for users' code. They are not the program's own blocking pool, which passes that
/// hang would fill, so that no host name could be resolved and no garbage collection start.
static THREADS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("trimtab-pass")
        .thread_stack_size(8 << 20)
        .max_blocking_threads(1 << 16)
        .build()
});

/// The work of an operator, or of a part of it that stops by itself. Clones are the same group.
#[derive(Clone, Debug)]
pub struct Tasks {
    stopping: CancellationToken,
    tracker: TaskTracker,
    /// Those of the groups that this one is part of.
    outer_trackers: Vec<TaskTracker>,
    shared_threads: Arc<Semaphore>,
}

impl Tasks {
    pub(crate) fn new(concurrency: usize) -> Self {
        let threads = concurrency.clamp(SHARED_THREADS, Semaphore::MAX_PERMITS);
        let (stopping, tracker, outer_trackers) = Default::default();
        Self { stopping, tracker, outer_trackers, shared_threads: Semaphore::new(threads).into() }
    }

    /// A group within this one. It stops when this one does, and this one drains only after it.
    pub(crate) fn child(&self) -> Self {
        Self {
            stopping: self.stopping.child_token(),
            tracker: TaskTracker::new(),
            outer_trackers: self.trackers().cloned().collect(),
            shared_threads: self.shared_threads.clone(),
        }
    }

    /// Tells the group's components to finish what they are doing and return.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// Completes once the group has been told to stop.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Awaits `work`, unless the group is told to stop first.
    pub async fn until_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(work).await
    }

    /// Waits until all tracked work has ended. Code that blocks outlives its cancellation.
    pub async fn drained(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }

    /// Counts `work`, which is about to be spawned, until it ends or is dropped.
    pub fn track<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let tokens: Vec<_> = self.trackers().map(TaskTracker::token).collect();
        let work = Box::pin(work.with_current_subscriber());
        async move {
            let _tokens = tokens;
            work.await
        }
    }

    /// Runs users' code on a thread of its own: code that loops or blocks would otherwise take a
    /// worker of the runtime, and with it the watches and the Lease.
    ///
    /// # Errors
    ///
    /// Those of `work`, and those with the reasons `Panicked` and `TimedOut`.
    ///
    /// # Cancel safety
    ///
    /// A timeout, or dropping the future, cancels `work` at its next `await`. Until then `work`
    /// keeps what it owns, so move into it whatever has to be held while it runs.
    pub async fn isolate<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        timeout: Duration,
    ) -> Result<T> {
        let threads = THREADS.as_ref().map_err(|error| Error::retry(error.to_string()))?;
        let (cancel, runtime) = (CancellationToken::new(), Handle::current());
        let (cancelled, work) =
            (cancel.clone().cancelled_owned(), self.track(work.in_current_span()));
        let work = async {
            tokio::select! {
                // First, since the timers of a runtime that has shut down panic when they are polled.
                biased;
                () = cancelled => None,
                result = work => Some(result),
            }
        };
        let _cancel_on_drop = cancel.drop_guard();
        let thread = threads.spawn_blocking(move || runtime.block_on(work));
        match tokio::time::timeout(timeout, thread).await {
            Ok(Ok(Some(result))) => result,
            Ok(Err(panic)) => {
                let message = format!("the operator panicked: {}", panic_message(panic));
                Err(Error::retry(message).with_reason(PANICKED))
            }
            Ok(Ok(None)) | Err(_) => {
                let timeout = humantime::format_duration(timeout);
                Err(Error::retry(format!("the pass was cut off after {timeout}"))
                    .with_reason("TimedOut"))
            }
        }
    }

    /// Waits for a thread for a pass of a controller that runs another already.
    pub(crate) async fn shared_thread(&self) -> Option<OwnedSemaphorePermit> {
        self.shared_threads.clone().acquire_owned().await.ok()
    }

    fn trackers(&self) -> impl Iterator<Item = &TaskTracker> {
        self.outer_trackers.iter().chain([&self.tracker])
    }
}

/// What a task panicked with.
pub fn panic_message(error: JoinError) -> String {
    let panic = error.try_into_panic().unwrap_or_else(|_| Box::new(()));
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref().copied()).unwrap_or("no message").to_owned()
}
