/// Makes the things outside the cluster that one object needs, and collects those that none needs.
///
/// Write both methods as `async fn`. Both must be safe to repeat, and to cut off at any point.
///
/// ```
/// use std::{collections::BTreeSet, io, sync::Mutex};
///
/// use trimtab_syncer::{Outcome, Syncer};
///
/// struct Zone(Mutex<BTreeSet<&'static str>>);
///
/// impl Syncer for Zone {
///     type State = &'static str;
///     type GcState = Vec<&'static str>;
///     type SyncError = io::Error;
///     type GcError = io::Error;
///
///     async fn sync(&self, host: &mut Self::State) -> io::Result<Outcome> {
///         self.0.lock().unwrap().insert(host);
///         Ok(Outcome::Synced)
///     }
///
///     async fn gc(&self, keep: &mut Self::GcState) -> io::Result<()> {
///         self.0.lock().unwrap().retain(|host| keep.contains(host));
///         Ok(())
///     }
/// }
///
/// # futures::executor::block_on(async {
/// let zone = Zone(Mutex::new(["old.test"].into()));
/// zone.sync(&mut "shop.test").await?;
/// zone.gc(&mut vec!["shop.test"]).await?;
/// assert_eq!(*zone.0.lock().unwrap(), ["shop.test"].into());
/// # io::Result::Ok(())
/// # }).unwrap();
/// ```
pub trait Syncer: Send + Sync + 'static {
    /// What one object needs.
    type State: Send + 'static;
    /// What to keep, across all objects.
    type GcState: Send + 'static;
    /// Why a sync failed.
    type SyncError;
    /// Why a collection failed.
    type GcError;

    /// Creates or updates what one object needs.
    fn sync(
        &self,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Outcome, Self::SyncError>> + Send;

    /// Says what [`sync`](Self::sync) would change, and changes nothing. Begin each line with a
    /// verb, and keep secrets out of it. A driver asks only if it is told that the syncer previews.
    fn preview(
        &self,
        _state: &mut Self::State,
    ) -> impl Future<Output = Result<Vec<String>, Self::SyncError>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Removes what this syncer has made and `state` does not keep.
    fn gc(
        &self,
        state: &mut Self::GcState,
    ) -> impl Future<Output = Result<(), Self::GcError>> + Send;
}

/// How a sync ended that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It ran to its end.
    Synced,
    /// It chose to stop early.
    Skipped,
}
