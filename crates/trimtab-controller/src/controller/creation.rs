//! Puts off two reports of a new parent, so that in a burst they take no turns from real work.
//!
//! - **The status that says it waits** is often outdated at once by the one that says it is ready.
//! - **The event that names its new children** holds no surprise.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use trimtab_core::{Action, Object, internal::workloads::items};

use crate::{
    Error,
    pass::Notes,
    queue::{Next, Priority},
    rollout::ROLLOUT,
};

/// How long a new parent has to become ready before its status says why it is not.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Creation {
    grace_ends: Option<Instant>,
    is_status_due: bool,
    /// The note of the event that is put off.
    event: Option<String>,
}

impl Creation {
    /// Whether `status` need not be written yet.
    pub(super) fn delays_status(
        &mut self,
        parent: &Object,
        status: &Value,
        notes: &Notes,
        error: Option<&Error>,
    ) -> bool {
        self.is_status_due = error.is_some_and(Error::is_progressing)
            && notes.announcements.is_empty()
            && can_wait(parent, status)
            && Instant::now() < *self.grace_ends.get_or_insert_with(|| Instant::now() + GRACE);
        self.is_status_due
    }

    /// The note of the event for a pass's changes, and for those that were put off, if it is due.
    ///
    /// It is put off while `is_busy`, and only by passes that create or report the creation.
    pub(super) fn event(
        &mut self,
        parent: &Object,
        notes: &Notes,
        error: Option<&Error>,
        is_busy: impl FnOnce() -> bool,
    ) -> Option<String> {
        let changes = notes.changes.iter().map(|(_, change)| change);
        let named = self.event.take().into_iter().chain(changes.clone().map(ToString::to_string));
        let note = Some(Vec::from_iter(named).join(", ")).filter(|note| !note.is_empty())?;
        let is_plain = is_unreported(parent)
            && error.is_none_or(Error::is_wait)
            && changes.clone().all(|change| change.action() == Action::Create)
            && notes.operations.is_empty()
            && notes.events.is_empty()
            && notes.announcements.is_empty();
        if is_plain && is_busy() {
            self.event = Some(note);
            return None;
        }
        Some(note)
    }

    /// Brings the next pass forward for what is put off.
    pub(super) fn hasten(&mut self, next: &mut Next) {
        let asked = next.timer.map_or(Duration::MAX, |(delay, _)| delay);
        if let Some(end) = self.grace_ends.filter(|_| std::mem::take(&mut self.is_status_due)) {
            let left = end.saturating_duration_since(Instant::now());
            next.timer = Some((left.min(asked), Priority::Urgent));
        } else if self.event.is_some() && asked > GRACE {
            next.timer = Some((Duration::ZERO, Priority::Routine));
        }
    }
}

fn is_unreported(parent: &Object) -> bool {
    items(&parent.value()["status"]["conditions"]).is_empty()
}

/// Whether no tool takes the parent for ready as it is, and `status` has nothing that must be kept.
///
/// To kstatus a parent without any status is ready, so this takes the CRD's default.
fn can_wait(parent: &Object, status: &Value) -> bool {
    let stored = &parent.value()["status"];
    let is_spare = |(name, value): (&String, &Value)| match name.as_str() {
        "conditions" => items(value).iter().all(|condition| condition["type"] != ROLLOUT),
        _ => name == "observedGeneration" || stored[name] == *value,
    };
    is_unreported(parent)
        && stored["observedGeneration"].as_i64().is_some_and(|it| Some(it) != parent.generation())
        && status.as_object().into_iter().flatten().all(is_spare)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_status_that_nobody_could_miss_can_wait() {
        let waits = json!({"observedGeneration": 1, "conditions": [{"type": "Ready"}]});
        let default = json!({"observedGeneration": -1, "heat": 0});
        for (case, stored, status, expected) in [
            ("the default", &default, &waits, true),
            ("no status", &Value::Null, &waits, false),
            ("one that looks current", &json!({"observedGeneration": 1}), &waits, false),
            ("an edit", &json!({"observedGeneration": 0, "conditions": [{}]}), &waits, false),
            ("a field that stays", &default, &json!({"heat": 0}), true),
            ("a new field", &default, &json!({"id": "a"}), false),
            ("a turn to restart", &default, &json!({"conditions": [{"type": ROLLOUT}]}), false),
        ] {
            let metadata = json!({"name": "a", "generation": 1});
            let parent = json!({"apiVersion": "a.b/v1", "kind": "Kiln", "metadata": metadata, "status": stored});
            assert_eq!(can_wait(&Object::new(parent).unwrap(), status), expected, "{case}");
        }
    }
}
