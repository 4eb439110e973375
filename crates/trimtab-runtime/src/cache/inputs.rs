//! A read is a subscription: one metadata watch per kind tells the readers of an object when to
//! read it again.

use std::{cell::LazyCell, collections::HashMap, fmt, pin::pin, sync::Arc};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::Object;

use super::{query::Query, sync::SyncState};
use crate::{
    Cached, Kubernetes, Result, Scope,
    follow::{State, Target, Update, follow},
};

/// The namespace and the name that a query asks for. An event concerns at most three buckets.
type Bucket = (Option<String>, Option<String>);
type Wake = Arc<dyn Fn() + Send + Sync>;

fn bucket(namespace: Option<&str>, name: Option<&str>) -> Bucket {
    (namespace.map(str::to_owned), name.map(str::to_owned))
}

/// The metadata watch of one kind, and the queries that depend on it.
pub(super) struct Inputs {
    shared: Arc<Shared>,
    _watch: AbortOnDropHandle<()>,
}

struct Shared {
    cluster: Kubernetes,
    scope: Scope,
    sync: SyncState,
    reads: Mutex<HashMap<Bucket, Vec<Arc<Read>>>>,
}

/// A query, shared by all who ask it.
struct Read {
    query: Query,
    fetching: tokio::sync::Mutex<()>,
    state: Mutex<ReadState>,
}

#[derive(Default)]
struct ReadState {
    readers: HashMap<u64, Wake>,
    last_reader: u64,
    /// The objects as they were fetched, until an update would change them.
    result: Option<State>,
    /// The updates that arrive during a fetch, to be applied to its result.
    during_fetch: Option<Vec<Update>>,
}

impl ReadState {
    /// The watch has only metadata, so any change discards the result and wakes the readers.
    fn apply(&mut self, update: Update) {
        if let Some(updates) = &mut self.during_fetch {
            return updates.push(update);
        }
        let Some(result) = &mut self.result else { return };
        let has_changed = !result.apply(&update).is_empty();
        let needs_reread = matches!(update, Update::Complete) && result.unlisted().next().is_some();
        if has_changed || needs_reread {
            self.result = None;
            self.readers.values().for_each(|wake| wake());
        }
    }
}

impl Inputs {
    /// A stale list does no harm, since each answer is fetched from the server.
    pub(super) fn watch(cluster: &Kubernetes, target: Target) -> Arc<Self> {
        let (sync, reads) = (SyncState::pending(), Mutex::default());
        let shared =
            Arc::new(Shared { cluster: cluster.clone(), scope: target.scope.clone(), sync, reads });
        let target = Target { metadata_only: true, ..target };
        let watch = AbortOnDropHandle::new(tokio::spawn(shared.clone().follow(target)));
        Arc::new(Self { shared, _watch: watch })
    }

    pub(super) fn subscribe(self: &Arc<Self>, query: Query, wake: Wake) -> Subscription {
        let mut reads = self.shared.reads.lock();
        let bucket = reads.entry(bucket(query.namespace(), query.name.as_deref())).or_default();
        let at = bucket
            .iter()
            .position(|read| read.query.selector == query.selector)
            .unwrap_or_else(|| {
                bucket.push(Arc::new(Read {
                    query,
                    fetching: Default::default(),
                    state: Mutex::default(),
                }));
                bucket.len() - 1
            });
        let mut state = bucket[at].state.lock();
        state.last_reader += 1;
        let id = state.last_reader;
        state.readers.insert(id, wake);
        Subscription { inputs: self.clone(), read: bucket[at].clone(), id }
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, target: Target) {
        let kind = target.kind.clone();
        let mut updates = pin!(follow(&self.cluster, target));
        while let Some(update) = updates.next().await {
            self.apply(&update);
            self.sync.track(&kind, &update);
        }
    }

    /// Hands `update` to each read that it may concern.
    fn apply(&self, update: &Update) {
        let reads = self.reads.lock();
        let Some(object) = update.object() else {
            return reads.values().flatten().for_each(|it| it.state.lock().apply(update.clone()));
        };
        let (namespace, name) = (object.name().namespace(), object.name().name());
        let mut buckets =
            vec![bucket(namespace, Some(name)), bucket(namespace, None), bucket(None, None)];
        buckets.dedup();
        let metadata = LazyCell::new(|| object.metadata());
        for read in buckets.iter().filter_map(|bucket| reads.get(bucket)).flatten() {
            let matches = |_: &Cached| read.query.name.is_some() || read.query.matches(&metadata);
            if let Some(update) = update.clone().filtered(matches) {
                read.state.lock().apply(update);
            }
        }
    }
}

/// An interest in the answer to a [`Query`]. Dropping the last one frees the answer.
#[must_use = "the subscription ends when this is dropped"]
pub struct Subscription {
    inputs: Arc<Inputs>,
    read: Arc<Read>,
    id: u64,
}

/// Stops the recording of updates when a fetch ends in any way.
struct FetchGuard<'a>(&'a Read);

impl Drop for FetchGuard<'_> {
    fn drop(&mut self) {
        self.0.state.lock().during_fetch = None;
    }
}

impl Subscription {
    /// The answer, ordered by namespace and name. It is fetched once the watch has started, so
    /// that no change falls between the two, and then kept until an event outdates it.
    ///
    /// # Errors
    ///
    /// If the watch or the fetch fails.
    pub async fn read(&self) -> Result<Vec<Object>> {
        let (shared, read) = (&self.inputs.shared, &*self.read);
        shared.sync.wait().await?;
        let _turn = read.fetching.lock().await;
        let known =
            read.state.lock().result.as_ref().map(|it| it.all().cloned().collect::<Vec<_>>());
        let mut objects = match known {
            Some(known) => known.iter().map(Cached::object).collect(),
            None => self.fetch().await?,
        };
        objects.sort_by(|one, other| one.key().cmp(other.key()));
        Ok(objects)
    }

    async fn fetch(&self) -> Result<Vec<Object>> {
        let (shared, read) = (&self.inputs.shared, &*self.read);
        let _guard = FetchGuard(read);
        read.state.lock().during_fetch = Some(Vec::new());
        let objects = read.query.fetch(&shared.cluster, &shared.scope).await?;
        let mut result = State::default();
        for object in &objects {
            result.put_response(Cached::new(read.query.kind(), object));
        }

        let mut state = read.state.lock();
        state.result = Some(result);
        for update in state.during_fetch.take().into_iter().flatten() {
            state.apply(update);
        }
        Ok(objects)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut reads = self.inputs.shared.reads.lock();
        let mut state = self.read.state.lock();
        state.readers.remove(&self.id);
        let key = bucket(self.read.query.namespace(), self.read.query.name.as_deref());
        if let Some(bucket) = reads.get_mut(&key).filter(|_| state.readers.is_empty()) {
            bucket.retain(|read| !Arc::ptr_eq(read, &self.read));
            if bucket.is_empty() {
                reads.remove(&key);
            }
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(&self.read.query).finish()
    }
}
