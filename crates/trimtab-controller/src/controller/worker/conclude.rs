//! Reports a pass that has ended: status, events, metrics, and when the next is due.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use trimtab_core::{Object, Plan, names};
use trimtab_runtime::Error as RuntimeError;

use super::{Reconcile, Worker, is_paused, isolate};
use crate::{
    Error, Pass, Result, events,
    pass::Notes,
    queue::{Next, Priority},
    report::{self, Extent, Verdict, clip},
};

/// A parent that keeps changing under its passes is reported after this many.
const STALE_PASSES: u32 = 5;

/// A rollout counts its replicas up one by one. Such news is written at most this often.
const PROGRESS_PERIOD: Duration = Duration::from_secs(3);

impl<R: Reconcile> Worker<R> {
    pub(super) async fn conclude(&self, pass: &Pass, result: Result<()>, start: Instant) -> Next {
        let (key, uid, parent) = (pass.parent().key(), pass.parent().uid(), pass.current());
        let mut notes = std::mem::take(&mut *pass.0.notes.lock());
        let failures = self.record(key, uid, |record| {
            std::mem::swap(&mut record.subscriptions, &mut notes.subscriptions);
            record.pace.see(pass.parent().generation());
            record.pace.failures
        });
        let is_routine = |error: &Error| error.is_stale() && failures < STALE_PASSES;

        let mut error = result.err();
        let is_reported =
            error.as_ref().map_or(!pass.parent().is_terminating(), |error| !is_routine(error));
        let mut was_stored = false;
        if is_reported {
            match self.write_status(&parent, &mut notes, error.as_ref()).await {
                Ok(false) => was_stored = self.writes_conditions,
                Ok(true) => {
                    for (reason, note) in &notes.announcements {
                        events::publish(&self.env, &parent, "Normal", reason, note).await;
                    }
                }
                Err(failure) => error = Error::join(error.into_iter().chain([failure])),
            }
        }

        if !notes.changes.is_empty() {
            notes
                .changes
                .iter()
                .for_each(|(step, change)| self.metrics.count_change(step, change.action()));
            let changes: Plan = notes.changes.iter().map(|(_, change)| change.clone()).collect();
            events::publish(&self.env, &parent, "Normal", "Changed", &changes.summary()).await;
        }
        let failure = error.as_ref().filter(|error| !error.is_wait() && !is_routine(error));
        let complaint = failure.map(|failure| clip(&failure.to_string(), 4000));
        let is_new = self.record(key, uid, |record| {
            std::mem::replace(&mut record.complaint, complaint.clone()) != complaint
        });
        if let Some((failure, complaint)) = failure.zip(complaint).filter(|_| is_new) {
            tracing::warn!("{}", trimtab_core::internal::text::printable(&complaint));
            // After a restart the status already says so.
            if !was_stored {
                events::publish(&self.env, &parent, "Warning", failure.reason(), &complaint).await;
            }
        }

        self.count(error.as_ref(), notes.requeue.is_some(), start);
        let changes = notes.changes.iter().map(|(_, change)| change);
        self.record(key, uid, |record| {
            record.pace.next(error.as_ref(), changes, notes.requeue, self.env.resync)
        })
    }

    /// Returns whether there was anything to write.
    async fn write_status(
        &self,
        parent: &Object,
        notes: &mut Notes,
        error: Option<&Error>,
    ) -> Result<bool> {
        let (verdicts, extent) = if !self.writes_conditions {
            (Vec::new(), Extent::FieldsOnly)
        } else if is_paused(parent) {
            let message = format!("remove the annotation {} to resume", names::PAUSED);
            (vec![Verdict::new("Paused", true, "Annotated", &message)], Extent::Paused)
        } else {
            let verdicts =
                Verdict::overall(error).into_iter().chain(notes.verdicts.iter().cloned());
            (verdicts.collect(), if error.is_none() { Extent::Complete } else { Extent::Partial })
        };
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let Some(status) =
            report::status(parent, &self.manager, &notes.status, &verdicts, extent, &now)
        else {
            return Ok(false);
        };
        let last = self.record(parent.key(), parent.uid(), |record| record.status_written);
        if let Some(left) = last.and_then(|last| PROGRESS_PERIOD.checked_sub(last.elapsed()))
            && error.is_some_and(|error| error.is_wait() && error.reason() == "Progressing")
            && report::only_rewords(parent, &self.manager, &status)
        {
            notes.requeue = notes.requeue.into_iter().chain([left]).min();
            return Ok(false);
        }
        let write = self.env.cluster.apply_status(parent, &self.manager, status.clone());
        let stored = match trimtab_runtime::internal::record(
            &self.parents,
            parent.key(),
            Some(self.writer(parent.key())),
            write,
        )
        .await
        {
            Err(error @ RuntimeError::Invalid { .. }) => {
                let remedy = "its status must be or flatten `trimtab::Status`, and its CRD must be this build's";
                return Err(Error::permanent(format!("{error}; {remedy}")).with_reason("Invalid"));
            }
            stored => stored?,
        };
        let is_contested =
            extent != Extent::FieldsOnly && report::is_contested(parent, &self.manager);
        self.record(parent.key(), parent.uid(), |record| {
            record.status_written = Some(Instant::now());
            record.pace.contested = is_contested.then(|| parent.key().clone());
        });
        if unseen(parent, &status) != unseen(&stored, &status) {
            self.queue.push(parent.key().clone(), Priority::Change);
        }
        Ok(true)
    }

    fn count(&self, error: Option<&Error>, requeues: bool, start: Instant) {
        let result = match error {
            None if requeues => "requeue_after",
            None => "success",
            Some(error) if error.is_wait() && (requeues || error.delay().is_some()) => {
                "requeue_after"
            }
            Some(error) if error.is_wait() || error.is_stale() => "requeue",
            Some(error) => {
                self.metrics.errors.inc();
                if error.is_permanent() {
                    &self.metrics.terminal_errors
                } else {
                    &self.metrics.retries
                }
                .inc();
                self.metrics.panics.inc_by(u64::from(error.reason() == isolate::PANICKED));
                "error"
            }
        };
        self.metrics.count_pass(result, start.elapsed());
    }
}

/// The parent without what writing `status` changes. The answer to that write hides every event
/// before it, so an edit that shows only here would otherwise be lost.
fn unseen(parent: &Object, status: &Value) -> Value {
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
