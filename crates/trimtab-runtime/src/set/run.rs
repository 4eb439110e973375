//! The order of a set's writes.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;
use trimtab_core::{Action, Change, ObjectKey, Plan, internal::changes::cancel_delete};

use super::{Ledger, Progress, Set, survey::Survey};
use crate::{Applied, Convergence, Depth, Error, Manifests, Result};

/// How long a kind gets to become listable after its repair, and how often it is tried.
const RECOVERY: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

impl Set {
    pub(super) async fn converge(&self, manifests: Manifests, done: &mut Plan) -> Result<()> {
        let (mut survey, verdict) = self.prepare(manifests).await?;
        verdict?;
        (self.report)(Progress::Planned(&survey.plan));
        if !survey.unlisted.is_empty() {
            survey = Box::pin(self.repair(survey, done)).await?;
        }
        let (keys, writes) = (survey.desired(), survey.writes());
        let Survey { mut ledger, live, mut plan, .. } = survey;
        // An object that turns up meanwhile is judged afresh, though never replaced.
        let convergence = self.convergence(&live, Depth::Quick);
        let desired = plan.entries().iter().filter_map(Change::desired);
        let desired: Vec<_> = desired.map(|it| (it.object().into(), it.key().clone())).collect();

        let deletes = take(&mut plan, |it| it.action() == Action::Delete);
        done.extend(take(&mut plan, |it| it.desired().is_none()));
        let repaired: HashSet<_> = done.changed().map(|it| it.key().clone()).collect();
        plan.retain(|it| it.action() != Action::Unchanged || !repaired.contains(it.key()));
        if writes {
            self.begin(&convergence, &mut ledger, &keys, &mut plan, done).await?;
        }
        let mut outcome = record(convergence.apply(plan).await, done);
        if self.wait && outcome.is_ok() {
            let (watch, show) = (self.cluster.watch_named(desired), &self.report);
            outcome = self
                .cluster
                .until_ready_after(done, watch, self.timeout, |it| show(Progress::Waiting(it)))
                .await;
        }
        if writes {
            // Also after a failure, which may have come after some objects were made.
            outcome = outcome.and(ledger.confirm(&keys).await);
        }
        outcome?;

        if self.prune {
            let has_deletes = deletes.has_changes();
            record(convergence.prune(deletes).await, done)?;
            let members = [keys, self.remaining(&convergence).await?].concat();
            ledger.shrink(&members).await?;
            if has_deletes {
                ledger.confirm(&members).await?;
            }
        }
        Ok(())
    }

    /// Lists the members in the inventory, once its namespace is there.
    async fn begin(
        &self,
        convergence: &Convergence,
        ledger: &mut Ledger<'_>,
        members: &[ObjectKey],
        plan: &mut Plan,
        done: &mut Plan,
    ) -> Result<()> {
        let home = take(plan, |it| self.is_home(it) && it.action() == Action::Create);
        if home.has_changes() {
            ledger.forget_stored();
        }
        record(convergence.apply(home).await, done)?;
        ledger.grow(members).await
    }

    /// Applies what could be planned, which makes the other kinds listable, and surveys again.
    /// What the first plan could not show is neither pruned nor replaced.
    async fn repair<'a>(&'a self, first: Survey<'a>, done: &mut Plan) -> Result<Survey<'a>> {
        let keys = first.desired();
        let Survey { mut ledger, live, mut plan, unlisted, again } = first;
        let is_unlisted = |change: &Change| unlisted.iter().any(|kind| kind.includes(change.key()));
        let convergence = self.convergence(&live, Depth::Quick);
        plan.retain(|change| change.action() != Action::Unchanged && !is_unlisted(change));
        self.begin(&convergence, &mut ledger, &keys, &mut plan, done).await?;
        record(convergence.apply(plan).await, done).and(ledger.confirm(&keys).await)?;

        let deadline = Instant::now() + RECOVERY.min(self.timeout);
        let mut survey = loop {
            match self.survey(again.clone()).await {
                Ok(survey) if survey.unlisted.is_empty() => break survey,
                Err(error) if error.is_permanent() || Instant::now() > deadline => {
                    return Err(error);
                }
                Ok(_) if Instant::now() > deadline => {
                    return Err(Error::Timeout(format!("{} to be listed", unlisted[0])));
                }
                _ => tokio::time::sleep(POLL).await,
            }
        };
        self.check(&survey).await?;
        if let Some(change) = survey.plan.with(Action::Replace).next() {
            return Err(Error::Usage(format!(
                "{} needs a replacement, which could not be planned before; run again",
                change.key()
            )));
        }
        for change in survey.plan.entries_mut().iter_mut().filter(|it| is_unlisted(it)) {
            cancel_delete(change, "its kind could not be listed for the plan; run again".into());
        }
        self.spare_what_stays(&survey.live, &mut survey.plan).await?;
        Ok(survey)
    }

    pub(super) async fn dissolve(&self, done: &mut Plan) -> Result<()> {
        let Survey { mut ledger, live, mut plan, .. } = self.survey_for_deletion().await?;
        (self.report)(Progress::Planned(&plan));
        let convergence = self.convergence(&live, Depth::Quick);
        done.extend(take(&mut plan, |it| it.action() != Action::Delete));
        let home = take(&mut plan, |it| self.is_home(it));
        if plan.has_changes() {
            ledger.grow(&[]).await?;
            record(convergence.prune(plan).await, done)?;
            ledger.confirm(&[]).await?;
        }
        let members = self.remaining(&convergence).await?;
        if !home.has_changes() {
            return ledger.shrink(&members).await;
        }
        // The inventory goes with its namespace, so that comes last.
        record(convergence.prune(home).await, done)
    }

    async fn remaining(&self, convergence: &Convergence) -> Result<Vec<ObjectKey>> {
        Ok(self.members(convergence, |_| false).await?.iter().map(|it| it.key().clone()).collect())
    }
}

fn take(plan: &mut Plan, is_taken: impl Fn(&Change) -> bool) -> Plan {
    let taken;
    (taken, *plan) = std::mem::take(plan).into_iter().partition(is_taken);
    taken
}

fn record(applied: Applied, done: &mut Plan) -> Result<()> {
    done.extend(applied.done);
    applied.result
}
