use std::collections::BTreeMap;

use trimtab_core::{
    Action, Change, Plan,
    internal::{applying::rank, changes::deferred_until},
};

use super::{CONCURRENCY, Convergence, definitions::defined_by, in_order, write};
use crate::{Error, Kind, Result};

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
    /// Records what some changes wrote, and how they ended. Returns whether all succeeded.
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
            defined.iter().for_each(|kind| self.cluster.discovery.forget(kind));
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
        let (changes, result) = match write::change(self, change, defined, &mut written).await {
            // If someone else created the object during a replacement, our delete is reported too.
            Ok(done) => {
                let is_separate =
                    |it: &Change| it.action() == Action::Delete && done.action() != Action::Replace;
                (written.filter(is_separate).into_iter().chain([done]).collect(), Ok(()))
            }
            Err(error) => (Vec::from_iter(written), Err(error)),
        };
        self.progress.iter().for_each(|report| changes.iter().for_each(&**report));
        (changes, result)
    }

    /// Takes the plan's updated objects over from client-side apply and removes their
    /// last-applied annotation, without applying them. Returns how many it cleaned, and logs
    /// failures. [`apply`](Self::apply) does this by itself.
    pub async fn clean_up_last_applied(&self, plan: &Plan) -> usize {
        let updates = plan.with(Action::Update).map(|change| write::take_over(self, change));
        let results = in_order(CONCURRENCY, updates.collect()).await;
        for error in results.iter().filter_map(|result| result.as_ref().err()) {
            tracing::warn!("cannot clean up after client-side apply: {error}");
        }
        results.into_iter().flatten().flatten().count()
    }
}
