//! Logs a parent's failures and waits, each when it begins and when it ends.
//!
//! The lines name the parent themselves and are in no span, so that they read the same at any level.

use std::time::{Duration, SystemTime};

use humantime::{format_duration, format_rfc3339_seconds};
use tokio::time::Instant;
use trimtab_core::{ObjectKey, internal::text::printable};

use crate::{
    Error,
    pass::{Notes, StepEnd},
    queue::Next,
    report::clip,
};

const LONGEST_MESSAGE: usize = 4000;

/// What has been logged about one parent, and has not ended yet.
#[derive(Default)]
pub(super) struct Log {
    failure: Option<String>,
    waits: Vec<Wait>,
}

struct Wait {
    /// `None` for the parent's own hooks and its teardown.
    step: Option<String>,
    reason: String,
    since: Instant,
}

impl Log {
    /// Logs how a pass has ended, and returns the message of a failure that is new.
    pub(super) fn pass(
        &mut self,
        parent: &ObjectKey,
        notes: &Notes,
        error: Option<&Error>,
        next: Next,
    ) -> Option<String> {
        self.waits(parent, notes, error);
        let Some(failure) = error.filter(|error| !error.is_wait()) else {
            if !notes.is_deferred && self.failure.take().is_some() {
                tracing::info!(parent: None, %parent, "no longer failing");
            }
            return None;
        };
        let message = clip(&failure.to_string(), LONGEST_MESSAGE);
        // One that has not ended has panicked, or hangs.
        let failed = notes.steps.iter().filter(|it| matches!(it.end, None | Some(StepEnd::Failed)));
        let steps = Vec::from_iter(failed.map(|step| step.name.as_str())).join(",");
        let (step, reason) = (Some(steps.as_str()).filter(|it| !it.is_empty()), failure.reason());
        let delay = next.timer.map(|(delay, _)| delay.max(next.hold));
        let next_try = delay.and_then(|delay| SystemTime::now().checked_add(delay));
        let next_try = next_try.map(|time| format_rfc3339_seconds(time).to_string());
        let text = printable(&message);
        if self.failure.as_ref() == Some(&message) {
            tracing::debug!(parent: None, %parent, step, reason, next_try, "still failing: {text}");
            return None;
        }
        tracing::warn!(parent: None, %parent, step, reason, next_try, "{text}");
        self.failure = Some(message.clone());
        Some(message)
    }

    fn waits(&mut self, parent: &ObjectKey, notes: &Notes, error: Option<&Error>) {
        let of_steps = notes.steps.iter().filter_map(|step| match &step.end {
            Some(StepEnd::Waits { reason, message }) => {
                Some((Some(step.name.as_str()), reason.as_str(), message.clone()))
            }
            _ => None,
        });
        let mut now = Vec::from_iter(of_steps);
        if let Some(wait) = error.filter(|error| error.is_wait() && now.is_empty()) {
            now.push((None, wait.reason(), wait.to_string()));
        }

        // A step that this pass did not reach may still wait.
        let was_reached = |name: &str| notes.steps.iter().any(|step| step.name == name);
        let has_ended = |wait: &mut Wait| {
            let step = wait.step.as_deref();
            now.iter().all(|it| it.0 != step) && (error.is_none() || step.is_none_or(was_reached))
        };
        for Wait { step, since, .. } in self.waits.extract_if(.., has_ended) {
            let waited = format_duration(Duration::from_secs(since.elapsed().as_secs()));
            tracing::info!(parent: None, %parent, step, %waited, "no longer waiting");
        }
        // A wait for its turn at an outside system says nothing about the parent.
        for (step, reason, message) in now.into_iter().filter(|_| !notes.is_deferred) {
            match self.waits.iter_mut().find(|wait| wait.step.as_deref() == step) {
                Some(wait) if wait.reason == reason => continue,
                Some(wait) => wait.reason = reason.to_owned(),
                None => {
                    let (step, reason) = (step.map(str::to_owned), reason.to_owned());
                    self.waits.push(Wait { step, reason, since: Instant::now() });
                }
            }
            let message = clip(&message, LONGEST_MESSAGE);
            tracing::info!(parent: None, %parent, step, reason, "waiting: {}", printable(&message));
        }
    }
}
