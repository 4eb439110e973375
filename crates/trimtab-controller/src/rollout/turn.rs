//! One parent's way through a paced rollout.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use trimtab_core::{Object, ObjectKey, internal::text::some_of};

use super::{
    Rollout,
    condition::{Reason, was_ready},
    ledger::{Ledger, Phase, Rank, Wake},
    review::Review,
};
use crate::{
    Error, Pass, Preview,
    outline::StepOutline,
    pass::{Notes, StepEnd},
    report::{NewCondition, is_paused},
};

const REMEDY: &str = "run the earlier build or a fixed one, or repair, pause or delete that parent";

/// A builder that gives something else each time would otherwise never let the passes end.
const MOST_FOLLOW_UPS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Whatever restarts it may be due to the build, and is held back.
    Paced,
    /// A user's edit has not reached every step yet.
    Edited,
    /// It counts against the budget, since this time.
    Restarting(Instant),
    /// It has become ready after its restart, at this generation.
    Restarted(Option<i64>),
    /// This build has been applied to it, so any later change has another cause.
    Current,
}

pub(crate) struct Turn {
    rollout: Arc<Rollout>,
    key: ObjectKey,
    wake: Wake,
    stage: Stage,
    /// What follows a restart, once the condition that counts it is removed.
    after_restart: Option<Stage>,
    was_ready: bool,
    review: Review,
    /// How many paced passes in a row have written something.
    writing_passes: u32,
}

impl Turn {
    pub(crate) fn new(rollout: Arc<Rollout>, parent: &Object, wake: Wake) -> Self {
        let now = Instant::now();
        let stage = match rollout.edit(|ledger| ledger.serve(parent, wake.clone(), now)) {
            Phase::Restarting | Phase::Failed => Stage::Restarting(now),
            _ if Reason::of(parent) == Some(Reason::Edited) => Stage::Edited,
            _ => Stage::Paced,
        };
        let (key, was_ready, review) = (parent.key().clone(), was_ready(parent), Review::default());
        Self {
            rollout,
            key,
            wake,
            stage,
            after_restart: None,
            was_ready,
            review,
            writing_passes: 0,
        }
    }

    /// The parent has gone.
    pub(crate) fn end(self) {
        self.leave();
    }

    /// Whether the next pass over `parent` is paced, and so needs a [`review`](Self::review).
    pub(crate) fn is_paced(&mut self, parent: &Object) -> bool {
        let is_restarting = matches!(self.stage, Stage::Restarting(_));
        if is_paused_or_deleted(parent) {
            self.leave();
            self.stage = if is_restarting { Stage::Paced } else { self.stage };
            return false;
        }
        let observed = parent.value()["status"]["observedGeneration"].as_i64();
        if observed != parent.generation() && !is_restarting {
            self.stage = Stage::Edited;
        }
        self.stage == Stage::Paced
    }

    /// What the pass holds back besides all that is disruptive, unless it is not paced after all.
    pub(crate) fn review(
        &mut self,
        previews: &[Preview],
        steps: &[StepOutline],
        inputs: u64,
    ) -> Option<HashSet<String>> {
        let held = self.review.take_in(previews, steps, inputs);
        self.stage = if held.is_some() { Stage::Paced } else { Stage::Edited };
        held
    }

    /// Adds the condition to the report of a pass that has ended with `error`.
    pub(crate) fn report(&mut self, pass: &Pass, error: Option<&Error>) {
        let parent = pass.parent();
        self.after_restart = None;
        if is_paused_or_deleted(parent) {
            return;
        }
        if self.stage == Stage::Restarted(parent.generation())
            && error.is_some_and(|error| error.is_wait() || error.is_permanent())
            && self.rollout.ledger.lock().has_waiting()
        {
            self.begin_restart(parent);
        }
        let condition = match self.stage {
            Stage::Paced => self.wait(pass, error),
            Stage::Restarting(since) => self.restart(pass, error, since),
            Stage::Edited => {
                self.leave();
                let is_applied = error.is_none() || pass.0.notes.lock().is_all_applied;
                self.stage = if is_applied { Stage::Current } else { Stage::Edited };
                (!is_applied).then(|| Reason::Edited.condition("an edit is not paced"))
            }
            Stage::Restarted(_) | Stage::Current => None,
        };
        pass.0.notes.lock().conditions.extend(condition);
    }

    /// Acts on what the report has stored. A restart begins only after that, and counts until then.
    pub(crate) fn stored(&mut self, parent: &Object) {
        let is_counted = Phase::stored(parent).is_counted();
        if let Some(next) = self.after_restart.filter(|_| !is_counted) {
            self.rollout.edit(|ledger| {
                ledger.remove(&self.key);
                if matches!(next, Stage::Restarted(_)) {
                    ledger.pass_canary();
                }
            });
            self.stage = next;
        } else if is_counted && self.rollout.ledger.lock().phase(&self.key) == Phase::Allowed {
            self.begin_restart(parent);
            (self.wake)();
        }
    }

    fn wait(&mut self, pass: &Pass, error: Option<&Error>) -> Option<NewCondition> {
        let (held, has_written) = {
            let Notes { held_back, changes, .. } = &*pass.0.notes.lock();
            changes.iter().for_each(|(_, change)| self.review.note_write(change));
            let all = held_back.iter().map(|pending| pending.description.clone());
            (some_of(all, held_back.len()), !changes.is_empty())
        };
        self.was_ready |= error.is_none();
        // Only a preview after these writes lets a later edit be told from the build.
        self.writing_passes = if has_written { self.writing_passes.saturating_add(1) } else { 0 };
        if (1..=MOST_FOLLOW_UPS).contains(&self.writing_passes) {
            pass.requeue_after(Duration::ZERO);
        }
        if held.is_empty() {
            self.leave();
            if error.is_none() {
                (self.stage, self.review) = (Stage::Current, Review::default());
            }
            return None;
        }
        let rank = Rank::of(pass.parent(), error.is_none());
        let (phase, stopped_by) = self.rollout.edit(|ledger| {
            let stopped_by = ledger.stopped_by().cloned();
            let is_allowed = ledger.phase(&self.key) == Phase::Allowed && stopped_by.is_none();
            let phase = if is_allowed { Phase::Allowed } else { Phase::Waiting };
            self.enter(ledger, phase, rank);
            (phase, stopped_by)
        });
        let (reason, message) = match stopped_by {
            _ if phase == Phase::Allowed => return Some(self.restarting()),
            None => (Reason::Waiting, format!("it waits for its turn to {held}")),
            Some(failed) => (
                Reason::Stopped,
                format!(
                    "the rollout has stopped, since {failed} is not ready after its restart; {REMEDY}"
                ),
            ),
        };
        Some(if self.was_ready { reason } else { Reason::WaitingUnready }.condition(&message))
    }

    fn restart(
        &mut self,
        pass: &Pass,
        error: Option<&Error>,
        since: Instant,
    ) -> Option<NewCondition> {
        let (deadline, parent) = (self.rollout.deadline, pass.parent());
        let left = deadline.saturating_sub(since.elapsed());
        let has_failed = self.rollout.ledger.lock().phase(&self.key) == Phase::Failed;
        self.after_restart = match error {
            None => Some(Stage::Restarted(parent.generation())),
            Some(_) if waits_only_for_hooks(&pass.0.notes.lock()) => Some(Stage::Paced),
            Some(_) if left.is_zero() && !self.was_ready => Some(Stage::Current),
            Some(_) => None,
        };
        let error = error.filter(|_| self.after_restart.is_none())?;
        if !has_failed {
            if !self.was_ready || !(left.is_zero() || error.is_permanent()) {
                pass.requeue_after(left);
                return Some(self.restarting());
            }
            self.rollout.edit(|ledger| self.enter(ledger, Phase::Failed, Rank::of(parent, true)));
            let why = match left.is_zero() {
                true => format!("is not ready {} after", humantime::format_duration(deadline)),
                false => "has failed after".to_owned(),
            };
            let note =
                format!("no other parent restarts, since this one {why} its restart: {error}");
            pass.emit_warning("RolloutStopped", &note);
        }
        let message = "it is not ready after its restart, so no other parent restarts";
        Some(Reason::Failed.condition(message))
    }

    fn restarting(&self) -> NewCondition {
        let reason = if self.was_ready { Reason::Restarting } else { Reason::RestartingUnready };
        reason.condition("it is this parent's turn to restart")
    }

    fn begin_restart(&mut self, parent: &Object) {
        let rank = Rank::of(parent, self.was_ready);
        self.rollout.edit(|ledger| self.enter(ledger, Phase::Restarting, rank));
        (self.stage, self.review) = (Stage::Restarting(Instant::now()), Review::default());
    }

    fn enter(&self, ledger: &mut Ledger, phase: Phase, rank: Rank) {
        ledger.set(&self.key, phase, rank, Some(self.wake.clone()));
    }

    fn leave(&self) {
        self.rollout.edit(|ledger| ledger.remove(&self.key));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.rollout.edit(|ledger| ledger.stop_serving(&self.key));
    }
}

fn is_paused_or_deleted(parent: &Object) -> bool {
    parent.is_terminating() || is_paused(parent)
}

/// Whether the user's own hooks keep it from restarting, as until an approval or the night.
fn waits_only_for_hooks(notes: &Notes) -> bool {
    let unready = notes.steps.iter().filter(|step| !matches!(step.end, Some(StepEnd::Ready)));
    let mut unready = unready.peekable();
    unready.peek().is_some() && unready.all(|step| notes.held_by_hook.contains(&step.name))
}
