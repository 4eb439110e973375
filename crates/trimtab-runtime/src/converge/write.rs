//! The requests that carry out one create, update or replacement.

use std::time::Duration;

use backon::Retryable;
use serde_json::json;
use tokio::time::Instant;
use trimtab_core::{
    Action, Change, Desired, Loss, Object,
    internal::{
        applying::{needs_second_apply, rebase},
        changes,
        deletion::{self, Deletion},
    },
};

use super::{Convergence, Depth};
use crate::{
    Error, Kind, Result, Served, apply::Expect, contention::Contention, delete::await_gone,
    successor::check_successor, takeover,
};

/// The pauses between retries while the server catches up with a changed CRD, policy or quota.
const PAUSES: [Duration; 5] = [
    Duration::from_millis(50),
    Duration::from_millis(200),
    Duration::from_millis(500),
    Duration::from_millis(1500),
    Duration::from_millis(3000),
];

/// How often a StatefulSet is read while it scales down.
const POLL: Duration = Duration::from_millis(250);

/// Carries out `change`, and returns it with its outcome. After a failure, `partial` holds what
/// was written. A refusal is retried if the change was deferred, or its kind was just `defined`.
pub(super) async fn change(
    convergence: &Convergence,
    change: Change,
    defined: &[Kind],
    partial: &mut Option<Change>,
) -> Result<Change> {
    let Some(kind) = change.desired().map(|desired| Kind::from(desired.object())) else {
        return Ok(change);
    };
    let is_new = defined.contains(&kind);
    if is_new {
        convergence.cluster.await_served(&kind).await?;
    }
    let served = &convergence.cluster.require(&kind).await?;
    let may_retry = is_new || changes::deferred_until(&change).is_some();
    let mut pauses = PAUSES.iter().filter(|_| may_retry);
    let done = loop {
        let attempt = Attempt { convergence, served, change: change.clone(), partial };
        match (attempt.run().await, pauses.next()) {
            (Err(error @ (Error::Invalid { .. } | Error::Refused { .. })), Some(pause))
                if error.retry_after().is_none()
                    && partial.as_ref().is_none_or(|it| it.action() != Action::Delete) =>
            {
                tokio::time::sleep(*pause).await;
            }
            (done, _) => break done?,
        }
    };
    if let Some((desired, stored)) = done.desired().zip(done.outcome()) {
        convergence.memory.0.lock().applied(desired, stored);
    }
    Ok(done)
}

/// Moves the fields of former managers to ours. Returns the patched object, if a patch was needed.
pub(super) async fn take_over(
    convergence: &Convergence,
    change: &Change,
) -> Result<Option<Object>> {
    let Some((desired, live)) = change.desired().zip(change.live()) else { return Ok(None) };
    let former = convergence.former_managers(live, change.adopts());
    let Some(prepared) = takeover::prepare(live, desired, &former)? else { return Ok(None) };
    // The patch changes what an apply would do, so an earlier dry-run no longer holds.
    convergence.memory.retain(|key| key != live.key());
    let operations = takeover::operations(live, &prepared);
    let patch = convergence.cluster.patch(live, convergence.owner.manager(), operations);
    convergence.store(live)?.record(live.key(), convergence.writer, patch).await.map(Some)
}

/// Fails unless the policy allows the replacement, and it is safe.
pub(crate) async fn check_replacement(convergence: &Convergence, change: &Change) -> Result<()> {
    let needs_others =
        deletion::is_container(change.key()) || change.destroys().contains(&Loss::Data);
    let others = if needs_others { convergence.owned(|_| false).await? } else { Vec::new() };
    let obstacle = deletion::replacement_obstacle(&convergence.owner, change, &others);
    if obstacle.is_none() && convergence.policy.replace {
        return Ok(());
    }
    let (key, fields) = (change.key().clone().into(), change.immutable_fields().to_vec());
    Err(Error::Immutable { key, fields, obstacle })
}

/// One attempt at a change.
struct Attempt<'a> {
    convergence: &'a Convergence,
    served: &'a Served,
    change: Change,
    /// What has been written of a change that takes several requests.
    partial: &'a mut Option<Change>,
}

impl Attempt<'_> {
    /// Writes the object. After each conflict, it reads the object and plans the change again.
    async fn run(mut self) -> Result<Change> {
        let (convergence, mut conflicts) = (self.convergence, Contention::default());
        let mut may_replace = !convergence.is_announced || self.change.action() == Action::Replace;
        loop {
            let Some(desired) = self.change.desired().cloned() else { return Ok(self.change) };
            let stale = match self.write(&desired, may_replace).await {
                Ok(()) => return Ok(self.change),
                Err(stale @ Error::Stale(_))
                    if (may_replace || self.change.action() != Action::Replace)
                        && !convergence.policy.update_if_unchanged
                        && conflicts.again().await =>
                {
                    stale
                }
                Err(error) => return Err(error),
            };
            let live = convergence.refresh(self.served, desired.object()).await?;
            let is_same = live.as_ref().map(Object::uid) == self.change.live().map(Object::uid);
            // Whoever reviewed the plan did not agree to a write to some other object.
            if !is_same && convergence.policy.depth != Depth::Quick {
                return Err(stale);
            }
            may_replace &= is_same || !convergence.is_announced;
            let adopts = live.as_ref().map_or(Ok(false), |live| convergence.admit(live))?;
            changes::replan(&mut self.change, live)?;
            if adopts {
                changes::adopt(&mut self.change);
            }
            if self.change.live().is_some_and(|live| convergence.is_takeover_due(live, adopts)) {
                self.change.force();
            }
        }
    }

    async fn write(&mut self, desired: &Desired, may_replace: bool) -> Result<()> {
        let stored = match (self.change.action(), self.change.live().cloned()) {
            (Action::Update, Some(live)) => match self.update(desired, &live).await {
                Err(Error::Immutable { fields, .. }) => {
                    changes::require_replacement(&mut self.change, fields);
                    if !may_replace {
                        // The next plan must dry-run the object again, and show the replacement.
                        let key = live.key();
                        self.convergence.memory.retain(|it| it != key);
                        check_replacement(self.convergence, &self.change).await?;
                        return Err(Error::Stale(format!("update {key} without replacing it")));
                    }
                    self.replace(desired, live).await?
                }
                stored => stored?,
            },
            (Action::Replace, Some(live)) => self.replace(desired, live).await?,
            (Action::Create, terminating) => self.create(desired, terminating.as_ref()).await?,
            _ => return Ok(()),
        };
        changes::record_stored(&mut self.change, stored);
        Ok(())
    }

    async fn create(&self, desired: &Desired, terminating: Option<&Object>) -> Result<Object> {
        if let Some(terminating) = terminating {
            await_gone(&self.convergence.cluster, terminating, self.patience()?).await?;
        }
        self.apply(desired, Expect::Nothing).await
    }

    async fn update(&mut self, desired: &Desired, live: &Object) -> Result<Object> {
        let adopts = self.change.adopts();
        let live = match take_over(self.convergence, &self.change).await {
            Ok(Some(taken)) => {
                self.note_partial(Some(&taken), "only its field managers");
                taken
            }
            // After an adoption, no later pass would know that the takeover is still due.
            Err(error) if adopts || matches!(error, Error::Stale(_)) => return Err(error),
            Err(error) => {
                tracing::warn!("leaving {} to its former manager for now: {error}", live.key());
                live.clone()
            }
            Ok(None) => live.clone(),
        };
        // Of two owners that adopt at once, the second must get a conflict.
        let is_exact = adopts || self.convergence.policy.update_if_unchanged;
        let expect = if is_exact { Expect::Exactly(&live) } else { Expect::This(&live) };
        let stored = self.apply(&rebase(desired, Some(&live))?, expect).await?;
        if needs_second_apply(desired, &live, &stored) {
            self.note_partial(Some(&stored), "an empty map is still missing");
            return self.apply(&rebase(desired, Some(&stored))?, Expect::This(&stored)).await;
        }
        Ok(stored)
    }

    /// Deletes `live`, and creates and returns its successor.
    async fn replace(&mut self, desired: &Desired, mut live: Object) -> Result<Object> {
        let successor = rebase(desired, None)?;
        check_successor(&self.convergence.cluster, self.served, &successor, &live).await?;
        check_replacement(self.convergence, &self.change).await?;

        let deletion = deletion::deletion_of(&self.change);
        if deletion == Deletion::ScaleDownAndOrphan {
            live = self.scale_down(live).await?;
        }
        let terminating = self.convergence.remove(self.served, &live, deletion).await?;
        self.note_partial(None, "its successor is not created yet");

        // A quota counts the deleted object until the quota controller has seen the deletion.
        let is_over_quota = |error: &Error| matches!(error, Error::Refused { message, .. } if message.contains("exceeded quota"));
        let create = || self.create(&successor, terminating.as_ref());
        create.retry(PAUSES.into_iter()).when(is_over_quota).await
    }

    /// Scales a StatefulSet to zero, keeping its claims, and returns it once its Pods are gone.
    async fn scale_down(&mut self, mut live: Object) -> Result<Object> {
        let (convergence, key) = (self.convergence, live.key().clone());
        let when_scaled = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
        let wanted = [("/spec/replicas", json!(0)), (when_scaled, json!("Retain"))];
        if wanted.iter().any(|(path, value)| live.value().pointer(path) != Some(value)) {
            let operations =
                wanted.map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
            let patch = convergence.cluster.patch(&live, takeover::REPLACER, operations.into());
            live = convergence.store(&live)?.record(&key, convergence.writer, patch).await?;
            self.note_partial(Some(&live), "scaled to zero, to be replaced");
        }

        let started = Instant::now();
        loop {
            let status = &live.value()["status"];
            if status["observedGeneration"].as_i64() == live.generation()
                && status["replicas"].as_i64().unwrap_or(0) == 0
            {
                return Ok(live);
            }
            if started.elapsed() > self.patience()? {
                return Err(Error::Timeout(format!(
                    "the Pods of {key} to go; delete those that are stuck, and run again"
                )));
            }
            tokio::time::sleep(POLL).await;
            let is_same =
                |now: &Object| now.uid() == live.uid() && now.generation() == live.generation();
            let now = convergence.refresh(self.served, &live).await?.filter(is_same);
            live = now.ok_or_else(|| Error::Stale(format!("replace {key}")))?;
        }
    }

    /// Sends the apply, and updates the store with the response.
    async fn apply(&self, desired: &Desired, expect: Expect<'_>) -> Result<Object> {
        let convergence = self.convergence;
        let write = convergence.cluster.write(self.served, desired, expect, false);
        convergence.store(desired.object())?.record(desired.key(), convergence.writer, write).await
    }

    /// How long to wait for a deletion. If the policy allows no wait, the caller must retry later.
    fn patience(&self) -> Result<Duration> {
        self.convergence.policy.patience.ok_or_else(|| Error::Lingering(self.change.key().clone()))
    }

    fn note_partial(&mut self, stored: Option<&Object>, note: &str) {
        *self.partial = Some(changes::partly_done(&self.change, stored.cloned(), note));
    }
}
