//! The bounds on retries after a `Retry-After`.

use std::time::Duration;

/// As in client-go.
const MAX_RETRIES: u32 = 10;

/// client-go has no such bound, and can be silent for minutes.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// The retries of one request so far.
#[derive(Default)]
pub(crate) struct Retries {
    count: u32,
    waited: Duration,
}

impl Retries {
    /// Counts a retry after `pause`, and says whether it is within the bounds.
    pub(crate) fn allow(&mut self, pause: Duration) -> bool {
        self.count += 1;
        self.waited = self.waited.saturating_add(pause);
        self.count <= MAX_RETRIES && self.waited <= MAX_WAIT
    }
}
