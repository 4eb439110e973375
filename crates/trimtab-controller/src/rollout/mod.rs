//! Paces the restarts that a new build causes, across all parents of one process.
//!
//! | File | Decides |
//! |---|---|
//! | `review.rs` | What a parent's passes hold back, from a preview |
//! | `turn.rs` | Whether one parent is paced, and what its condition says |
//! | `ledger.rs` | Which parents may restart now |

mod condition;
mod ledger;
mod review;
mod turn;

use std::{convert::Infallible, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;
use trimtab_core::Object;
use trimtab_runtime::{Kind, Runtime, internal::confirm};

use self::ledger::{Ledger, Phase};
pub use self::review::Pending;
pub(crate) use self::{
    condition::{ROLLOUT, Reason},
    turn::Turn,
};
use crate::{backoff::backoff, env::Env, metrics::Meter};

const PARENTS: Meter = ("trimtab_rollout_parents", "Parents that a new build restarts, by state");

/// The least time between two decisions, each of which looks at every waiting parent.
const PAUSE: Duration = Duration::from_millis(20);
const RECHECK: Duration = Duration::from_secs(5);

/// How many parents may restart at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Budget {
    Parents(usize),
    Percent(u8),
}

impl Budget {
    pub(crate) fn is_valid(self) -> bool {
        matches!(self, Self::Parents(1..) | Self::Percent(1..=100))
    }

    fn of(self, parents: usize) -> usize {
        match self {
            Self::Parents(count) => count,
            Self::Percent(percent) => (parents * usize::from(percent) / 100).max(1),
        }
    }
}

pub(crate) struct Rollout {
    budget: Budget,
    deadline: Duration,
    /// The kinds whose controllers have steps.
    kinds: Vec<Kind>,
    ledger: Mutex<Ledger>,
    changed: Notify,
    loaded: CancellationToken,
}

impl Rollout {
    pub(crate) fn new(budget: Budget, deadline: Duration, kinds: Vec<Kind>) -> Self {
        let (ledger, changed, loaded) = Default::default();
        Self { budget, deadline, kinds, ledger, changed, loaded }
    }

    /// Completes once it is known which parents an earlier leader has left restarting.
    pub(crate) async fn loaded(&self) {
        self.loaded.cancelled().await;
    }

    /// Gives waiting parents their turns, once this process leads.
    pub(crate) async fn keep(&self, env: &Env) -> Infallible {
        env.leading.cancelled().await;
        self.load(env).await;
        let states = ["waiting", "restarting", "failed"];
        let gauges = states.map(|state| env.metrics.gauge(PARENTS, &[("state", state)]));
        let mut recheck = tokio::time::interval(RECHECK);
        recheck.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let counts = self.ledger.lock().decide(Instant::now());
            for (gauge, count) in gauges.iter().zip(counts) {
                gauge.set(count.try_into().unwrap_or(i64::MAX));
            }
            tokio::time::sleep(PAUSE).await;
            tokio::select! {
                () = self.changed.notified() => {}
                _ = recheck.tick() => self.release_unserved(env).await,
            }
        }
    }

    /// The cache of a standby may lack the last writes of the leader, so it is confirmed first.
    async fn load(&self, env: &Env) {
        let (mut ledger, mut count) = (Ledger::default(), 0);
        for kind in &self.kinds {
            let (parents, mut failures) = ((env.parents)(kind), 0);
            while let Err(error) = confirm(parents.store()).await {
                tracing::warn!("cannot find out which parents restart: {error}");
                failures += 1;
                tokio::time::sleep(backoff(failures)).await;
            }
            let parents = parents.all();
            count += parents.len();
            parents.iter().for_each(|parent| ledger.add(&parent.object()));
        }
        ledger.open(self.budget.of(count), Instant::now());
        *self.ledger.lock() = ledger;
        self.loaded.cancel();
    }

    /// No pass reports on a parent whose tenant does not run, not even its deletion.
    async fn release_unserved(&self, env: &Env) {
        let keys = self.ledger.lock().unserved();
        for key in keys {
            let Some(kind) = self.kinds.iter().find(|kind| kind.includes(&key)) else { continue };
            let is_restarting = |parent: &Object| Phase::stored(parent).is_counted();
            if let Ok(now) = env.cluster.read(kind, key.namespace.as_deref(), &key.name).await
                && !now.as_ref().is_some_and(is_restarting)
            {
                self.edit(|ledger| ledger.remove_unserved(&key));
            }
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        let result = edit(&mut self.ledger.lock());
        self.changed.notify_one();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_down_to_at_least_one_parent() {
        assert_eq!([0, 9, 59, 1000].map(|all| Budget::Percent(10).of(all)), [1, 1, 5, 100]);
    }
}
