//! The pauses between the attempts of a task that never gives up.

use std::time::Duration;

use backon::ExponentialBuilder;
use kube::runtime::{utils::ResetTimerBackoff, watcher::ExponentialBackoff};

const MINUTE: Duration = Duration::from_secs(60);

/// Grows from a tenth of a second to ten seconds, and starts over after a quiet minute.
pub(crate) struct Backoff(ResetTimerBackoff<ExponentialBackoff>);

impl Default for Backoff {
    fn default() -> Self {
        // The jitter adds up to as much again.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(5))
            .with_jitter()
            .without_max_times();
        Self(ResetTimerBackoff::new(pauses.into(), MINUTE))
    }
}

impl Backoff {
    /// Waits for the next pause, or as long as the server has `asked`, up to a minute.
    pub(crate) async fn wait(&mut self, asked: Option<Duration>) {
        let pause = self.0.next().max(asked).unwrap_or_default();
        tokio::time::sleep(pause.min(MINUTE)).await;
    }
}
