//! Reports a pass that has ended: status, events, metrics, and when the next is due.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Span;
use trimtab_core::{Object, internal::text::printable, names};
use trimtab_runtime::{
    Error as RuntimeError,
    internal::{apply_status, record},
};

use super::{
    creation::Creation,
    log::Log,
    measure::{count_parent, count_pass},
    pace::Pace,
    wiring::Shared,
};
use crate::{
    Error, Pass, Result,
    events::emit,
    metrics::{GaugeShare, ParentGauges},
    own_events::{Emitted, OwnEvent},
    pass::Notes,
    pass_ext::PassExt,
    queue::{Next, Priority},
    report::{self, Extent, NewCondition, is_paused},
    spans,
};

/// A parent that keeps changing under its passes is reported after this many.
const STALE_PASSES: u32 = 5;

/// A rollout counts its replicas up one by one. Such news is written at most this often.
const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

/// What has been reported about one parent so far.
#[derive(Default)]
pub(super) struct History {
    pace: Pace,
    creation: Creation,
    status_written: Option<Instant>,
    log: Log,
    emitted: Emitted,
    /// The parent's share of `trimtab_parents`.
    counted: Vec<GaugeShare>,
    gauges: Option<ParentGauges>,
}

impl History {
    pub(super) async fn conclude(
        &mut self,
        shared: &Shared,
        pass: &Pass,
        result: Result<()>,
        start: Instant,
    ) -> Next {
        let (env, parent) = (&shared.env, pass.current());
        let mut notes = std::mem::take(&mut *pass.0.notes.lock());
        self.pace.see(pass.parent().generation());
        let failures = self.pace.failures;
        let is_routine = |error: &Error| error.is_stale() && failures < STALE_PASSES;

        let mut error = result.err();
        let is_observed =
            parent.value()["status"]["observedGeneration"].as_i64() == parent.generation();
        let has_no_news = |error: &Error| {
            notes.is_deferred && error.is_wait() && is_observed && notes.changes.is_empty()
        };
        let is_reported = error.as_ref().map_or(!pass.parent().is_terminating(), |error| {
            !is_routine(error) && !has_no_news(error)
        });
        let status =
            is_reported.then(|| new_status(shared, &parent, &notes, error.as_ref())).flatten();
        let is_quiet = || {
            status.is_none()
                && error.as_ref().is_none_or(Error::is_wait)
                && notes.events.is_empty()
                && !notes.is_inconclusive
        };
        if pass.is_trial() && !is_quiet() {
            return Next { timer: Some((Duration::ZERO, Priority::Change)), hold: Duration::ZERO };
        }

        let was_stored = is_reported && status.is_none() && has_conditions(shared, &notes);
        let mut written = None;
        if let Some(status) = status {
            let write = self.write_status(shared, &parent, status, &mut notes, error.as_ref());
            // Boxed, or every pass would carry the large state of a write.
            match Box::pin(write).await {
                Ok(None) => {}
                Ok(stored) => {
                    written = stored;
                    for (reason, note) in &notes.announcements {
                        emit(env, &parent, "Normal", reason, note).await;
                    }
                }
                Err(failure) => error = Error::join(error.into_iter().chain([failure])),
            }
        }

        let is_busy = || has_conditions(shared, &notes) && shared.queue.has_changes();
        if let Some(note) = self.creation.event(&parent, &notes, error.as_ref(), is_busy) {
            emit(env, &parent, "Normal", "Changed", &note).await;
        }
        if !notes.operations.is_empty() {
            let descriptions = Vec::from_iter(notes.operations.iter().map(|(_, it)| it.as_str()));
            emit(env, &parent, "Normal", "Performed", &descriptions.join(", ")).await;
        }
        let is_complete = error.is_none() && notes.held_back.is_empty() && !is_paused(&parent);
        self.report_own(shared, &parent, &mut notes, is_complete).await;

        let changes = notes.changes.iter().map(|(_, change)| change);
        let resync = notes.poll.map_or(env.resync, |poll| poll.min(env.resync));
        let mut next = self.pace.next(error.as_ref(), changes, notes.requeue, resync);
        // A system that is back is noticed within one poll, however long it was away.
        if let Some((delay, _)) = next.timer.as_mut().filter(|_| notes.poll.is_some()) {
            *delay = (*delay).min(resync.mul_f64(1.0 - fastrand::f64() / 10.0));
        }
        self.creation.hasten(&mut next);

        if !error.as_ref().is_some_and(is_routine)
            && !is_paused(&parent)
            && let Some(message) = self.log.pass(parent.key(), &notes, error.as_ref(), next)
            // After a restart the status already says so.
            && let Some(failure) = error.as_ref().filter(|_| !was_stored)
        {
            emit(env, &parent, "Warning", failure.reason(), &message).await;
        }
        self.counted.clear();
        if !notes.is_unclaimed {
            self.counted = count_parent(shared, written.as_ref().unwrap_or(&parent));
        }
        count_pass(shared, &notes, error.as_ref(), start.elapsed());
        spans::end(&Span::current(), format_args!("pass {}", parent.key().kind), error.as_ref());
        next
    }

    /// Reports the gauges and the events that hooks have asked for.
    async fn report_own(
        &mut self,
        shared: &Shared,
        parent: &Object,
        notes: &mut Notes,
        is_complete: bool,
    ) {
        let new = || ParentGauges::new(&shared.env.metrics.recorded);
        self.gauges.get_or_insert_with(new).update(std::mem::take(&mut notes.gauges), is_complete);
        let events = self.emitted.new_among(std::mem::take(&mut notes.events), is_complete);
        for OwnEvent { is_warning, reason, note } in events {
            let (key, text) = (parent.key(), printable(&note));
            match is_warning {
                true => tracing::warn!(parent: None, parent = %key, reason, "{text}"),
                false => tracing::info!(parent: None, parent = %key, reason, "{text}"),
            }
            let type_ = if is_warning { "Warning" } else { "Normal" };
            emit(&shared.env, parent, type_, reason, &note).await;
        }
    }

    /// Returns the parent as it is stored, unless the write is put off.
    async fn write_status(
        &mut self,
        shared: &Shared,
        parent: &Object,
        status: Value,
        notes: &mut Notes,
        error: Option<&Error>,
    ) -> Result<Option<Object>> {
        // The next pass writes it, which a slow hook could hold up.
        if shared.only_builds && self.creation.delays_status(parent, &status, notes, error) {
            return Ok(None);
        }
        if let Some(left) =
            self.status_written.and_then(|at| PROGRESS_PERIOD.checked_sub(at.elapsed()))
            && error.is_some_and(Error::is_progressing)
            && report::only_rewords(parent, &shared.manager, &status)
        {
            notes.requeue = notes.requeue.into_iter().chain([left]).min();
            return Ok(None);
        }
        let write = apply_status(&shared.env.cluster, parent, &shared.manager, status.clone());
        let writer = Some(shared.writer(parent.key()));
        let stored = match record(shared.parents.store(), parent.key(), writer, write).await {
            Err(error @ RuntimeError::Invalid { .. }) => {
                let remedy = "its status must be or flatten `trimtab::Status`, and its CRD must be this build's";
                return Err(Error::permanent(format!("{error}; {remedy}")).with_reason("Invalid"));
            }
            stored => stored?,
        };
        let is_contested =
            has_conditions(shared, notes) && report::is_contested(parent, &shared.manager);
        self.status_written = Some(Instant::now());
        self.pace.contested = is_contested.then(|| parent.key().clone());
        if without_our_status(parent, &status) != without_our_status(&stored, &status) {
            shared.queue.push(parent.key().clone(), Priority::Change);
        }
        Ok(Some(stored))
    }
}

fn has_conditions(shared: &Shared, notes: &Notes) -> bool {
    shared.writes_conditions && !notes.is_unclaimed
}

/// The status that a pass leaves, if that differs from the stored one.
fn new_status(
    shared: &Shared,
    parent: &Object,
    notes: &Notes,
    error: Option<&Error>,
) -> Option<Value> {
    let (conditions, extent) = if !has_conditions(shared, notes) {
        (Vec::new(), Extent::FieldsOnly)
    } else if is_paused(parent) {
        let message = format!("remove the annotation {} to resume", names::PAUSED);
        (vec![NewCondition::new("Paused", true, "Annotated", &message)], Extent::Paused)
    } else {
        let conditions =
            NewCondition::overall(error).into_iter().chain(notes.conditions.iter().cloned());
        let is_complete = error.is_none() && notes.held_back.is_empty();
        (conditions.collect(), if is_complete { Extent::Complete } else { Extent::Partial })
    };
    let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    report::status(parent, &shared.manager, &notes.status, &conditions, extent, &now)
}

/// The parent without what writing `status` changes. The answer to that write hides every event
/// before it, so an edit that shows only here would otherwise be lost.
fn without_our_status(parent: &Object, status: &Value) -> Value {
    let (generation, terminating) = (parent.generation(), parent.is_terminating());
    let mut rest = parent.clone().without_bookkeeping().into_value();
    let stored = rest["status"].take();
    let theirs =
        stored.as_object().into_iter().flatten().filter(|(name, _)| status.get(name).is_none());
    let is_ours = |condition: &&Value| {
        status["conditions"]
            .as_array()
            .is_some_and(|ours| ours.iter().any(|it| it["type"] == condition["type"]))
    };
    let conditions =
        stored["conditions"].as_array().into_iter().flatten().filter(|it| !is_ours(it));
    serde_json::json!([
        generation,
        terminating,
        rest,
        theirs.collect::<Vec<_>>(),
        conditions.collect::<Vec<_>>()
    ])
}
