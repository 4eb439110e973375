//! The order of a set's writes.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;
use trimtab_core::{Action, Change, ObjectKey, Plan, internal::changes::cancel_delete};

use super::{Progress, Set, inventory::StoredInventory, plan::PlannedRun};
use crate::{
    Applied, Convergence, Depth, Error, Manifests, Result, converge::owned_or_restored, watch,
};

/// How long a kind gets to become listable after its repair, and how often it is tried.
const RECOVERY: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

impl Set {
    pub(super) async fn run_apply(&self, manifests: Manifests, done: &mut Plan) -> Result<()> {
        let (mut planned, checked) = self.plan_and_check(manifests).await?;
        checked?;
        (self.report)(Progress::Planned(&planned.plan));
        if !planned.unlisted.is_empty() {
            planned = Box::pin(self.repair(planned, done)).await?;
        }
        let (keys, writes) = (planned.desired(), planned.writes());
        let PlannedRun { mut inventory, live, mut plan, .. } = planned;
        // An object that someone creates after the plan is planned again, but never replaced.
        let convergence = self.convergence(&live, Depth::Quick);
        let desired = plan.entries().iter().filter_map(Change::desired);
        let desired: Vec<_> = desired.map(|it| (it.object().into(), it.key().clone())).collect();

        let deletes = take(&mut plan, |it| it.action() == Action::Delete);
        done.extend(take(&mut plan, |it| it.desired().is_none()));
        let repaired: HashSet<_> = done.changed().map(|it| it.key().clone()).collect();
        plan.retain(|it| it.action() != Action::Unchanged || !repaired.contains(it.key()));
        if writes {
            self.begin(&convergence, &mut inventory, &keys, &mut plan, done).await?;
        }
        let mut outcome = record(convergence.apply(plan).await, done);
        if self.wait && outcome.is_ok() {
            let (watch, show) = (watch::named(&self.cluster, desired), &self.report);
            outcome = watch::until_ready(&self.cluster, done, watch, self.timeout, |it| {
                show(Progress::Waiting(it))
            })
            .await;
        }
        if writes {
            // Also after a failure, which may have come after some objects were made.
            outcome = outcome.and(inventory.confirm(&keys).await);
        }
        outcome?;

        if self.prune {
            let has_deletes = deletes.has_changes();
            record(convergence.prune(deletes).await, done)?;
            let members = [keys, self.remaining(&convergence).await?].concat();
            inventory.shrink(&members).await?;
            if has_deletes {
                inventory.confirm(&members).await?;
            }
        }
        Ok(())
    }

    /// Creates the set's own Namespace if the plan has it, then adds the members to the inventory.
    async fn begin(
        &self,
        convergence: &Convergence,
        inventory: &mut StoredInventory,
        members: &[ObjectKey],
        plan: &mut Plan,
        done: &mut Plan,
    ) -> Result<()> {
        let namespace = take(plan, |it| self.is_own_namespace(it) && it.action() == Action::Create);
        if namespace.has_changes() {
            inventory.forget_stored();
        }
        record(convergence.apply(namespace).await, done)?;
        inventory.grow(members).await
    }

    /// Applies what could be planned, which makes the other kinds listable, and plans again.
    /// What the first plan could not show is neither pruned nor replaced.
    async fn repair(&self, first: PlannedRun, done: &mut Plan) -> Result<PlannedRun> {
        let keys = first.desired();
        let PlannedRun { mut inventory, live, mut plan, unlisted, input } = first;
        let is_unlisted = |change: &Change| unlisted.iter().any(|kind| kind.includes(change.key()));
        let convergence = self.convergence(&live, Depth::Quick);
        plan.retain(|change| change.action() != Action::Unchanged && !is_unlisted(change));
        self.begin(&convergence, &mut inventory, &keys, &mut plan, done).await?;
        record(convergence.apply(plan).await, done).and(inventory.confirm(&keys).await)?;

        let deadline = Instant::now() + RECOVERY.min(self.timeout);
        let mut planned = loop {
            match self.plan_apply(input.clone()).await {
                Ok(planned) if planned.unlisted.is_empty() => break planned,
                Err(error) if error.is_permanent() || Instant::now() > deadline => {
                    return Err(error);
                }
                Ok(_) if Instant::now() > deadline => {
                    return Err(Error::Timeout(format!("{} to be listed", unlisted[0])));
                }
                _ => tokio::time::sleep(POLL).await,
            }
        };
        self.check(&planned).await?;
        if let Some(change) = planned.plan.with(Action::Replace).next() {
            return Err(Error::Usage(format!(
                "{} needs a replacement, which could not be planned before; run again",
                change.key()
            )));
        }
        for change in planned.plan.entries_mut().iter_mut().filter(|it| is_unlisted(it)) {
            cancel_delete(change, "its kind could not be listed for the plan; run again".into());
        }
        self.cancel_unsafe_deletes(&planned.live, &mut planned.plan).await?;
        Ok(planned)
    }

    pub(super) async fn run_delete(&self, done: &mut Plan) -> Result<()> {
        let PlannedRun { mut inventory, live, mut plan, .. } = self.plan_delete().await?;
        (self.report)(Progress::Planned(&plan));
        let convergence = self.convergence(&live, Depth::Quick);
        done.extend(take(&mut plan, |it| it.action() != Action::Delete));
        let namespace = take(&mut plan, |it| self.is_own_namespace(it));
        if plan.has_changes() {
            inventory.grow(&[]).await?;
            record(convergence.prune(plan).await, done)?;
            inventory.confirm(&[]).await?;
        }
        let members = self.remaining(&convergence).await?;
        if !namespace.has_changes() {
            return inventory.shrink(&members).await;
        }
        // The inventory goes with its namespace, so that comes last.
        record(convergence.prune(namespace).await, done)
    }

    async fn remaining(&self, convergence: &Convergence) -> Result<Vec<ObjectKey>> {
        Ok(owned_or_restored(convergence, |_| false)
            .await?
            .iter()
            .map(|it| it.key().clone())
            .collect())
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
