use tokio::sync::watch;

use crate::{Error, Kind, Result, follow::Update};

/// Whether a watch can be trusted. An unsynced watch must never read as "nothing there".
pub(super) struct SyncState(watch::Sender<Option<Result<bool>>>);

impl SyncState {
    pub(super) fn pending() -> Self {
        Self(watch::Sender::new(None))
    }

    pub(super) fn done(is_served: bool) -> Self {
        Self(watch::Sender::new(Some(Ok(is_served))))
    }

    /// Call once `update` has been taken in.
    pub(super) fn track(&self, kind: &Kind, update: &Update) {
        let was_served = matches!(*self.0.borrow(), Some(Ok(true)));
        let state = match update {
            Update::Complete => Some(Ok(true)),
            Update::Unserved => Some(Ok(false)),
            Update::Listing if matches!(*self.0.borrow(), Some(Ok(false))) => None,
            Update::Failed(error) => {
                tracing::warn!("the watch of {kind} is interrupted: {error}");
                // A transient fault only delays events. Without permission they never come.
                if was_served && !matches!(error, Error::Forbidden { .. }) {
                    return;
                }
                Some(Err(error.clone()))
            }
            _ => return,
        };
        self.0.send_replace(state);
    }

    /// Whether the kind is served. Each request of a list has a deadline, so this wait has one.
    pub(super) async fn wait(&self) -> Result<bool> {
        let mut states = self.0.subscribe();
        let state = states.wait_for(Option::is_some).await;
        state.ok().and_then(|state| state.clone()).unwrap_or(Ok(false))
    }

    pub(super) async fn wait_until_served(&self) {
        let _ = self.0.subscribe().wait_for(|state| matches!(state, Some(Ok(true)))).await;
    }
}
