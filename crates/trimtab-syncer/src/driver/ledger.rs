//! What the passes and the sweeper tell each other.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedRwLockWriteGuard, RwLock, RwLockReadGuard},
    time::{sleep, timeout},
};
use trimtab_core::ObjectKey;

#[derive(Default)]
pub(super) struct Ledger {
    book: Mutex<Book>,
    called: Notify,
    /// Syncs share it, and a sweep has it alone.
    turn: Arc<RwLock<()>>,
}

/// Sweeps are numbered from 1. Objects go by their uid.
#[derive(Default)]
struct Book {
    /// The objects in view that are not to be kept, each with the first sweep that knows so.
    disowned: HashMap<String, u64>,
    /// The objects that left the view with our finalizer.
    departed: HashMap<String, ObjectKey>,
    /// The objects to wake after the next sweep.
    waiting: HashSet<ObjectKey>,
    requested: bool,
    begun: u64,
    succeeded: u64,
    failed: Option<(u64, String)>,
}

/// Whether the things of a disowned object are gone.
pub(super) enum Clearance {
    Granted,
    Pending,
    Failed(String),
}

impl Ledger {
    pub(super) fn request(&self) {
        self.book.lock().requested = true;
        self.called.notify_one();
    }

    /// Waits until a sweep is called for, and then until the calls pause.
    pub(super) async fn due(&self, quiet: Duration, latest: Duration) {
        let is_due = || {
            let book = self.book.lock();
            book.requested || !book.departed.is_empty()
        };
        loop {
            while !is_due() {
                self.called.notified().await;
            }
            let pause = async {
                while timeout(quiet, self.called.notified()).await.is_ok() || self.is_syncing() {
                    // Keeps a `quiet` of zero from spinning.
                    sleep(Duration::from_millis(10)).await;
                }
            };
            let _ = timeout(latest, pause).await;
            if is_due() {
                return;
            }
        }
    }

    /// A slow sync has yet to call for its sweep, so the burst that it belongs to is not over.
    fn is_syncing(&self) -> bool {
        self.turn.try_write().is_err()
    }

    /// Keeps the object's things from now on, and sweeps away until the guard is dropped.
    pub(super) async fn claim(&self, uid: &str) -> RwLockReadGuard<'_, ()> {
        self.book.lock().disowned.remove(uid);
        self.turn.read().await
    }

    /// Lets the object's things go. Unless that is done, `waiter` is woken after the next sweep.
    pub(super) fn disown(&self, uid: &str, waiter: Option<&ObjectKey>) -> Clearance {
        let book = &mut *self.book.lock();
        let first = *book.disowned.entry(uid.to_owned()).or_insert(book.begun + 1);
        if book.succeeded >= first {
            return Clearance::Granted;
        }
        book.waiting.extend(waiter.cloned());
        match &book.failed {
            Some((sweep, error)) if *sweep >= first => Clearance::Failed(error.clone()),
            _ => {
                if waiter.is_some() && book.begun < first {
                    book.requested = true;
                    self.called.notify_one();
                }
                Clearance::Pending
            }
        }
    }

    /// Forgets an object that is no longer in view. Returns whether it was being kept.
    pub(super) fn forget(&self, uid: &str) -> bool {
        self.book.lock().disowned.remove(uid).is_none()
    }

    pub(super) fn depart(&self, uid: &str, key: ObjectKey) {
        self.book.lock().departed.insert(uid.to_owned(), key);
        self.called.notify_one();
    }

    pub(super) fn take_departed(&self) -> HashMap<String, ObjectKey> {
        std::mem::take(&mut self.book.lock().departed)
    }

    /// Notes that we have nothing more to take off this object.
    pub(super) fn released(&self, uid: &str) {
        self.book.lock().departed.remove(uid);
    }

    /// Waits until no sync runs. Waiting holds new syncs back, so it is done in spells: one sync
    /// that hangs must not stop the others.
    pub(super) async fn alone(&self) -> OwnedRwLockWriteGuard<()> {
        let mut patience = Duration::from_secs(1);
        loop {
            if let Ok(turn) = timeout(patience, self.turn.clone().write_owned()).await {
                return turn;
            }
            sleep(patience).await;
            patience = patience.saturating_mul(2);
        }
    }

    /// Numbers a sweep, and takes the disowned objects out of what it keeps.
    pub(super) fn begin(&self, keep: &mut BTreeMap<String, ObjectKey>) -> u64 {
        let book = &mut *self.book.lock();
        // A pass can disown an object just after it has been forgotten.
        book.disowned.retain(|uid, _| keep.contains_key(uid));
        keep.retain(|uid, _| !book.disowned.contains_key(uid));
        (book.begun, book.requested) = (book.begun + 1, false);
        book.begun
    }

    /// Returns the objects to wake.
    pub(super) fn end(&self, sweep: u64, error: Option<String>) -> HashSet<ObjectKey> {
        let book = &mut *self.book.lock();
        if error.is_none() {
            book.succeeded = sweep;
        }
        book.failed = error.map(|error| (sweep, error));
        std::mem::take(&mut book.waiting)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_sweep_that_began_before_the_deletion_releases_nothing() {
        let ledger = Ledger::default();
        let early = ledger.begin(&mut BTreeMap::new());
        ledger.disown("a", None);
        ledger.end(early, None);
        assert!(matches!(ledger.disown("a", None), Clearance::Pending));
        let view = || BTreeMap::from([("a".into(), ObjectKey::new("", "Pod", None, "a"))]);
        ledger.end(ledger.begin(&mut view()), Some("no".into()));
        assert!(matches!(ledger.disown("a", None), Clearance::Failed(_)));
        ledger.end(ledger.begin(&mut view()), None);
        assert!(matches!(ledger.disown("a", None), Clearance::Granted));
    }

    #[tokio::test(start_paused = true)]
    async fn endless_changes_put_a_sweep_off_only_so_long() {
        let (ledger, start) = (Ledger::default(), Instant::now());
        let changes = async {
            loop {
                ledger.request();
                sleep(SECOND / 2).await;
            }
        };
        tokio::select! { () = changes => {}, () = ledger.due(SECOND, 30 * SECOND) => {} }
        assert_eq!(start.elapsed().as_secs(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_sync_is_no_pause_in_a_burst() {
        let (ledger, start) = (Ledger::default(), Instant::now());
        let _slow = ledger.claim("a").await;
        ledger.request();
        ledger.due(SECOND, 30 * SECOND).await;
        assert_eq!(start.elapsed().as_secs(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_sync_holds_up_the_sweep_but_not_other_syncs() {
        let ledger = Ledger::default();
        let _hung = ledger.claim("a").await;
        tokio::select! {
            biased;
            _ = ledger.alone() => panic!("a sweep ran beside a sync"),
            _ = ledger.claim("b") => {}
        }
    }
}
