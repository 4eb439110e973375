//! Turns a wait for readiness that has lasted too long into a stall.

use std::collections::HashMap;

use tokio::time::Instant;
use trimtab_controller::{Error, Result};
use trimtab_core::Object;

use crate::graph::Node;

const TIMED_OUT: &str = "TimedOut";

/// For which generation of the parent, and since when, each step with a timeout has waited.
#[derive(Default)]
pub(crate) struct Deadlines(HashMap<String, (Option<i64>, Instant)>);

impl Deadlines {
    /// The step's `readiness` under its timeout, which a change to it or to the parent restarts.
    pub(crate) fn limit(
        &mut self,
        node: &Node,
        parent: &Object,
        readiness: Result<()>,
        has_changed: bool,
        now: Instant,
    ) -> Result<()> {
        let is_same_wait = |generation| generation == parent.generation() && !has_changed;
        let earlier = self.0.remove(&node.name).filter(|(generation, _)| is_same_wait(*generation));
        let (wait, timeout) = match (readiness, node.timeout) {
            (Err(wait), Some(timeout)) if wait.is_wait() => (wait, timeout),
            (readiness, _) => return readiness,
        };
        let since = earlier.map_or(now, |(_, since)| since);
        self.0.insert(node.name.clone(), (parent.generation(), since));

        // A restart loses the clock, and must not take back a timeout that was reported.
        let was_reported = parent.condition(&node.condition).is_some_and(|it| {
            it["reason"] == TIMED_OUT && is_same_wait(it["observedGeneration"].as_i64())
        });
        match timeout.checked_sub(now - since).filter(|left| !left.is_zero() && !was_reported) {
            Some(left) => {
                let delay = wait.delay().map_or(left, |asked| asked.min(left));
                Err(wait.after(delay))
            }
            None => {
                let timeout = humantime::format_duration(timeout);
                let late = Error::permanent(format!("not ready after {timeout}: {wait}"));
                Err(late.with_reason(TIMED_OUT))
            }
        }
    }
}
