//! Which parents wait and which restart, and whose turn is next.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use trimtab_core::{Object, ObjectKey, names};

use super::condition::{Reason, was_ready};

/// The place of a parent whose label is missing, or is no number.
const DEFAULT_ORDER: u64 = 100;

/// A parent without a first pass holds up those after it, until no other has had one for this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Asks for a pass over one parent.
pub(super) type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// No pass has told yet whether it restarts.
    Unknown,
    Waiting,
    /// It is its turn, and that is not stored yet.
    Allowed,
    Restarting,
    Failed,
}

impl Phase {
    pub(super) fn stored(parent: &Object) -> Self {
        match Reason::of(parent) {
            Some(Reason::Restarting | Reason::RestartingUnready) => Self::Restarting,
            Some(Reason::Failed) => Self::Failed,
            _ => Self::Unknown,
        }
    }

    /// Whether it counts against the budget.
    pub(super) fn is_counted(self) -> bool {
        matches!(self, Self::Allowed | Self::Restarting | Self::Failed)
    }
}

/// Parents go in this order, and one rank ends before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    is_unready: bool,
    order: u64,
}

impl Rank {
    pub(super) fn of(parent: &Object, is_ready: bool) -> Self {
        let order = parent.label(names::ROLLOUT_ORDER).and_then(|it| it.parse().ok());
        // Parents that are broken must not wait for each other's deadlines.
        Self { is_unready: !is_ready, order: order.filter(|_| is_ready).unwrap_or(DEFAULT_ORDER) }
    }
}

struct Entry {
    phase: Phase,
    rank: Rank,
    /// `None` while no controller serves the parent.
    wake: Option<Wake>,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: HashMap<ObjectKey, Entry>,
    failed: BTreeSet<ObjectKey>,
    /// The failed parent that the waiting ones were last told of.
    announced: Option<ObjectKey>,
    limit: usize,
    /// Whether a parent has become ready after its restart by this process.
    has_canary_passed: bool,
    last_first_pass: Option<Instant>,
}

impl Ledger {
    /// Enters a parent as it is stored, unless it is known already.
    pub(super) fn add(&mut self, parent: &Object) {
        let (key, rank) = (parent.key(), Rank::of(parent, was_ready(parent)));
        if !self.entries.contains_key(key) {
            self.set(key, Phase::stored(parent), rank, None);
        }
    }

    pub(super) fn open(&mut self, limit: usize, now: Instant) {
        (self.limit, self.last_first_pass) = (limit, Some(now));
    }

    /// Notes that a controller serves the parent from now on, and returns its phase.
    pub(super) fn serve(&mut self, parent: &Object, wake: Wake, now: Instant) -> Phase {
        self.add(parent);
        self.last_first_pass = Some(now);
        self.entries.entry(parent.key().clone()).and_modify(|entry| entry.wake = Some(wake));
        self.phase(parent.key())
    }

    /// Its controller has stopped, or the parent has gone. A restart still counts until that is known.
    pub(super) fn stop_serving(&mut self, key: &ObjectKey) {
        match self.entries.get_mut(key) {
            Some(entry) if entry.phase.is_counted() => entry.wake = None,
            _ => self.remove(key),
        }
    }

    pub(super) fn phase(&self, key: &ObjectKey) -> Phase {
        self.entries.get(key).map_or(Phase::Unknown, |entry| entry.phase)
    }

    pub(super) fn set(&mut self, key: &ObjectKey, phase: Phase, rank: Rank, wake: Option<Wake>) {
        self.remove(key);
        self.failed.extend((phase == Phase::Failed).then(|| key.clone()));
        self.entries.insert(key.clone(), Entry { phase, rank, wake });
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        self.entries.remove(key);
        self.failed.remove(key);
    }

    pub(super) fn pass_canary(&mut self) {
        self.has_canary_passed = true;
    }

    pub(super) fn stopped_by(&self) -> Option<&ObjectKey> {
        self.failed.first()
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.entries.values().any(|entry| entry.phase == Phase::Waiting)
    }

    /// The parents that count against the budget, and that no controller serves.
    pub(super) fn unserved(&self) -> Vec<ObjectKey> {
        let all = self.entries.iter().filter(|(_, it)| it.phase.is_counted() && it.wake.is_none());
        all.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn remove_unserved(&mut self, key: &ObjectKey) {
        if self.entries.get(key).is_some_and(|entry| entry.wake.is_none()) {
            self.remove(key);
        }
    }

    /// Wakes the parents whose turn it is, and all that wait if the rollout has stopped or goes on.
    /// Returns how many wait, restart and have failed.
    pub(super) fn decide(&mut self, now: Instant) -> [usize; 3] {
        let wake = |entry: &Entry| entry.wake.iter().for_each(|wake| wake());
        if self.announced.as_ref() != self.stopped_by() {
            self.announced = self.stopped_by().cloned();
            self.entries.values().filter(|it| it.phase == Phase::Waiting).for_each(wake);
        }
        while let Some(key) = self.next(now).cloned()
            && let Some(entry) = self.entries.get_mut(&key)
        {
            entry.phase = Phase::Allowed;
            wake(entry);
        }
        let count = |phase| self.entries.values().filter(|entry| entry.phase == phase).count();
        [count(Phase::Waiting), count(Phase::Allowed) + count(Phase::Restarting), self.failed.len()]
    }

    fn next(&self, now: Instant) -> Option<&ObjectKey> {
        let is_patient = self.last_first_pass.is_some_and(|last| now < last + PATIENCE);
        let is_in_line =
            |it: &Entry| it.phase == Phase::Waiting || (it.phase == Phase::Unknown && is_patient);
        let line = self.entries.iter().filter(|(_, entry)| is_in_line(entry));
        let (key, first) = line.min_by_key(|(key, entry)| (entry.rank, *key))?;
        let under_way = || self.entries.values().filter(|entry| entry.phase.is_counted());
        // The canary does not wait for a broken parent, which would prove nothing by failing.
        let holds_up = |other: &Entry| {
            other.rank < first.rank
                || (!self.has_canary_passed && other.rank.is_unready == first.rank.is_unready)
        };
        let is_due = first.phase == Phase::Waiting
            && self.failed.is_empty()
            && under_way().count() < self.limit
            && !under_way().any(holds_up);
        is_due.then_some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};

    /// Each parent's phase and order, where an order of 0 is a parent that is not ready.
    type Parents<'a> = &'a [(Phase, u64)];

    /// The places of the parents that are allowed to restart, under a limit of three.
    fn allowed(parents: Parents<'_>, has_canary_passed: bool, after: Duration) -> Vec<usize> {
        let (mut ledger, start) =
            (Ledger { has_canary_passed, ..Ledger::default() }, Instant::now());
        let key = |at: usize| ObjectKey::new("", "Kiln", None, &at.to_string());
        for (at, &(phase, order)) in parents.iter().enumerate() {
            ledger.set(&key(at), phase, Rank { is_unready: order == 0, order }, None);
        }
        ledger.open(3, start);
        ledger.decide(start + after);
        (0..parents.len()).filter(|at| ledger.phase(&key(*at)) == Allowed).collect()
    }

    #[test]
    fn turns_follow_the_canary_the_budget_and_the_order() {
        let cases: [(&str, Parents<'_>, bool, &[usize]); 9] = [
            ("the canary goes alone", &[(Waiting, 1); 5], false, &[0]),
            ("then the budget counts", &[(Waiting, 1); 5], true, &[0, 1, 2]),
            (
                "with what restarts",
                &[(Restarting, 1), (Restarting, 1), (Waiting, 1), (Waiting, 1)],
                true,
                &[2],
            ),
            (
                "a lower order ends first",
                &[(Waiting, 2), (Waiting, 1), (Waiting, 1)],
                true,
                &[1, 2],
            ),
            ("a failure stops all", &[(Failed, 1), (Waiting, 1)], true, &[]),
            ("a broken parent goes last", &[(Waiting, 0), (Waiting, 9)], true, &[1]),
            ("and holds up no canary", &[(Restarting, 0), (Waiting, 1), (Waiting, 1)], false, &[1]),
            ("an earlier parent is awaited", &[(Unknown, 1), (Waiting, 1)], true, &[]),
            ("a later one is not", &[(Waiting, 1), (Unknown, 1)], true, &[0]),
        ];
        for (case, parents, has_canary_passed, expected) in cases {
            assert_eq!(allowed(parents, has_canary_passed, Duration::ZERO), expected, "{case}");
        }
    }

    #[test]
    fn a_parent_that_no_controller_serves_is_not_awaited_for_ever() {
        assert_eq!(allowed(&[(Unknown, 1), (Waiting, 1)], true, PATIENCE), [1]);
    }
}
