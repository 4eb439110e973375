use std::{collections::BTreeMap, time::Duration};

use trimtab_core::{Action, Change, Desired, Object, Plan, rank};

use super::{CONCURRENCY, Convergence, Depth, definitions::defined_by, each};
use crate::{Error, Kind, Result, Served, apply::Expect, contention::Contention, takeover};

/// How long the server gets to start using a definition that was just changed.
const SETTLING: [u64; 4] = [50, 200, 500, 1500];

/// What became of a plan.
#[derive(Debug)]
#[must_use = "some changes may have failed"]
#[non_exhaustive]
pub struct Applied {
    /// What was done, each change with its outcome, and what needed nothing.
    pub done: Plan,
    /// Why the rest was not.
    pub result: Result<()>,
}

impl Convergence {
    /// Carries out the plan's creates, updates and replacements: rank by rank, the objects of one
    /// rank at the same time, stopping after a rank with a failure. Deletes are left to
    /// [`prune`](Self::prune).
    ///
    /// # Cancel safety
    ///
    /// Some objects may already be written; the next plan holds the rest.
    pub async fn apply(&self, plan: Plan) -> Applied {
        let (mut done, mut ranks) = (Plan::default(), BTreeMap::<_, Vec<_>>::new());
        for change in plan.into_iter().filter(|change| change.desired().is_some()) {
            match change.action() {
                Action::Unchanged => done.extend([change]),
                _ => ranks.entry(rank(change.key())).or_default().push(change),
            }
        }
        let mut defined = Vec::new();
        for changes in ranks.into_values() {
            let (applied, result) = each(
                CONCURRENCY,
                changes.into_iter().map(|it| self.carry_out(it, &defined)).collect(),
            )
            .await;
            defined.extend(
                applied.iter().filter_map(Change::outcome).flat_map(defined_by).map(|it| it.kind),
            );
            done.extend(applied);
            if result.is_err() {
                return Applied { done, result };
            }
        }
        Applied { done, result: Ok(()) }
    }

    async fn carry_out(&self, change: Change, defined: &[Kind]) -> Result<Change> {
        let Some(kind) = change.desired().map(|desired| Kind::from(desired.object())) else {
            return Ok(change);
        };
        let is_new = defined.contains(&kind);
        if is_new {
            self.cluster.await_served(&kind).await?;
        }
        let served = self.cluster.require(&kind).await?;
        let mut settling = SETTLING.iter().filter(|_| is_new);
        let done = loop {
            match (self.converge(&served, change.clone()).await, settling.next()) {
                (Err(Error::Invalid { .. } | Error::Refused { code: 404, .. }), Some(pause)) => {
                    tokio::time::sleep(Duration::from_millis(*pause)).await;
                }
                (done, _) => break done?,
            }
        };
        if let Some((desired, stored)) = done.desired().zip(done.outcome()) {
            self.memory.0.lock().applied(desired, stored);
        }
        self.progress.iter().for_each(|report| report(&done));
        Ok(done)
    }

    /// Writes one object, looking again whenever it turns out not to be what the plan saw.
    async fn converge(&self, served: &Served, mut change: Change) -> Result<Change> {
        let mut attempts = Contention::default();
        loop {
            let Some(desired) = change.desired().cloned() else { return Ok(change) };
            let stale = match self.write(served, &desired, &mut change).await {
                Ok(()) => return Ok(change),
                Err(stale @ Error::Stale(_)) if attempts.again().await => stale,
                Err(error) => return Err(error),
            };
            let live = self.refresh(served, desired.object()).await?;
            let is_same = live.as_ref().map(Object::uid) == change.live().map(Object::uid);
            // Whoever reviewed the plan did not agree to a write to some other object.
            if !is_same && self.policy.depth != Depth::Quick {
                return Err(stale);
            }
            let adopts = live.as_ref().map_or(Ok(false), |live| self.admit(live))?;
            let replaces = (is_same && change.action() == Action::Replace)
                .then(|| change.immutable_fields().to_vec());
            let desired = desired.rebase(live.as_ref())?;
            let is_proved = live.as_ref().is_some_and(|live| desired.is_proved_by(live));
            change = Change::apply(desired, live);
            match replaces {
                Some(fields) => change.replace(fields),
                None if is_proved => change.skip(),
                None => {}
            }
            if adopts {
                change.adopt();
            }
            self.note_takeover(&mut change);
        }
    }

    async fn write(&self, served: &Served, desired: &Desired, change: &mut Change) -> Result<()> {
        let stored = match (change.action(), change.live().cloned()) {
            (Action::Update, Some(live)) => {
                match self.update(served, desired, live.clone(), change.adopts()).await {
                    Err(Error::Immutable { fields, .. }) => {
                        change.replace(fields);
                        self.replace(served, desired, &live, change).await?
                    }
                    stored => stored?,
                }
            }
            (Action::Replace, Some(live)) => self.replace(served, desired, &live, change).await?,
            (Action::Create, lingering) => self.create(served, desired, lingering).await?,
            _ => return Ok(()),
        };
        change.record(stored);
        Ok(())
    }

    async fn send(&self, served: &Served, desired: &Desired, expect: Expect<'_>) -> Result<Object> {
        let write = self.cluster.write(served, desired, expect, false);
        self.store(desired.object())?.record(desired.key(), self.writer, write).await
    }

    async fn create(
        &self,
        served: &Served,
        desired: &Desired,
        lingering: Option<Object>,
    ) -> Result<Object> {
        if let Some(lingering) = lingering {
            let patience =
                self.policy.patience.ok_or_else(|| Error::Lingering(desired.key().clone()))?;
            self.cluster.await_gone(&lingering, patience).await?;
        }
        self.send(served, desired, Expect::Nothing).await
    }

    async fn update(
        &self,
        served: &Served,
        desired: &Desired,
        live: Object,
        adopts: bool,
    ) -> Result<Object> {
        let live = match self.take_over(&live, adopts).await {
            Ok(Some(taken)) => taken,
            // Nothing would remind a later pass to take the fields of an adopted object.
            Err(error) if adopts || matches!(error, Error::Stale(_)) => return Err(error),
            Err(error) => {
                tracing::warn!("leaving {} to its former manager for now: {error}", live.key());
                live
            }
            Ok(None) => live,
        };
        let stored = self.send(served, &desired.rebase(Some(&live))?, Expect::This(&live)).await?;
        if desired.needs_second_apply(&stored) && desired.differs(&live, &stored) {
            return self.send(served, &desired.rebase(Some(&stored))?, Expect::This(&stored)).await;
        }
        Ok(stored)
    }

    async fn take_over(&self, live: &Object, adopts: bool) -> Result<Option<Object>> {
        let operations =
            takeover::operations(live, self.owner.manager(), &self.former_managers(adopts));
        if operations.is_empty() {
            return Ok(None);
        }
        // The content stays as it is, but the next apply will no longer leave it so.
        self.memory.retain(|key| key != live.key());
        let patch = self.cluster.patch(live, self.owner.manager(), operations, false);
        self.store(live)?.record(live.key(), self.writer, patch).await.map(Some)
    }

    /// Takes the plan's updated objects over from client-side apply and removes their
    /// last-applied annotation, without applying them. Returns how many it cleaned, and logs
    /// failures. [`apply`](Self::apply) does this by itself.
    pub async fn clean_up_last_applied(&self, plan: &Plan) -> usize {
        let updates =
            plan.with(Action::Update).filter_map(|change| Some((change.live()?, change.adopts())));
        let (cleaned, result) =
            each(CONCURRENCY, updates.map(|(live, adopts)| self.take_over(live, adopts)).collect())
                .await;
        if let Err(error) = result {
            tracing::warn!("cannot clean up after client-side apply: {error}");
        }
        cleaned.iter().flatten().count()
    }

    async fn replace(
        &self,
        served: &Served,
        desired: &Desired,
        live: &Object,
        change: &Change,
    ) -> Result<Object> {
        let successor = desired.rebase(None)?;
        self.cluster.check_successor(served, &successor).await?;
        // An object that is only now being adopted is not yet provably ours to delete.
        if !self.policy.replace || live.is_protected() || change.adopts() {
            return Err(Error::Immutable {
                key: live.key().clone().into(),
                fields: change.immutable_fields().to_vec(),
            });
        }
        let lingering = self.remove(served, live).await?;
        self.create(served, &successor, lingering).await
    }
}
