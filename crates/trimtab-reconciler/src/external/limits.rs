//! How hard an outside system is called, by all parents together.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until, timeout},
};
use trimtab_controller::{Error, Result};

/// How long a pass waits for its turn. After that it ends, and its parent is queued again.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const WAITERS_PER_TURN: usize = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);
/// What is known of a system is dropped this long after its last call.
const IDLE: Duration = Duration::from_secs(600);

/// The limits for each [outside system](crate::External::system), across all steps and parents.
/// Clones count together, so give clones to reconcilers that share a system.
///
/// ```
/// # use std::time::Duration;
/// # use trimtab_reconciler::{Limits, Parent, Reconciler};
/// # fn wire<P: Parent>(app: &mut Reconciler<P>) {
/// app.limits(Limits::new().concurrency(2).interval(Duration::from_millis(200)));
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Limits {
    concurrency: usize,
    interval: Duration,
    timeout: Duration,
    systems: Arc<Mutex<HashMap<String, Arc<System>>>>,
}

struct System {
    turns: Arc<Semaphore>,
    waiters: Semaphore,
    schedule: Mutex<Schedule>,
}

struct Schedule {
    next_call: Instant,
    /// When the latest of the deferred parents comes back.
    last_deferred: Instant,
    paused_until: Instant,
    /// Whether the last call that ended has timed out.
    hangs: bool,
}

/// Why a call is not made now.
pub(crate) enum Refusal {
    /// The system is in good order, and it is others' turn.
    Deferred(Error),
    Hangs(Error),
}

impl Limits {
    /// Four steps at once, 50 ms between calls, and 30 seconds for each.
    pub fn new() -> Self {
        let (interval, timeout) = (Duration::from_millis(50), Duration::from_secs(30));
        Self { concurrency: 4, interval, timeout, systems: Arc::default() }
    }

    /// How many steps may be connected to one system at once; at least one.
    pub fn concurrency(self, steps: usize) -> Self {
        Self { concurrency: steps.clamp(1, 1 << 16), ..self }
    }

    /// The least time from the start of one call to the start of the next. `connect` is not counted.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.min(LONGEST_PAUSE), ..self }
    }

    /// How long one call may take before it is cut off.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn system(&self, name: &str) -> Arc<System> {
        let (mut systems, now) = (self.systems.lock(), Instant::now());
        if !systems.contains_key(name) {
            // The names follow from users' input.
            systems.retain(|_, it| {
                let schedule = it.schedule.lock();
                Arc::strong_count(it) > 1
                    || schedule.next_call.max(schedule.paused_until) + IDLE > now
            });
        }
        let new = || System {
            turns: Semaphore::new(self.concurrency).into(),
            waiters: Semaphore::new(self.concurrency * WAITERS_PER_TURN),
            schedule: Mutex::new(Schedule {
                next_call: now,
                last_deferred: now,
                paused_until: now,
                hangs: false,
            }),
        };
        systems.entry(name.to_owned()).or_insert_with(|| new().into()).clone()
    }

    /// Waits for a turn with the system. Only a `plan`, which has no queue, is `patient`.
    pub(crate) async fn turn(&self, name: String, is_patient: bool) -> Result<Turn, Refusal> {
        let system = self.system(&name);
        let mut turn = Turn { limits: self.clone(), name, system: system.clone(), _permit: None };
        turn.check_pause()?;
        let hangs = system.schedule.lock().hangs;
        let waiting = system.waiters.try_acquire().ok().filter(|_| !hangs);
        let patience = match waiting {
            _ if is_patient && !hangs => Duration::MAX,
            Some(_) => LONGEST_WAIT,
            None => Duration::ZERO,
        };
        turn._permit = match timeout(patience, system.turns.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Some(permit),
            _ if hangs => return Err(Refusal::Hangs(turn.no_answer())),
            _ => return Err(turn.defer("is busy with other parents")),
        };
        Ok(turn)
    }
}

/// The right to be connected to a system.
pub(crate) struct Turn {
    limits: Limits,
    name: String,
    system: Arc<System>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turn {
    /// Waits until the next call may start.
    pub(crate) async fn pace(&self) -> Result<(), Refusal> {
        let start = {
            let mut schedule = self.system.schedule.lock();
            let start = schedule.next_call.max(Instant::now());
            schedule.next_call = start + self.limits.interval;
            start
        };
        sleep_until(start).await;
        self.check_pause()
    }

    /// Makes a call under the timeout, and learns from how it ends.
    pub(crate) async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = timeout(self.limits.timeout, call).await;
        let mut schedule = self.system.schedule.lock();
        schedule.hangs = result.is_err();
        let result = result.unwrap_or_else(|_| Err(self.no_answer()));
        if let Some(delay) = result.as_ref().err().and_then(Error::delay) {
            schedule.paused_until =
                schedule.paused_until.max(Instant::now() + delay.min(LONGEST_PAUSE));
        }
        result
    }

    fn check_pause(&self) -> Result<(), Refusal> {
        let is_paused = self.system.schedule.lock().paused_until > Instant::now();
        if is_paused { Err(self.defer("has asked us to wait")) } else { Ok(()) }
    }

    /// Each deferred parent gets a time of its own, so that they do not come back together.
    fn defer(&self, why: &str) -> Refusal {
        let (mut schedule, now) = (self.system.schedule.lock(), Instant::now());
        let first = schedule.paused_until.max(now + LONGEST_WAIT / 10);
        let spacing = self.limits.interval.max(Duration::from_millis(10));
        let at = first.max(schedule.last_deferred + spacing).min(first + LONGEST_DEFERRAL);
        schedule.last_deferred = at;
        let wait = Error::wait(format!("{} {why}", self.name)).with_reason("Throttled");
        Refusal::Deferred(wait.after(at - now))
    }

    fn no_answer(&self) -> Error {
        let timeout = humantime::format_duration(self.limits.timeout);
        Error::retry(format!("{} did not answer within {timeout}", self.name))
            .with_reason("TimedOut")
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { concurrency, interval, timeout, .. } = self;
        write!(f, "Limits({concurrency} at once, every {interval:?}, for {timeout:?})")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn turn(limits: &Limits, system: &str) -> Result<Turn, (bool, Error)> {
        limits.turn(system.into(), false).await.map_err(|refusal| match refusal {
            Refusal::Deferred(wait) => (true, wait),
            Refusal::Hangs(error) => (false, error),
        })
    }

    #[tokio::test(start_paused = true)]
    async fn calls_keep_their_interval_across_turns_and_each_system_has_its_own() {
        let (limits, start) = (Limits::new().interval(SECOND), Instant::now());
        let call = async |system| {
            assert!(turn(&limits.clone(), system).await.unwrap().pace().await.is_ok());
            start.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(call("a"), call("a"), call("b"), call("a")), (0, 1, 0, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_after_defers_all_and_they_come_back_one_by_one() {
        let limits = Limits::new().interval(SECOND);
        let (first, under_way) =
            (turn(&limits, "a").await.unwrap(), turn(&limits, "a").await.unwrap());
        first.call::<()>(async { Err(Error::retry("busy").after(30 * SECOND)) }).await.unwrap_err();
        for seconds in [30, 31] {
            let (is_deferred, wait) = turn(&limits, "a").await.err().unwrap();
            assert_eq!((is_deferred, wait.delay()), (true, Some(seconds * SECOND)));
        }
        assert!(under_way.pace().await.is_err() && turn(&limits, "b").await.is_ok());
        tokio::time::advance(30 * SECOND).await;
        assert!(turn(&limits, "a").await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_system_defers_until_it_is_known_to_hang_and_then_fails_at_once() {
        let limits = Limits::new().concurrency(1);
        let held = turn(&limits, "a").await.unwrap();
        assert!(turn(&limits, "a").await.err().unwrap().0);
        assert_eq!(held.call::<()>(pending()).await.unwrap_err().reason(), "TimedOut");
        let start = Instant::now();
        let (is_deferred, error) = turn(&limits, "a").await.err().unwrap();
        assert_eq!((is_deferred, error.to_string()), (false, "a did not answer within 30s".into()));
        assert!(start.elapsed() < SECOND);
        drop(held);
        assert!(turn(&limits, "a").await.is_ok());
    }
}
