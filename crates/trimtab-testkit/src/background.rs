use std::{io, time::Duration};

use tokio::runtime::{Builder, Handle, Runtime};

/// A runtime of its own, for work that must not share the fate of a test's runtime.
///
/// Dropping it ends every task on it, including those that its tasks spawned.
#[derive(Debug)]
pub(crate) struct Background {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Background {
    pub(crate) fn new(name: &str) -> io::Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Like dropping it, but waits until no task runs any more.
    pub(crate) async fn stop(mut self) {
        if let Some(runtime) = self.runtime.take() {
            let stop = move || runtime.shutdown_timeout(Duration::from_secs(10));
            let _ = tokio::task::spawn_blocking(stop).await;
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A plain drop blocks, which panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
