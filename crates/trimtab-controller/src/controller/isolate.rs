//! Keeps users' code from costing more than its own pass.

use std::{any::Any, time::Duration};

use prometheus_client::metrics::gauge::Gauge;
use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, instrument::WithSubscriber};

use crate::{Error, Result};

/// How long cancelled code gets to reach an `await`.
const GRACE: Duration = Duration::from_secs(1);

pub(super) const PANICKED: &str = "Panicked";

pub(crate) struct Ended {
    pub(crate) result: Result<()>,
    /// The thread of code that blocks and so cannot be cancelled.
    pub(super) stuck: Option<JoinHandle<Result<()>>>,
}

/// Runs `work` on a thread of the blocking pool: a builder is a plain function, and one that loops
/// or blocks would otherwise take a worker of the runtime, and with it the watches and the Lease.
/// Dropping the future cancels `work`.
pub(crate) async fn run(
    work: impl Future<Output = Result<()>> + Send + 'static,
    timeout: Duration,
) -> Ended {
    let cancel = CancellationToken::new();
    let (_on_drop, cancelled, runtime) =
        (cancel.drop_guard_ref(), cancel.clone(), Handle::current());
    let work = async move {
        tokio::select! { biased; () = cancelled.cancelled() => Ok(()), result = work => result }
    };
    let work = work.in_current_span().with_current_subscriber();
    let mut thread = tokio::task::spawn_blocking(move || runtime.block_on(work));

    let result = match tokio::time::timeout(timeout, &mut thread).await {
        Ok(Ok(result)) => result,
        Ok(Err(error)) => {
            Err(error.try_into_panic().map_or_else(Error::retry, |panic| panicked(&*panic)))
        }
        Err(_) => {
            cancel.cancel();
            let stuck = tokio::time::timeout(GRACE, &mut thread).await.is_err().then_some(thread);
            let message =
                format!("the pass was cut off after {}", humantime::format_duration(timeout));
            return Ended { result: Err(Error::retry(message).with_reason("TimedOut")), stuck };
        }
    };
    Ended { result, stuck: None }
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    Error::retry(format!("the operator panicked: {}", text.unwrap_or("no message")))
        .with_reason(PANICKED)
}

/// A share of a gauge, taken back on drop. Several runs of one controller can share a series.
pub(super) struct Counted<'a> {
    gauge: &'a Gauge,
    share: i64,
}

impl<'a> Counted<'a> {
    pub(super) fn new(gauge: &'a Gauge, share: usize) -> Self {
        let mut counted = Self { gauge, share: 0 };
        counted.set(share);
        counted
    }

    pub(super) fn set(&mut self, share: usize) {
        let share = i64::try_from(share).unwrap_or(i64::MAX);
        self.gauge.inc_by(share - std::mem::replace(&mut self.share, share));
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}
