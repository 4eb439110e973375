use std::{collections::BTreeMap, time::Duration};

use trimtab_core::{
    Action, Change, Desired, Object, Plan,
    internal::{
        applying::{needs_second_apply, rank, rebase},
        changes::{adopt, deferred_until, partly_done, record_stored, replan, require_replacement},
    },
};

use super::{CONCURRENCY, Convergence, Depth, definitions::defined_by, in_order};
use crate::{Error, Kind, Result, Served, apply::Expect, contention::Contention, takeover};

/// How long the server gets to act on a definition, a policy or a quota that was just changed.
pub(super) const SETTLING: [Duration; 5] = [
    Duration::from_millis(50),
    Duration::from_millis(200),
    Duration::from_millis(500),
    Duration::from_millis(1500),
    Duration::from_millis(3000),
];

/// What became of a plan.
#[derive(Debug)]
#[must_use = "some changes may have failed"]
#[non_exhaustive]
pub struct Applied {
    /// What was done, each change with its outcome, and what needed nothing. Of a change that
    /// failed halfway it has the part that was written, such as the delete of a replacement.
    pub done: Plan,
    /// Why the rest was not.
    pub result: Result<()>,
}

impl Applied {
    /// Takes in what some changes wrote, and how they ended. Returns whether all succeeded.
    pub(super) fn add(&mut self, outcomes: Vec<(Vec<Change>, Result<()>)>) -> bool {
        let (written, results): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        self.done.extend(written.into_iter().flatten());
        self.result = Error::join(results.into_iter().filter_map(Result::err).collect());
        self.result.is_ok()
    }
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
        let mut applied = Applied { done: Plan::default(), result: Ok(()) };
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for change in plan.into_iter().filter(|change| change.desired().is_some()) {
            let own = rank(change.key());
            let turn = deferred_until(&change)
                .map_or((own, false), |after| (after.max(own), after >= own));
            match change.action() {
                Action::Unchanged => applied.done.extend([change]),
                _ => ranks.entry(turn).or_default().push(change),
            }
        }
        for changes in ranks.into_values() {
            let stored = applied.done.changed().filter_map(Change::outcome);
            let defined: Vec<_> = stored.flat_map(defined_by).map(|it| it.kind).collect();
            let work = changes.into_iter().map(|change| self.carry_out(change, &defined));
            if !applied.add(in_order(CONCURRENCY, work.collect()).await) {
                break;
            }
        }
        applied
    }

    /// Returns what was written, also after a failure.
    async fn carry_out(&self, change: Change, defined: &[Kind]) -> (Vec<Change>, Result<()>) {
        let mut written = None;
        let (changes, result) = match self.settle(change, defined, &mut written).await {
            // A replacement that found its name taken again has still deleted something.
            Ok(done) => {
                let is_apart =
                    |it: &Change| it.action() == Action::Delete && done.action() != Action::Replace;
                (written.filter(is_apart).into_iter().chain([done]).collect(), Ok(()))
            }
            Err(error) => (Vec::from_iter(written), Err(error)),
        };
        self.progress.iter().for_each(|report| changes.iter().for_each(&**report));
        (changes, result)
    }

    /// Makes one change, giving the server time to act on those that it depends on.
    async fn settle(
        &self,
        change: Change,
        defined: &[Kind],
        written: &mut Option<Change>,
    ) -> Result<Change> {
        let Some(kind) = change.desired().map(|desired| Kind::from(desired.object())) else {
            return Ok(change);
        };
        let is_new = defined.contains(&kind);
        if is_new {
            self.cluster.await_served(&kind).await?;
        }
        let served = self.cluster.require(&kind).await?;
        let is_deferred = deferred_until(&change).is_some();
        let mut pauses = SETTLING.iter().filter(|_| is_new || is_deferred);
        let done = loop {
            match (self.converge(&served, change.clone(), written).await, pauses.next()) {
                (Err(error @ (Error::Invalid { .. } | Error::Refused { .. })), Some(pause))
                    if error.retry_after().is_none()
                        && written.as_ref().is_none_or(|it| it.action() != Action::Delete) =>
                {
                    tokio::time::sleep(*pause).await;
                }
                (done, _) => break done?,
            }
        };
        if let Some((desired, stored)) = done.desired().zip(done.outcome()) {
            self.memory.0.lock().applied(desired, stored);
        }
        Ok(done)
    }

    /// Writes one object, looking again whenever it turns out not to be what the plan saw.
    async fn converge(
        &self,
        served: &Served,
        mut change: Change,
        written: &mut Option<Change>,
    ) -> Result<Change> {
        let mut attempts = Contention::default();
        let mut may_replace = !self.is_announced || change.action() == Action::Replace;
        loop {
            let Some(desired) = change.desired().cloned() else { return Ok(change) };
            let stale = match self.write(served, &mut change, may_replace, written).await {
                Ok(()) => return Ok(change),
                Err(stale @ Error::Stale(_))
                    if (may_replace || change.action() != Action::Replace)
                        && attempts.again().await =>
                {
                    stale
                }
                Err(error) => return Err(error),
            };
            let live = self.refresh(served, desired.object()).await?;
            let is_same = live.as_ref().map(Object::uid) == change.live().map(Object::uid);
            // Whoever reviewed the plan did not agree to a write to some other object.
            if !is_same && self.policy.depth != Depth::Quick {
                return Err(stale);
            }
            may_replace &= is_same || !self.is_announced;
            let adopts = live.as_ref().map_or(Ok(false), |live| self.admit(live))?;
            let desired = rebase(&desired, live.as_ref())?;
            let is_proved = live.as_ref().is_some_and(|live| desired.is_proved_by(live));
            // A replacement becomes an update again, as the object may no longer need it.
            change = replan(change, desired, live);
            if is_proved {
                change.skip();
            }
            if adopts {
                adopt(&mut change);
            }
            self.note_takeover(&mut change);
        }
    }

    async fn write(
        &self,
        served: &Served,
        change: &mut Change,
        may_replace: bool,
        written: &mut Option<Change>,
    ) -> Result<()> {
        let Some(desired) = change.desired().cloned() else { return Ok(()) };
        let stored = match (change.action(), change.live().cloned()) {
            (Action::Update, Some(live)) => {
                match self.update(served, &desired, &live, change, written).await {
                    Err(Error::Immutable { fields, .. }) => {
                        require_replacement(change, fields);
                        if !may_replace {
                            // The next plan is to ask again, and name the replacement.
                            self.memory.retain(|key| key != live.key());
                            self.check_replacement(change).await?;
                            return Err(Error::Stale(format!(
                                "update {} without replacing it",
                                live.key()
                            )));
                        }
                        self.replace(served, &desired, &live, change, written).await?
                    }
                    stored => stored?,
                }
            }
            (Action::Replace, Some(live)) => {
                self.replace(served, &desired, &live, change, written).await?
            }
            (Action::Create, lingering) => self.create(served, &desired, lingering).await?,
            _ => return Ok(()),
        };
        record_stored(change, stored);
        Ok(())
    }

    async fn send(&self, served: &Served, desired: &Desired, expect: Expect<'_>) -> Result<Object> {
        let write = self.cluster.write(served, desired, expect, false);
        self.store(desired.object())?.record(desired.key(), self.writer, write).await
    }

    pub(super) async fn create(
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
        live: &Object,
        change: &Change,
        written: &mut Option<Change>,
    ) -> Result<Object> {
        let live = match self.take_over(change).await {
            Ok(Some(taken)) => {
                *written =
                    Some(partly_done(change, Some(taken.clone()), "only its field managers"));
                taken
            }
            // Nothing would remind a later pass to take the fields of an adopted object.
            Err(error) if change.adopts() || matches!(error, Error::Stale(_)) => return Err(error),
            Err(error) => {
                tracing::warn!("leaving {} to its former manager for now: {error}", live.key());
                live.clone()
            }
            Ok(None) => live.clone(),
        };
        // Of two owners that adopt at once, the second must find the marks of the first.
        let expect = if change.adopts() { Expect::Exactly(&live) } else { Expect::This(&live) };
        let stored = self.send(served, &rebase(desired, Some(&live))?, expect).await?;
        if needs_second_apply(desired, &live, &stored) {
            *written =
                Some(partly_done(change, Some(stored.clone()), "an empty map is still missing"));
            return self
                .send(served, &rebase(desired, Some(&stored))?, Expect::This(&stored))
                .await;
        }
        Ok(stored)
    }

    async fn take_over(&self, change: &Change) -> Result<Option<Object>> {
        let Some((desired, live)) = change.desired().zip(change.live()) else { return Ok(None) };
        let former = self.former_managers(live, change.adopts());
        let Some(prepared) = takeover::prepare(live, desired, &former)? else { return Ok(None) };
        // The content stays as it is, but the next apply will no longer leave it so.
        self.memory.retain(|key| key != live.key());
        let operations = takeover::operations(live, &prepared);
        let patch = self.cluster.patch(live, self.owner.manager(), operations, false);
        self.store(live)?.record(live.key(), self.writer, patch).await.map(Some)
    }

    /// Takes the plan's updated objects over from client-side apply and removes their
    /// last-applied annotation, without applying them. Returns how many it cleaned, and logs
    /// failures. [`apply`](Self::apply) does this by itself.
    pub async fn clean_up_last_applied(&self, plan: &Plan) -> usize {
        let updates = plan.with(Action::Update).map(|change| self.take_over(change));
        let results = in_order(CONCURRENCY, updates.collect()).await;
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            tracing::warn!("cannot clean up after client-side apply: {error}");
        }
        results.into_iter().flatten().flatten().count()
    }
}
