//! When a garbage collection is due, and which objects' external resources it may delete.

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
pub(super) struct GcSchedule {
    state: Mutex<State>,
    requests: Notify,
    /// Syncs share it, and a collection has it alone.
    lock: Arc<RwLock<()>>,
}

/// Collections are numbered from 1. Objects go by their uid.
#[derive(Default)]
struct State {
    /// The cached objects that are not to be kept, each with the first collection that knows so.
    garbage: HashMap<String, u64>,
    /// The objects that were removed from the cache with our finalizer.
    removed: HashMap<String, ObjectKey>,
    /// The objects to wake after the next collection.
    waiting: HashSet<ObjectKey>,
    requested: bool,
    begun: u64,
    succeeded: u64,
    failed: Option<(u64, String)>,
}

/// Whether an object's external resources have been deleted.
pub(super) enum Collected {
    Done,
    Pending,
    Failed(String),
}

impl GcSchedule {
    pub(super) fn request(&self) {
        self.state.lock().requested = true;
        self.requests.notify_one();
    }

    /// Waits until a collection is requested, and then until the requests pause.
    pub(super) async fn due(&self, quiet: Duration, latest: Duration) {
        let is_due = || {
            let state = self.state.lock();
            state.requested || !state.removed.is_empty()
        };
        loop {
            while !is_due() {
                self.requests.notified().await;
            }
            let pause = async {
                while timeout(quiet, self.requests.notified()).await.is_ok() || self.is_syncing() {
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

    /// A slow sync has yet to request its collection, so the burst that it belongs to is not over.
    fn is_syncing(&self) -> bool {
        self.lock.try_write().is_err()
    }

    /// Keeps the object's external resources from now on, and holds collections off until the guard is dropped.
    pub(super) async fn begin_sync(&self, uid: &str) -> RwLockReadGuard<'_, ()> {
        self.state.lock().garbage.remove(uid);
        self.lock.read().await
    }

    /// Marks the object's external resources for garbage collection. Unless that is done, `waiter` is woken after the next collection.
    pub(super) fn mark_garbage(&self, uid: &str, waiter: Option<&ObjectKey>) -> Collected {
        let state = &mut *self.state.lock();
        let first = *state.garbage.entry(uid.to_owned()).or_insert(state.begun + 1);
        if state.succeeded >= first {
            return Collected::Done;
        }
        state.waiting.extend(waiter.cloned());
        match &state.failed {
            Some((collection, error)) if *collection >= first => Collected::Failed(error.clone()),
            _ => {
                if waiter.is_some() && state.begun < first {
                    state.requested = true;
                    self.requests.notify_one();
                }
                Collected::Pending
            }
        }
    }

    /// Forgets an object that is no longer cached. Returns whether it was being kept.
    pub(super) fn forget(&self, uid: &str) -> bool {
        self.state.lock().garbage.remove(uid).is_none()
    }

    pub(super) fn note_removed(&self, uid: &str, key: ObjectKey) {
        self.state.lock().removed.insert(uid.to_owned(), key);
        self.requests.notify_one();
    }

    pub(super) fn take_removed(&self) -> HashMap<String, ObjectKey> {
        std::mem::take(&mut self.state.lock().removed)
    }

    /// Notes that our finalizer is off this object.
    pub(super) fn note_finalized(&self, uid: &str) {
        self.state.lock().removed.remove(uid);
    }

    /// Waits until no sync runs. Waiting holds new syncs back, so it is done in rounds: one sync
    /// that hangs must not stop the others.
    pub(super) async fn exclude_syncs(&self) -> OwnedRwLockWriteGuard<()> {
        let mut patience = Duration::from_secs(1);
        loop {
            if let Ok(guard) = timeout(patience, self.lock.clone().write_owned()).await {
                return guard;
            }
            sleep(patience).await;
            patience = patience.saturating_mul(2);
        }
    }

    /// Numbers a collection, and takes the objects that are garbage out of what it keeps.
    pub(super) fn begin(&self, keep: &mut BTreeMap<String, ObjectKey>) -> u64 {
        let state = &mut *self.state.lock();
        // A pass can mark an object just after it has been forgotten.
        state.garbage.retain(|uid, _| keep.contains_key(uid));
        keep.retain(|uid, _| !state.garbage.contains_key(uid));
        (state.begun, state.requested) = (state.begun + 1, false);
        state.begun
    }

    /// Returns the objects to wake.
    pub(super) fn end(&self, collection: u64, error: Option<String>) -> HashSet<ObjectKey> {
        let state = &mut *self.state.lock();
        if error.is_none() {
            state.succeeded = collection;
        }
        state.failed = error.map(|error| (collection, error));
        std::mem::take(&mut state.waiting)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_collection_that_began_before_the_deletion_releases_nothing() {
        let schedule = GcSchedule::default();
        let early = schedule.begin(&mut BTreeMap::new());
        schedule.mark_garbage("a", None);
        schedule.end(early, None);
        assert!(matches!(schedule.mark_garbage("a", None), Collected::Pending));
        let view = || BTreeMap::from([("a".into(), ObjectKey::new("", "Pod", None, "a"))]);
        schedule.end(schedule.begin(&mut view()), Some("no".into()));
        assert!(matches!(schedule.mark_garbage("a", None), Collected::Failed(_)));
        schedule.end(schedule.begin(&mut view()), None);
        assert!(matches!(schedule.mark_garbage("a", None), Collected::Done));
    }

    #[tokio::test(start_paused = true)]
    async fn endless_changes_put_a_collection_off_only_so_long() {
        let (schedule, start) = (GcSchedule::default(), Instant::now());
        let changes = async {
            loop {
                schedule.request();
                sleep(SECOND / 2).await;
            }
        };
        tokio::select! { () = changes => {}, () = schedule.due(SECOND, 30 * SECOND) => {} }
        assert_eq!(start.elapsed().as_secs(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_sync_is_no_pause_in_a_burst() {
        let (schedule, start) = (GcSchedule::default(), Instant::now());
        let _slow = schedule.begin_sync("a").await;
        schedule.request();
        schedule.due(SECOND, 30 * SECOND).await;
        assert_eq!(start.elapsed().as_secs(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_sync_holds_up_the_collection_but_not_other_syncs() {
        let schedule = GcSchedule::default();
        let _hung = schedule.begin_sync("a").await;
        tokio::select! {
            biased;
            _ = schedule.exclude_syncs() => panic!("a collection ran beside a sync"),
            _ = schedule.begin_sync("b") => {}
        }
    }
}
