//! Decides when a parent's next pass is due.

use std::time::Duration;

use tokio::time::Instant;
use trimtab_core::{Change, ObjectKey};

use crate::{
    Error,
    backoff::backoff,
    queue::{Next, Priority},
};

const SLOW_RETRY: Duration = Duration::from_secs(600);

/// This many repairs of one object in quick succession mean that someone is undoing them.
const FIGHT: u32 = 3;
const QUICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pace {
    pub(super) failures: u32,
    /// The parent's generation during those failures.
    generation: Option<i64>,
    repairs: u32,
    /// The parent, if this pass had to take its `Ready` condition from another writer.
    pub(super) contested: Option<ObjectKey>,
    /// What the last pass with changes wrote and with which stamp, and until when a second write
    /// of the same counts as a repair.
    written: Option<(Vec<(ObjectKey, String)>, Instant)>,
}

impl Pace {
    /// A new spec does not inherit the backoff of the one that it may have corrected.
    pub(super) fn see(&mut self, generation: Option<i64>) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.failures = 0;
        }
    }

    pub(super) fn next<'a>(
        &mut self,
        error: Option<&Error>,
        changes: impl Iterator<Item = &'a Change>,
        requeue: Option<Duration>,
        resync: Duration,
    ) -> Next {
        let mut hold = self.damp(changes);
        let asked = error.and_then(Error::delay);
        let is_retried = error.is_some_and(|error| !error.is_wait() && !error.is_permanent());
        self.failures = if is_retried { self.failures.saturating_add(1) } else { 0 };
        let (routine, asked) = match error {
            Some(_) if is_retried => {
                hold = hold.max(asked.unwrap_or_default());
                (backoff(self.failures), requeue)
            }
            Some(error) if error.is_permanent() => {
                (SLOW_RETRY.min(resync), asked.into_iter().chain(requeue).min())
            }
            _ => (
                resync.mul_f64(1.0 - fastrand::f64() / 10.0),
                asked.into_iter().chain(requeue).min(),
            ),
        };
        let timer = match asked {
            Some(asked) if asked < routine => (asked, Priority::Change),
            // The first retries belong to the change that failed.
            _ if (1..=3).contains(&self.failures) => (routine, Priority::Change),
            _ => (routine, Priority::Routine),
        };
        Next { timer: Some(timer), hold }
    }

    /// How long to ignore events, so that a fight over a child goes through the usual backoff.
    fn damp<'a>(&mut self, changes: impl Iterator<Item = &'a Change>) -> Duration {
        let stamp = |change: &Change| Some((change.key().clone(), change.stamp()?.to_owned()));
        let status = self.contested.take().map(|parent| (parent, String::new()));
        let written: Vec<_> = changes.filter_map(stamp).chain(status).collect();
        self.written.take_if(|(_, until)| *until < Instant::now());
        if written.is_empty() {
            return Duration::ZERO;
        }
        let is_repair = self
            .written
            .as_ref()
            .is_some_and(|(last, _)| written.iter().any(|it| last.contains(it)));
        self.repairs = if is_repair { self.repairs.saturating_add(1) } else { 0 };
        let hold =
            self.repairs.checked_sub(FIGHT).map_or(Duration::ZERO, |rounds| backoff(rounds + 1));
        if self.repairs == FIGHT {
            tracing::warn!(
                "something keeps undoing {}; leave the contested field to it",
                written[0].0
            );
        }
        self.written = Some((written, Instant::now() + hold + QUICK));
        hold
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_core::{Object, Preparation};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn only_a_retried_failure_backs_off() {
        let mut pace = Pace::default();
        let mut delay =
            |error: Error| pace.next(Some(&error), [].iter(), None, HOUR).timer.unwrap().0;
        let retries: Vec<_> = (0..4).map(|_| delay(Error::retry("no"))).collect();
        assert!(retries.is_sorted() && retries[3] < Duration::from_secs(1), "{retries:?}");
        assert!(delay(Error::wait("soon")) > HOUR / 2);
        assert_eq!(delay(Error::wait("soon").after(HOUR / 60)), HOUR / 60);
        assert_eq!(delay(Error::permanent("never")), SLOW_RETRY);
        assert!(delay(Error::retry("no")) <= retries[1]);
    }

    #[tokio::test]
    async fn the_servers_retry_after_is_a_hold() {
        let next = Pace::default().next(
            Some(&Error::retry("busy").after(HOUR / 60)),
            [].iter(),
            None,
            HOUR,
        );
        assert_eq!(next.hold, HOUR / 60);
    }

    #[tokio::test(start_paused = true)]
    async fn repeated_repairs_are_damped_and_repeated_edits_are_not() {
        let mut pace = Pace::default();
        let mut hold = |n: u32| {
            let map =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "n": n});
            let desired = Preparation::new("us").prepare(Object::new(map).unwrap(), None).unwrap();
            pace.next(None, [Change::apply(desired, None)].iter(), None, HOUR).hold
        };
        assert!((1..10).all(|n| hold(n).is_zero()));
        assert!((1..10).map(|_| hold(0)).last().unwrap() > Duration::from_secs(2));
        tokio::time::advance(HOUR).await;
        assert!(hold(0).is_zero());
    }

    #[test]
    fn an_edit_starts_the_backoff_over() {
        let mut pace = Pace::default();
        let mut fail = |generation| {
            pace.see(Some(generation));
            let next = pace.next(Some(&Error::retry("no")), [].iter(), None, HOUR);
            next.timer.unwrap().0
        };
        assert!((0..10).map(|_| fail(1)).max() > Some(Duration::from_secs(30)));
        assert!(fail(2) < Duration::from_secs(1));
    }
}
