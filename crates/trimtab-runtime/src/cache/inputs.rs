//! A read is a subscription: one metadata watch per kind tells the readers of an object when to
//! read it again.

use std::{collections::HashMap, fmt, pin::pin, sync::Arc};

use futures::StreamExt;
use kube::core::Selector;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::Object;

use super::{Cached, Name, Scope, selects, sync::SyncState};
use crate::{
    Error, Kind, Kubernetes, Result, Runtime,
    follow::{Target, Update},
};

/// One object, or those that match a selector.
#[derive(Clone, Debug)]
pub struct Query {
    kind: Kind,
    namespace: Option<String>,
    name: Option<String>,
    selector: Selector,
}

impl Query {
    /// One object. The namespace is `None` exactly if the kind is cluster-scoped.
    pub fn get(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::list(kind, namespace, Selector::default()) }
    }

    /// The matching objects in one namespace, or in all.
    pub fn list(kind: Kind, namespace: Option<&str>, selector: Selector) -> Self {
        Self { kind, namespace: namespace.map(str::to_owned), name: None, selector }
    }

    /// The kind.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Whether `object` is part of the answer.
    pub fn matches(&self, object: &Object) -> bool {
        let key = object.key();
        self.kind.includes(key)
            && (self.namespace.is_none() || self.namespace == key.namespace)
            && self.name.as_ref().is_none_or(|name| *name == key.name)
            && selects(&self.selector, object)
    }

    /// Asks the server, without subscribing. A query for all namespaces covers `scope`.
    ///
    /// # Errors
    ///
    /// If a request fails. A missing object or an unserved kind is an empty answer.
    pub async fn fetch(&self, cluster: &Kubernetes, scope: &Scope) -> Result<Vec<Object>> {
        let (group, kind) = (&self.kind.resource().group, &self.kind.resource().kind);
        let served = cluster.discover(&self.kind).await?;
        // Its objects exist, so an empty answer would be wrong.
        if served.is_none()
            && let Some(other) = cluster
                .any_version(group, kind)
                .await?
                .map(|it| it.kind)
                .filter(|it| *it != self.kind)
        {
            return Err(Error::Usage(format!(
                "the cluster serves {other} and not {}; read that version",
                self.kind
            )));
        }
        if let Some(name) = &self.name {
            return Ok(cluster
                .read(&self.kind, self.namespace(), name)
                .await?
                .into_iter()
                .collect());
        }
        let namespaced = served.is_some_and(|served| served.namespaced);
        let parts =
            if self.namespace.is_some() { vec![self.namespace()] } else { scope.parts(namespaced) };
        let lists = parts.into_iter().map(|part| cluster.list(&self.kind, part, &self.selector));
        Ok(futures::future::try_join_all(lists).await?.concat())
    }

    /// Queries that an event must be checked against together.
    fn bucket(&self) -> Bucket {
        (self.namespace.clone(), self.name.clone())
    }
}

type Bucket = (Option<String>, Option<String>);
type Wake = Arc<dyn Fn() + Send + Sync>;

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
    answer: Option<HashMap<Name, Cached>>,
    /// How much of the answer the current list has named.
    listed: usize,
    /// What happened during a fetch, to be checked against its answer.
    overtaken: Option<HashMap<Name, Sighting>>,
    /// A list ended during the fetch, so a deletion may have gone unreported.
    spoiled: bool,
}

#[derive(Clone)]
struct Sighting {
    object: Cached,
    matches: bool,
}

impl ReadState {
    fn see(&mut self, sighting: Sighting) {
        let name = sighting.object.name();
        if let Some(overtaken) = &mut self.overtaken {
            overtaken.insert(name.clone(), sighting);
        } else if let Some(answer) = &self.answer {
            match answer.get(name) {
                Some(known) if sighting.object.is_covered_by(known) => self.listed += 1,
                None if !sighting.matches => {}
                _ => self.invalidate(),
            }
        }
    }

    fn invalidate(&mut self) {
        self.answer = None;
        self.readers.values().for_each(|wake| wake());
    }
}

impl Inputs {
    pub(super) fn watch(cluster: &Kubernetes, kind: &Kind, scope: &Scope) -> Arc<Self> {
        let (sync, reads) = (SyncState::pending(), Mutex::default());
        let shared =
            Arc::new(Shared { cluster: cluster.clone(), scope: scope.clone(), sync, reads });
        let target = Target { metadata_only: true, ..Target::all(kind.clone(), scope.clone()) };
        let watch = AbortOnDropHandle::new(tokio::spawn(shared.clone().follow(target)));
        Arc::new(Self { shared, _watch: watch })
    }

    pub(super) fn subscribe(self: &Arc<Self>, query: Query, wake: Wake) -> Subscription {
        let mut reads = self.shared.reads.lock();
        let bucket = reads.entry(query.bucket()).or_default();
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
        let mut updates = pin!(self.cluster.follow(target));
        while let Some(update) = updates.next().await {
            match &update {
                Update::Listing => self.each(|state| state.listed = 0),
                Update::Listed(object) | Update::Changed(object) => self.see(object, false),
                Update::Gone(object) => self.see(object, true),
                Update::Complete | Update::Unserved => self.each(|state| {
                    let listed = if matches!(update, Update::Complete) { state.listed } else { 0 };
                    state.spoiled = matches!(update, Update::Complete);
                    if state.answer.as_ref().is_some_and(|answer| answer.len() != listed) {
                        state.invalidate();
                    }
                }),
                Update::Failed(_) => {}
            }
            self.sync.track(&kind, &update);
        }
    }

    fn each(&self, visit: impl Fn(&mut ReadState)) {
        self.reads.lock().values().flatten().for_each(|read| visit(&mut read.state.lock()));
    }

    fn see(&self, object: &Cached, gone: bool) {
        let (namespace, name) =
            (object.name().namespace().map(str::to_owned), object.name().name());
        let mut buckets =
            vec![(namespace.clone(), Some(name.to_owned())), (namespace, None), (None, None)];
        buckets.dedup();
        let unpacked = std::cell::LazyCell::new(|| object.object());
        let reads = self.reads.lock();
        for read in buckets.iter().filter_map(|bucket| reads.get(bucket)).flatten() {
            let matches = !gone && (read.query.name.is_some() || read.query.matches(&unpacked));
            read.state.lock().see(Sighting { object: object.clone(), matches });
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

/// Stops the recording of events for a fetch that ends in any way.
struct Fetch<'a>(&'a Read);

impl Drop for Fetch<'_> {
    fn drop(&mut self) {
        self.0.state.lock().overtaken = None;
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
            read.state.lock().answer.as_ref().map(|it| it.values().cloned().collect::<Vec<_>>());
        let mut objects = match known {
            Some(known) => known.iter().map(Cached::object).collect(),
            None => self.fetch().await?,
        };
        objects.sort_by(|one, other| one.key().cmp(other.key()));
        Ok(objects)
    }

    async fn fetch(&self) -> Result<Vec<Object>> {
        let (shared, read) = (&self.inputs.shared, &*self.read);
        let _fetch = Fetch(read);
        {
            let mut state = read.state.lock();
            (state.overtaken, state.spoiled) = (Some(HashMap::new()), false);
        }
        let objects = read.query.fetch(&shared.cluster, &shared.scope).await?;
        let packed = objects.iter().map(|object| Cached::new(&read.query.kind, object));
        let answer = packed.map(|object| (object.name().clone(), object)).collect();

        let mut state = read.state.lock();
        state.answer = Some(answer);
        for sighting in state.overtaken.take().into_iter().flat_map(HashMap::into_values) {
            state.see(sighting);
        }
        state.listed = 0;
        if state.spoiled {
            state.invalidate();
        }
        Ok(objects)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut reads = self.inputs.shared.reads.lock();
        let mut state = self.read.state.lock();
        state.readers.remove(&self.id);
        let key = self.read.query.bucket();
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
