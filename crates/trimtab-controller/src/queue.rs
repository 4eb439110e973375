//! The work queue: one entry per object, never two passes for it at once, real changes first.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// After this many changes in a row, one routine entry is served, so that none waits for ever.
const FAIRNESS: u32 = 32;

/// Longer delays are cut to this, which no clock overflows on.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A report is overdue. While such a timer is set, whatever calls the entry earlier is urgent too.
    Urgent,
    /// Something changed, or a delay that somebody asked for has passed.
    Change,
    /// The list at start-up, a resync, a retry.
    Routine,
}

/// What becomes of an entry after its pass.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Next {
    /// It comes back after this delay if nothing calls it earlier.
    pub(crate) timer: Option<(Duration, Priority)>,
    /// Until this has passed, only an edit calls it.
    pub(crate) hold: Duration,
}

pub(crate) struct Queue<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    entries: HashMap<K, Entry>,
    ready: BTreeMap<(Priority, u64), K>,
    timers: BTreeMap<(Instant, u64), (K, Priority)>,
    sequence: u64,
    streak: u32,
    is_served: bool,
}

#[derive(Clone, Copy)]
enum Entry {
    Ready { slot: (Priority, u64), since: Instant },
    Running { again: Option<Priority>, edited: bool },
    Sleeping { slot: (Instant, u64), held_until: Instant },
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub(crate) fn new() -> Self {
        let (entries, ready, timers) = Default::default();
        Self {
            state: Mutex::new(State {
                entries,
                ready,
                timers,
                sequence: 0,
                streak: 0,
                is_served: false,
            }),
            changed: Notify::new(),
        }
    }

    /// Asks for a pass.
    pub(crate) fn push(&self, key: K, priority: Priority) {
        self.state.lock().push(key, priority, false);
        self.changed.notify_one();
    }

    /// Asks for a pass because the object itself was edited, which lifts any hold.
    pub(crate) fn push_edit(&self, key: K) {
        self.state.lock().push(key, Priority::Change, true);
        self.changed.notify_one();
    }

    /// Asks for a pass that drops what is kept about a deleted object. While nobody serves the
    /// queue, as on a standby, nothing is kept, and the entry itself goes.
    pub(crate) fn push_deletion(&self, key: K) {
        let mut state = self.state.lock();
        if state.is_served {
            state.push(key, Priority::Change, true);
            self.changed.notify_one();
        } else if let Some(Entry::Ready { slot, .. }) = state.entries.remove(&key) {
            state.ready.remove(&slot);
        }
    }

    /// The next entry, its priority and how long it was ready. It stays running until
    /// [`done`](Self::done). Cancel safe.
    pub(crate) async fn next(&self) -> (K, Priority, Duration) {
        loop {
            let wake_at = {
                let mut state = self.state.lock();
                state.is_served = true;
                if let Some(next) = state.pop() {
                    return next;
                }
                state.timers.first_key_value().map(|((at, _), _)| *at)
            };
            let wake_at = wake_at.unwrap_or_else(|| Instant::now() + LONGEST_DELAY);
            let _ = tokio::time::timeout_at(wake_at, self.changed.notified()).await;
        }
    }

    pub(crate) fn done(&self, key: K, next: Next) {
        let mut state = self.state.lock();
        let Some(Entry::Running { again, edited }) = state.entries.remove(&key) else { return };
        let later = |delay: Duration| Instant::now() + delay.min(LONGEST_DELAY);
        if let Some((delay, priority)) = next.timer {
            state.sleep(key.clone(), later(delay.max(next.hold)), priority, later(next.hold));
        }
        if let Some(priority) = again {
            state.push(key, priority, edited);
        }
        self.changed.notify_one();
    }

    /// Delays the routine entries that are ready, each to a random time of its own: `spacing` apart
    /// on average, and all within `longest`. An event still calls each at once.
    pub(crate) fn spread(&self, spacing: Duration, longest: Duration) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let routine = state.ready.split_off(&(Priority::Routine, 0));
        let gaps = u32::try_from(routine.len().saturating_sub(1)).unwrap_or(u32::MAX);
        let window = spacing.saturating_mul(gaps).min(longest).min(LONGEST_DELAY);
        for key in routine.into_values() {
            state.sleep(key, now + window.mul_f64(fastrand::f64()), Priority::Routine, now);
        }
    }

    /// Whether an entry is ready that is not routine.
    pub(crate) fn has_changes(&self) -> bool {
        self.state
            .lock()
            .ready
            .first_key_value()
            .is_some_and(|(slot, _)| slot.0 != Priority::Routine)
    }

    /// How many entries are ready.
    pub(crate) fn depth(&self) -> usize {
        self.state.lock().ready.len()
    }
}

impl<K: Clone + Eq + Hash> State<K> {
    fn push(&mut self, key: K, mut priority: Priority, edit: bool) {
        let now = Instant::now();
        let mut since = now;
        match self.entries.get_mut(&key) {
            None => {}
            Some(Entry::Running { again, edited }) => {
                *again = Some(again.map_or(priority, |again| again.min(priority)));
                *edited |= edit;
                return;
            }
            Some(Entry::Ready { slot, .. }) if slot.0 <= priority => return,
            Some(Entry::Ready { slot, since: first }) => {
                since = *first;
                self.ready.remove(slot);
            }
            Some(&mut Entry::Sleeping { slot, held_until }) => {
                if let Some((_, Priority::Urgent)) = self.timers.remove(&slot) {
                    priority = Priority::Urgent;
                }
                if held_until > now && !edit {
                    return self.sleep(key, held_until, priority, held_until);
                }
            }
        }
        self.sequence += 1;
        let slot = (priority, self.sequence);
        self.ready.insert(slot, key.clone());
        self.entries.insert(key, Entry::Ready { slot, since });
    }

    fn sleep(&mut self, key: K, until: Instant, priority: Priority, held_until: Instant) {
        self.sequence += 1;
        let slot = (until, self.sequence);
        self.timers.insert(slot, (key.clone(), priority));
        self.entries.insert(key, Entry::Sleeping { slot, held_until });
    }

    fn pop(&mut self) -> Option<(K, Priority, Duration)> {
        while let Some(due) =
            self.timers.first_entry().filter(|timer| timer.key().0 <= Instant::now())
        {
            let (key, priority) = due.remove();
            self.push(key, priority, true);
        }
        let from = if self.streak >= FAIRNESS { Priority::Routine } else { Priority::Urgent };
        let slot = *self.ready.range((from, 0)..).next().or(self.ready.first_key_value())?.0;
        self.streak = if slot.0 != Priority::Routine && from != Priority::Routine {
            self.streak + 1
        } else {
            0
        };
        let key = self.ready.remove(&slot)?;
        match self.entries.insert(key.clone(), Entry::Running { again: None, edited: false }) {
            Some(Entry::Ready { since, .. }) => Some((key, slot.0, since.elapsed())),
            _ => Some((key, slot.0, Duration::ZERO)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn drain(queue: &Queue<u32>) -> Vec<u32> {
        std::iter::from_fn(|| queue.next().now_or_never()).map(|(key, ..)| key).collect()
    }

    #[tokio::test]
    async fn changes_overtake_routine_work_and_each_object_is_queued_once() {
        let queue = Queue::new();
        (1..=3).for_each(|key| queue.push(key, Priority::Routine));
        [3, 4, 4].into_iter().for_each(|key| queue.push(key, Priority::Change));
        queue.push(4, Priority::Routine);
        assert_eq!(drain(&queue), [3, 4, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_entry_with_an_urgent_timer_overtakes_changes_whatever_calls_it() {
        let queue = Queue::new();
        (1..=2).for_each(|key| queue.push(key, Priority::Change));
        for key in drain(&queue) {
            queue.done(key, Next { timer: Some((SECOND, Priority::Urgent)), hold: Duration::ZERO });
        }
        assert!(!queue.has_changes());
        [3, 2].into_iter().for_each(|key| queue.push(key, Priority::Change));
        tokio::time::advance(SECOND).await;
        assert!(queue.has_changes());
        assert_eq!(drain(&queue), [2, 1, 3]);
    }

    #[tokio::test]
    async fn a_queue_that_nobody_serves_keeps_no_deleted_object() {
        let queue = Queue::new();
        (1..=3).for_each(|key| queue.push(key, Priority::Change));
        [1, 3, 4].into_iter().for_each(|key| queue.push_deletion(key));
        assert_eq!(queue.state.lock().entries.len(), 1);
        assert_eq!(drain(&queue), [2]);
        queue.push_deletion(1);
        assert_eq!(drain(&queue), [1]);
    }

    #[tokio::test]
    async fn routine_work_is_not_starved() {
        let queue = Queue::new();
        queue.push(0, Priority::Routine);
        (1..100).for_each(|key| queue.push(key, Priority::Change));
        assert_eq!(drain(&queue).iter().position(|key| *key == 0), Some(FAIRNESS as usize));
    }

    #[tokio::test]
    async fn a_change_during_a_pass_causes_one_more_after_it() {
        let queue = Queue::new();
        queue.push(1, Priority::Change);
        assert_eq!(drain(&queue), [1]);
        queue.push(1, Priority::Change);
        queue.push(1, Priority::Change);
        assert_eq!(drain(&queue), [0; 0]);
        queue.done(1, Next::default());
        assert_eq!(drain(&queue), [1]);
        queue.done(1, Next::default());
        assert!(queue.state.lock().entries.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_yields_to_a_change_and_a_hold_only_to_an_edit() {
        let queue = Queue::new();
        let waited = async |hold: u32, call: fn(&Queue<u32>)| {
            queue.done(
                1,
                Next { timer: Some((60 * SECOND, Priority::Routine)), hold: hold * SECOND },
            );
            call(&queue);
            let start = Instant::now();
            queue.next().await;
            start.elapsed().as_secs()
        };
        queue.push(1, Priority::Change);
        queue.next().await;
        assert_eq!(waited(0, |_| ()).await, 60);
        assert_eq!(waited(0, |queue| queue.push(1, Priority::Change)).await, 0);
        assert_eq!(waited(5, |queue| queue.push(1, Priority::Change)).await, 5);
        assert_eq!(waited(5, |queue| queue.push_edit(1)).await, 0);
        assert!(queue.state.lock().timers.is_empty());
    }
}
