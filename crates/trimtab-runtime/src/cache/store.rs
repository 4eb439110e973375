use std::{
    fmt,
    pin::pin,
    sync::{Arc, Weak},
};

use futures::{StreamExt, TryStreamExt};
use kube::core::Selector;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::{Object, ObjectKey, Owner, internal::ownership::index_keys};

use super::{
    index::{Event, Index, Response, Writer},
    sync::SyncState,
};
use crate::{
    Cached, Kind, Kubernetes, Result, Runtime, Scope,
    cached::{Compressor, Name},
    follow::{Freshness, Target, Update, follow},
    retry::Backoff,
    selector::selects,
};

/// How many of a scope's namespaces are listed at a time.
const LISTS_AT_ONCE: usize = 16;

type Listener = dyn Fn(&Event) + Send + Sync;
type ServingListener = dyn Fn() + Send + Sync;

/// Listeners, each for as long as someone else holds it.
struct Listeners<L: ?Sized>(Mutex<Vec<Weak<L>>>);

impl<L: ?Sized> Listeners<L> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn add(&self, listener: Arc<L>) -> Arc<L> {
        let mut all = self.0.lock();
        all.retain(|listener| listener.strong_count() > 0);
        all.push(Arc::downgrade(&listener));
        listener
    }

    fn all(&self) -> Vec<Arc<L>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// The objects of one kind that match a selector: from a watch, or from a single list.
///
/// # Guarantees
///
/// What a [`Convergence`](crate::Convergence) writes is visible at once. No older event or list
/// undoes it or revives a deleted uid, and a new list reports what vanished.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    watch: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Shared {
    kind: Kind,
    selector: Selector,
    index: Mutex<Index>,
    sync: SyncState,
    /// Set if it starts from the server's watch cache.
    freshness: Option<Arc<Freshness>>,
    listeners: Listeners<Listener>,
    serving_listeners: Listeners<ServingListener>,
    reread_due: Notify,
    compressor: Compressor,
}

/// Keeps a listener of a [`Store`] in place until it is dropped.
#[must_use = "the listener is removed when this is dropped"]
pub struct Listening {
    _listener: Arc<Listener>,
}

impl Store {
    pub(super) fn watch(cluster: &Kubernetes, target: Target) -> Self {
        let Target { kind, selector, freshness, .. } = &target;
        let shared = Shared::new(kind, selector, SyncState::pending(), freshness.clone());
        let (task, cluster) = (shared.clone(), cluster.clone());
        let watch = tokio::spawn(async move {
            tokio::join!(task.follow(&cluster, target), task.reread(&cluster));
        });
        Self { shared, watch: Some(Arc::new(AbortOnDropHandle::new(watch))) }
    }

    /// Lists once. Afterwards the store learns only from the requests made through it.
    ///
    /// # Errors
    ///
    /// If any part of the list fails.
    pub async fn list(
        cluster: &Kubernetes,
        kind: &Kind,
        scope: &Scope,
        selector: &Selector,
    ) -> Result<Self> {
        let served = cluster.serving(kind).await?;
        let shared = Shared::new(kind, selector, SyncState::done(served.is_some()), None);
        let parts = served.iter().flat_map(|served| scope.parts(served.namespaced));
        let lists = Vec::from_iter(parts.map(|part| cluster.list_packed(kind, part, selector)));
        let lists = futures::stream::iter(lists).buffer_unordered(LISTS_AT_ONCE);
        let lists: Vec<_> = lists.try_collect().await?;
        let objects = lists.into_iter().flatten();
        shared.change(|index| objects.for_each(|object| index.apply(&Update::Listed(object))));
        Ok(Self { shared, watch: None })
    }

    /// The kind.
    pub fn kind(&self) -> &Kind {
        &self.shared.kind
    }

    /// Waits for the first list, and says whether the kind is served. Until this has succeeded,
    /// what the store lacks may still exist.
    ///
    /// # Errors
    ///
    /// If the list fails or the watch is forbidden. The store keeps trying.
    pub async fn synced(&self) -> Result<bool> {
        self.shared.sync.wait().await
    }

    /// Waits, however long it takes, until the kind is served and has been listed.
    pub async fn listed(&self) {
        self.shared.sync.wait_until_served().await;
    }

    /// Whether the store is a single list, which found no version of the kind served.
    pub(crate) async fn found_kind_unserved(&self) -> bool {
        self.watch.is_none() && matches!(self.synced().await, Ok(false))
    }

    fn freshness(&self) -> Option<&Freshness> {
        self.shared.freshness.as_deref()
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.freshness().is_none_or(Freshness::is_confirmed)
    }

    /// Waits until the whole store is [fresh](Freshness), which takes a list unless it is already.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let Some(freshness) = self.freshness() else { return Ok(()) };
        freshness.request_list();
        freshness.confirmed().await
    }

    /// Whether the store has the object. If so, it is fresh, which may take a read from the server.
    pub(crate) async fn confirm_one(
        &self,
        cluster: &Kubernetes,
        key: &ObjectKey,
        writer: Option<Writer>,
    ) -> Result<bool> {
        // After a read that finds nothing, a watch that lags can still bring an earlier namesake.
        while self.get(key).is_some() {
            if !self.doubts(key) {
                return Ok(true);
            }
            self.shared.read(cluster, key, writer).await?;
        }
        Ok(false)
    }

    /// Whether only the server can say what the object is like by now.
    pub(crate) fn doubts(&self, key: &ObjectKey) -> bool {
        let count = || self.shared.index.lock().state().len();
        self.freshness().is_some_and(|it| !it.is_confirmed() && it.doubts(&Name::of(key), count()))
    }

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Option<Cached> {
        self.shared.index.lock().state().get(&Name::of(key)).cloned()
    }

    /// Every object, in no order.
    pub fn all(&self) -> Vec<Cached> {
        self.shared.index.lock().state().all().cloned().collect()
    }

    /// The objects whose marks name `owner`, which does not prove them its own.
    pub(crate) fn labelled(&self, owner: &Owner) -> Vec<Cached> {
        let index = self.shared.index.lock();
        index_keys(owner).flat_map(|key| index.labelled(key)).cloned().collect()
    }

    /// Calls `listener` for each later change. It must be quick and must not block.
    pub fn listen(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Listening {
        Listening { _listener: self.shared.listeners.add(Arc::new(listener)) }
    }

    pub(crate) fn listen_to_serving(&self, listener: Arc<ServingListener>) -> Arc<ServingListener> {
        self.shared.serving_listeners.add(listener)
    }

    /// Makes a request that answers with the object at `key`, or with its absence, and takes
    /// the answer in. Events that only echo it are marked as known to `writer`.
    pub(crate) async fn record<T>(
        &self,
        key: &ObjectKey,
        writer: Option<Writer>,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T>
    where
        T: Clone + Into<Option<Object>>,
    {
        self.shared.record(key, writer, Asking::Anything, request).await
    }

    /// As `record`, for a request whose `None` says only that `live` itself is gone.
    pub(crate) async fn record_delete(
        &self,
        live: &Object,
        writer: Option<Writer>,
        request: impl Future<Output = Result<Option<Object>>>,
    ) -> Result<Option<Object>> {
        self.shared.record(live.key(), writer, Asking::Delete(live.uid()), request).await
    }
}

/// What a request is, where that changes the meaning of its answer.
#[derive(Clone, Copy)]
enum Asking<'a> {
    Anything,
    /// The store's own, which has to settle whether it holds the object.
    Read,
    /// Of the object with this uid.
    Delete(Option<&'a str>),
}

/// Ends a request when dropped. Without a response, that releases the events hidden from its writer.
struct RequestGuard<'a> {
    shared: &'a Shared,
    name: Name,
    id: u64,
    response: Response,
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let response = std::mem::replace(&mut self.response, Response::Unknown);
        self.shared.change(|index| index.end_request(&self.name, self.id, response));
    }
}

impl Shared {
    fn new(
        kind: &Kind,
        selector: &Selector,
        sync: SyncState,
        freshness: Option<Arc<Freshness>>,
    ) -> Arc<Self> {
        let (kind, selector) = (kind.clone(), selector.clone());
        let (index, reread_due, compressor) = Default::default();
        let (listeners, serving_listeners) = (Listeners::new(), Listeners::new());
        Arc::new(Self {
            kind,
            selector,
            index,
            sync,
            freshness,
            listeners,
            serving_listeners,
            reread_due,
            compressor,
        })
    }

    fn change(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.index.lock();
        change(&mut index);
        if !index.to_reread.is_empty() {
            self.reread_due.notify_one();
        }
        let events = std::mem::take(&mut index.events);
        drop(index);
        if !events.is_empty() {
            self.listeners.all().iter().for_each(|listener| events.iter().for_each(&**listener));
        }
    }

    async fn record<T: Clone + Into<Option<Object>>>(
        &self,
        key: &ObjectKey,
        writer: Option<Writer>,
        asking: Asking<'_>,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let name = Name::of(key);
        let id = self.index.lock().begin_request(&name, writer);
        let mut guard = RequestGuard { shared: self, name, id, response: Response::Unknown };
        let freshness = self.freshness.as_ref().filter(|it| it.is_asked());
        let answer = request.await?;
        guard.response = match (answer.clone().into(), asking) {
            (Some(stored), _) if selects(&self.selector, &stored) => {
                Response::Stored(Cached::new(&self.kind, &stored).compressed(&self.compressor))
            }
            (Some(found), Asking::Read) => Response::Unselected(Cached::new(&self.kind, &found)),
            // The object has left the selector, and its writer too must hear of that from the watch.
            (Some(_), _) => Response::Unknown,
            (None, Asking::Delete(Some(uid))) => Response::Gone(uid.to_owned()),
            (None, _) => Response::Absent,
        };
        let stored = matches!(guard.response, Response::Stored(_)).then(|| guard.name.clone());
        drop(guard);
        // An object that is absent is not settled: a watch that lags may still bring an earlier one.
        freshness.zip(stored).into_iter().for_each(|(freshness, name)| freshness.was_read(name));
        Ok(answer)
    }

    async fn read(
        &self,
        cluster: &Kubernetes,
        key: &ObjectKey,
        writer: Option<Writer>,
    ) -> Result<()> {
        let read = cluster.read(&self.kind, key.namespace.as_deref(), &key.name);
        self.record(key, writer, Asking::Read, read).await.map(drop)
    }

    async fn follow(&self, cluster: &Kubernetes, target: Target) {
        let (mut updates, mut was_served) = (pin!(follow(cluster, target)), None);
        while let Some(update) = updates.next().await {
            let update = match update {
                Update::Listed(object) => Update::Listed(object.compressed(&self.compressor)),
                Update::Changed(object) => Update::Changed(object.compressed(&self.compressor)),
                other => other,
            };
            self.change(|index| index.apply(&update));
            self.sync.track(&self.kind, &update);
            if matches!(update, Update::Complete | Update::Unserved) {
                let is_served = matches!(update, Update::Complete);
                if was_served.replace(is_served) == Some(!is_served) {
                    self.serving_listeners.all().iter().for_each(|listener| listener());
                }
            }
        }
    }

    /// Reads the objects of which neither the list nor the watch will say whether they exist.
    async fn reread(&self, cluster: &Kubernetes) {
        let mut backoff = Backoff::default();
        loop {
            self.reread_due.notified().await;
            let names = std::mem::take(&mut self.index.lock().to_reread);
            for name in names {
                let key = self.kind.key(name.namespace(), name.name());
                if let Err(error) = self.read(cluster, &key, None).await {
                    backoff.wait(error.retry_after()).await;
                    self.change(|index| index.to_reread.push(name));
                }
            }
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({})", self.shared.kind)
    }
}

impl fmt::Debug for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listening")
    }
}
