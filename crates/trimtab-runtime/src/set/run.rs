//! The order of a set's writes.

use trimtab_core::{Action, Change, ObjectKey, Plan};

use super::{Progress, Set, survey::Survey};
use crate::{Applied, Convergence, Depth, Error, Manifests, Result};

impl Set {
    pub(super) async fn converge(&self, manifests: Manifests, done: &mut Plan) -> Result<()> {
        let Survey { mut ledger, live, mut plan } = self.survey(manifests, Depth::Review).await?;
        self.check_replacements(&plan)?;
        (self.report)(Progress::Planned(&plan));
        // Nobody has reviewed this plan, so an object that turns up meanwhile is judged afresh.
        let convergence = self.convergence(&live, Depth::Quick);
        let desired = plan.entries().iter().filter_map(Change::desired);
        let desired: Vec<_> = desired.map(|it| (it.object().into(), it.key().clone())).collect();
        let keys: Vec<_> = desired.iter().map(|(_, key)| key.clone()).collect();

        let writes = plan.has_changes() || !ledger.covers(&keys);
        let deletes = take(&mut plan, |it| it.action() == Action::Delete);
        done.extend(take(&mut plan, |it| it.desired().is_none()));
        if writes {
            let home = take(&mut plan, |it| self.is_home(it) && it.action() == Action::Create);
            record(convergence.apply(home).await, done)?;
            ledger.grow(&keys).await?;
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
            let members = [keys, remaining(&convergence).await?].concat();
            ledger.shrink(&members).await?;
            if has_deletes {
                ledger.confirm(&members).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn dissolve(&self, done: &mut Plan) -> Result<()> {
        let Survey { mut ledger, live, mut plan } = self.survey_for_deletion().await?;
        (self.report)(Progress::Planned(&plan));
        let convergence = self.convergence(&live, Depth::Quick);
        done.extend(take(&mut plan, |it| it.action() != Action::Delete));
        let home = take(&mut plan, |it| self.is_home(it));
        if plan.has_changes() {
            ledger.grow(&[]).await?;
            record(convergence.prune(plan).await, done)?;
            ledger.confirm(&[]).await?;
        }
        let members = remaining(&convergence).await?;
        if !home.has_changes() {
            return ledger.shrink(&members).await;
        }
        // The inventory goes with its namespace, so that comes last.
        record(convergence.prune(home).await, done)
    }

    /// Refuses what would otherwise fail halfway, or destroy other members.
    fn check_replacements(&self, plan: &Plan) -> Result<()> {
        let refusal = |change: &Change| {
            let live = change.live()?;
            if !self.replace || live.is_protected() || change.adopts() {
                let fields = change.immutable_fields().to_vec();
                return Some(Error::Immutable { key: change.key().clone().into(), fields });
            }
            let member =
                plan.entries().iter().find(|it| it.live().is_some() && live.holds(it.key()))?;
            Some(Error::Usage(format!(
                "replacing {} would destroy {}; undo that change, or prune both first",
                change.key(),
                member.key()
            )))
        };
        Error::join(plan.with(Action::Replace).filter_map(refusal).collect())
    }
}

async fn remaining(convergence: &Convergence) -> Result<Vec<ObjectKey>> {
    Ok(convergence.owned(|_| false).await?.iter().map(|live| live.key().clone()).collect())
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
