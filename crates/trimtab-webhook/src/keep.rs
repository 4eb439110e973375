//! The loop that keeps a few named objects as they should be.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::{StreamExt, stream::select_all};
use tokio::time::{sleep, timeout};
use trimtab_controller::{Result, internal::backoff};
use trimtab_core::ObjectKey;
use trimtab_runtime::{Error, Kind, Kubernetes, internal::changes};

/// The pause after this many failures is a few seconds, and grows no further.
const MOST_FAILURES: u32 = 6;

/// Work that reads its objects afresh each time, and makes one step towards what they should be.
pub(crate) trait Round {
    /// Returns how soon it must run again if none of the objects changes.
    async fn run(&mut self) -> Result<Duration>;
}

/// Runs `round` whenever one of `objects` changes, and retries it with backoff.
pub(crate) async fn keep(
    cluster: &Kubernetes,
    objects: &[(Kind, ObjectKey)],
    mut round: impl Round,
) -> Infallible {
    let watches = objects.iter().map(|(kind, key)| Box::pin(changes(cluster, kind, key)));
    let mut changes = pin!(select_all(watches).ready_chunks(64));
    let (mut failures, mut round_log, mut watch_log) =
        (0, Problems::default(), Problems::default());
    loop {
        let error = match round.run().await {
            Ok(next) => {
                failures = 0;
                round_log.report(Vec::new());
                if let Ok(Some(seen)) = timeout(next, changes.next()).await {
                    watch_log.report(
                        seen.into_iter().filter_map(|it| Some(it.err()?.to_string())).collect(),
                    );
                }
                continue;
            }
            Err(error) => error,
        };
        // Another replica was quicker.
        if !matches!(error.downcast_ref(), Some(Error::Stale(_))) {
            round_log.report(vec![error.to_string()]);
        }
        failures = MOST_FAILURES.min(failures + 1);
        sleep(backoff(failures).max(error.delay().unwrap_or_default())).await;
    }
}

/// Logs each problem once for as long as it lasts.
#[derive(Default)]
pub(crate) struct Problems(Vec<String>);

impl Problems {
    pub(crate) fn report(&mut self, now: Vec<String>) {
        now.iter()
            .filter(|it| !self.0.contains(it))
            .for_each(|problem| tracing::warn!("{problem}"));
        self.0 = now;
    }
}
