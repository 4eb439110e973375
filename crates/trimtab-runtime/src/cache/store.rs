use std::{
    fmt,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use kube::core::Selector;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::{Object, ObjectKey, Owner, internal::ownership::index_keys};

use super::{
    Cached, Event, Name, Scope, Writer,
    index::{Answer, Index},
    part::{Part, Routes, Seat},
    selects,
    sync::SyncState,
    text::Compressor,
};
use crate::{
    Kind, Kubernetes, Result, Runtime,
    follow::{Target, Update},
};

/// How many of a scope's namespaces are listed at a time.
const LISTS_AT_ONCE: usize = 16;

pub(super) type Listener = dyn Fn(&Event) + Send + Sync;

/// The objects of one kind that match a selector: from a watch, or from a single list.
///
/// # Guarantees
///
/// What a [`Convergence`](crate::Convergence) writes is visible at once. No older event or list
/// undoes it or revives a deleted uid, and a new list reports what vanished.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    part: Option<Part>,
    _watch: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Shared {
    kind: Kind,
    selector: Selector,
    index: Mutex<Index>,
    sync: SyncState,
    listeners: Mutex<Vec<Weak<Listener>>>,
    routes: Mutex<Routes>,
    suspicion: Notify,
    compressor: Compressor,
}

/// Keeps a listener of a [`Store`] in place until it is dropped.
#[must_use = "the listener is removed when this is dropped"]
pub struct Listening {
    _listener: Arc<Listener>,
    _seat: Option<Seat>,
}

impl Store {
    pub(super) fn watch(
        cluster: &Kubernetes,
        kind: &Kind,
        scope: &Scope,
        selector: &Selector,
    ) -> Self {
        let shared = Shared::new(kind, selector, SyncState::pending());
        let target =
            Target { selector: selector.clone(), ..Target::all(kind.clone(), scope.clone()) };
        let (task, cluster) = (shared.clone(), cluster.clone());
        let watch = tokio::spawn(async move {
            tokio::join!(task.follow(&cluster, target), task.check_suspects(&cluster));
        });
        Self { shared, part: None, _watch: Some(Arc::new(AbortOnDropHandle::new(watch))) }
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
        let shared = Shared::new(kind, selector, SyncState::done());
        let namespaced = cluster.serving(kind).await?.is_some_and(|served| served.namespaced);
        let parts = scope.parts(namespaced).into_iter();
        let lists = Vec::from_iter(parts.map(|part| cluster.list_packed(kind, part, selector)));
        let lists = futures::stream::iter(lists).buffer_unordered(LISTS_AT_ONCE);
        let lists: Vec<_> = lists.try_collect().await?;
        shared.change(|index| lists.into_iter().flatten().for_each(|it| index.observe(it)));
        Ok(Self { shared, part: None, _watch: None })
    }

    /// The objects for which `sort` returns `name`, as an index into this store. An object that
    /// moves between parts goes from one and appears in the other.
    ///
    /// Parts with one `division` share their index, and the `sort` of the first.
    #[must_use]
    #[doc(hidden)]
    pub fn part(
        &self,
        division: &str,
        name: &str,
        sort: impl Fn(&Object) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let index = self.shared.index.lock();
        let part = self.shared.routes.lock().part(&index, division, name, Box::new(sort));
        Self { part: Some(part), ..self.clone() }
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

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Option<Cached> {
        match &self.part {
            Some(part) => part.get(&Name::of(key)),
            None => self.shared.index.lock().get(&Name::of(key)).cloned(),
        }
    }

    /// Every object, in no order.
    pub fn all(&self) -> Vec<Cached> {
        match &self.part {
            Some(part) => part.all(),
            None => self.shared.index.lock().all().cloned().collect(),
        }
    }

    /// The objects whose marks name `owner`, which does not prove them its own.
    pub(crate) fn labelled(&self, owner: &Owner) -> Vec<Cached> {
        let index = self.shared.index.lock();
        index_keys(owner).flat_map(|key| index.labelled(&key)).cloned().collect()
    }

    /// Calls `listener` for each later change. It must be quick and must not block.
    pub fn listen(&self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Listening {
        let listener: Arc<Listener> = Arc::new(listener);
        if let Some(part) = &self.part {
            return Listening { _seat: Some(part.listen(&listener)), _listener: listener };
        }
        let mut listeners = self.shared.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Listening { _listener: listener, _seat: None }
    }

    /// As [`listen`](Self::listen). Where `parents` is a [`part`](Self::part), it is spared the
    /// changes of objects whose parent is in another.
    #[doc(hidden)]
    pub fn listen_for(
        &self,
        parents: &Self,
        listener: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Listening {
        let Some(part) = &parents.part else { return self.listen(listener) };
        let listener: Arc<Listener> = Arc::new(listener);
        let seat = self.shared.routes.lock().follow(part, &listener);
        Listening { _listener: listener, _seat: Some(seat) }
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
        self.shared.record(key, writer, None, request).await
    }

    /// As `record`, for a request whose `None` says only that `live` itself is gone.
    pub(crate) async fn record_delete(
        &self,
        live: &Object,
        writer: Option<Writer>,
        request: impl Future<Output = Result<Option<Object>>>,
    ) -> Result<Option<Object>> {
        self.shared.record(live.key(), writer, live.uid(), request).await
    }
}

/// A request on its way. Dropped without an answer, it hands back the events that it held.
struct InFlight<'a> {
    shared: &'a Shared,
    name: Name,
    id: u64,
    answer: Answer,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let answer = std::mem::replace(&mut self.answer, Answer::Unknown);
        self.shared.change(|index| index.land(&self.name, self.id, answer));
    }
}

impl Shared {
    fn new(kind: &Kind, selector: &Selector, sync: SyncState) -> Arc<Self> {
        let (kind, selector) = (kind.clone(), selector.clone());
        let (index, listeners, routes, suspicion, compressor) = Default::default();
        Arc::new(Self { kind, selector, index, sync, listeners, routes, suspicion, compressor })
    }

    fn change(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.index.lock();
        change(&mut index);
        if !index.suspects.is_empty() {
            self.suspicion.notify_one();
        }
        let events = std::mem::take(&mut index.events);
        let deliveries = self.routes.lock().route(&index, &events);
        drop(index);
        deliveries.iter().for_each(|(listener, event)| listener(event));
        if !events.is_empty() {
            let listeners: Vec<_> =
                self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
            listeners.iter().for_each(|listener| events.iter().for_each(&**listener));
        }
    }

    async fn record<T: Clone + Into<Option<Object>>>(
        &self,
        key: &ObjectKey,
        writer: Option<Writer>,
        deleting: Option<&str>,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let name = Name::of(key);
        let id = self.index.lock().depart(&name, writer);
        let mut flight = InFlight { shared: self, name, id, answer: Answer::Unknown };
        let answer = request.await?;
        flight.answer = match answer.clone().into() {
            Some(stored) if selects(&self.selector, &stored) => {
                Answer::Stored(Cached::new(&self.kind, &stored).compressed(&self.compressor))
            }
            // It has left the selector but may come back under its uid, so the watch must decide.
            Some(_) => Answer::Unknown,
            None => deleting.map_or(Answer::Absent, |uid| Answer::Gone(uid.to_owned())),
        };
        Ok(answer)
    }

    async fn follow(&self, cluster: &Kubernetes, target: Target) {
        let mut updates = pin!(cluster.follow(target));
        while let Some(update) = updates.next().await {
            let update = match update {
                Update::Listed(object) => Update::Listed(object.compressed(&self.compressor)),
                Update::Changed(object) => Update::Changed(object.compressed(&self.compressor)),
                other => other,
            };
            self.change(|index| match &update {
                Update::Listing => index.begin_list(),
                Update::Listed(object) | Update::Changed(object) => index.observe(object.clone()),
                Update::Gone(object) => index.observe_gone(object),
                Update::Complete => index.end_list(),
                Update::Unserved => {
                    index.begin_list();
                    index.end_list();
                }
                Update::Failed(_) => {}
            });
            self.sync.track(&self.kind, &update);
        }
    }

    async fn check_suspects(&self, cluster: &Kubernetes) {
        loop {
            self.suspicion.notified().await;
            let suspects = std::mem::take(&mut self.index.lock().suspects);
            for name in suspects {
                let read = async {
                    let found = cluster.read(&self.kind, name.namespace(), name.name()).await?;
                    Ok(found.filter(|found| selects(&self.selector, found)))
                };
                if self
                    .record(&self.kind.key(name.namespace(), name.name()), None, None, read)
                    .await
                    .is_err()
                {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    self.change(|index| index.suspects.push(name));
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
