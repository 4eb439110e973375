//! The one path that every object takes: locate, plan, apply, prune.

mod apply;
mod defer;
mod definitions;
mod dry_run;
mod plan;
mod policy;
mod prune;
mod write;

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use trimtab_core::{
    Change, Memory, Object, ObjectKey, Owner, internal::ownership::owner_label, names,
};

pub use self::{
    apply::Applied,
    dry_run::as_applied,
    policy::{Depth, Policy},
    prune::{delete_in_order, owned_or_restored, spare},
};
pub(crate) use self::{defer::repair_of, write::check_replacement};
use crate::{Error, Kind, Kubernetes, Result, Served, Store, cache::Writer};

/// How many requests one convergence has in flight at most.
const CONCURRENCY: usize = 16;

/// Each list in flight takes a connection, whose handshake costs more than most lists do.
const LISTS: usize = 9;

/// A [`Memory`] that outlasts one [`Convergence`]. Clones are the same memory.
#[derive(Clone, Debug, Default)]
pub struct SharedMemory(Arc<Mutex<Memory>>);

impl SharedMemory {
    /// Forgets the objects that `keep` rejects.
    pub fn retain(&self, keep: impl FnMut(&ObjectKey) -> bool) {
        self.0.lock().retain(keep);
    }
}

type Progress = dyn Fn(&Change) + Send + Sync;

/// Makes the cluster match the objects that one owner desires.
///
/// # Guarantees
///
/// It writes to an existing object only if that is provably the owner's or the [`Policy`] allows
/// its adoption, and deletes one only if it is provably the owner's.
///
/// ```no_run
/// # use trimtab_core::{Object, Owner};
/// # use trimtab_runtime::{Convergence, Kind, Kubernetes, Policy, Scope};
/// # async fn run(parent: Object, desired: Vec<Object>) -> trimtab_runtime::Result<()> {
/// let (cluster, owner) = (Kubernetes::infer().await?, Owner::parent("my-manager", &parent));
/// let kinds = [Kind::new("v1", "ConfigMap")];
/// let live = Convergence::list(&cluster, &owner, &kinds, &Scope::default()).await?;
/// let convergence = Convergence::new(cluster, owner, live, Policy::default());
///
/// let mut plan = convergence.plan(convergence.locate(desired).await?).await?;
/// plan.extend(convergence.unwanted(|key| plan.entries().iter().any(|it| it.key() == key)).await?);
/// convergence.apply(plan.clone()).await.result?;
/// convergence.prune(plan).await.result?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Convergence {
    cluster: Kubernetes,
    owner: Owner,
    live: Vec<Store>,
    policy: Policy,
    memory: SharedMemory,
    writer: Option<Writer>,
    progress: Option<Arc<Progress>>,
    /// Whether the plan was shown to someone, so that nothing may be replaced that it did not name.
    is_announced: bool,
    /// Whether it goes by the stores only as far as they are known to be fresh.
    confirms: bool,
}

impl Convergence {
    /// `live` has a store for each kind that may be desired or pruned.
    pub fn new(cluster: Kubernetes, owner: Owner, live: Vec<Store>, policy: Policy) -> Self {
        Self {
            cluster,
            owner,
            live,
            is_announced: policy.depth != Depth::Quick,
            policy,
            memory: SharedMemory::default(),
            writer: None,
            progress: None,
            confirms: false,
        }
    }

    /// Lists the objects that carry `owner`'s label, for callers without a [`Cache`](crate::Cache).
    ///
    /// # Errors
    ///
    /// If any list fails.
    pub async fn list(
        cluster: &Kubernetes,
        owner: &Owner,
        kinds: &[Kind],
        scope: &crate::Scope,
    ) -> Result<Vec<Store>> {
        let (stores, errors) = Self::list_each(cluster, owner, kinds, scope).await;
        Error::join(errors.into_iter().map(|(_, error)| error).collect()).map(|()| stores)
    }

    /// As [`list`](Self::list), with the kinds that cannot be listed set apart.
    pub(crate) async fn list_each(
        cluster: &Kubernetes,
        owner: &Owner,
        kinds: &[Kind],
        scope: &crate::Scope,
    ) -> (Vec<Store>, Vec<(Kind, Error)>) {
        let (label, ids) = owner_label(owner);
        let selector =
            kube::core::Expression::In(label.to_owned(), ids.iter().cloned().collect()).into();
        let lists = kinds.iter().map(|kind| Store::list(cluster, kind, scope, &selector)).collect();
        let (mut stores, mut errors) = (Vec::new(), Vec::new());
        let results = in_order(LISTS.div_ceil(scope.parts(true).len()), lists).await;
        for (kind, result) in kinds.iter().zip(results) {
            match result {
                Ok(store) => stores.push(store),
                Err(error) => errors.push((kind.clone(), error)),
            }
        }
        (stores, errors)
    }

    /// Calls `report` as each change is done.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(&Change) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Replaces only what the plan names, even at [`Depth::Quick`].
    pub(crate) fn announced(self) -> Self {
        Self { is_announced: true, ..self }
    }

    /// Whose objects these are.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    fn store(&self, object: &Object) -> Result<&Store> {
        let exact = self.live.iter().find(|store| store.kind().describes(object));
        // It was read at another version, since the store's is not served.
        let other = || {
            self.live.iter().find(|it| object.uid().is_some() && it.kind().includes(object.key()))
        };
        exact.or_else(other).ok_or_else(|| {
            Error::Usage(format!(
                "{} is of a kind that was not listed; add {}",
                object.key(),
                Kind::from(object)
            ))
        })
    }

    /// Whether the objects are a set's. Those are many, and most are not looked at again once they
    /// are judged, so their trees are dropped.
    fn is_for_set(&self) -> bool {
        owner_label(&self.owner).0 == names::SET_MEMBER
    }

    /// Reads past the store, which sees only what carries our label, and brings it up to date.
    async fn refresh(&self, served: &Served, object: &Object) -> Result<Option<Object>> {
        let read = self.cluster.get(served, object.key());
        self.store(object)?.record(object.key(), self.writer, read).await
    }
}

/// Has `convergence` keep the server's responses in `memory`, so that later ones need not repeat
/// the dry-runs. The watch events that echo its writes are marked as known to `writer`.
#[must_use]
pub fn with_memory(
    convergence: Convergence,
    memory: SharedMemory,
    writer: Option<Writer>,
) -> Convergence {
    Convergence { memory, writer, ..convergence }
}

/// Has `convergence` ask the server wherever one of its stores may still be stale.
#[must_use]
pub fn confirming(convergence: Convergence) -> Convergence {
    Convergence { confirms: true, ..convergence }
}

/// Runs them all, a bounded number at a time, and returns their results in order or every error.
pub(crate) async fn all<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let (mut done, mut errors) = (Vec::new(), Vec::new());
    for result in in_order(CONCURRENCY, work).await {
        match result {
            Ok(value) => done.push(value),
            Err(error) => errors.push(error),
        }
    }
    Error::join(errors).map(|()| done)
}

/// Runs them all, `at_once` at a time, and returns their outputs in order.
async fn in_order<T>(at_once: usize, work: Vec<impl Future<Output = T>>) -> Vec<T> {
    // Most steps have one child, for which the queue below would cost more than the work.
    if work.len() <= 1 {
        return futures::future::join_all(work).await;
    }
    // Unordered, so that a slow object holds up only its own place.
    let numbered = work.into_iter().enumerate().map(|(at, it)| it.map(move |it| (at, it)));
    let running = futures::stream::iter(Vec::from_iter(numbered)).buffer_unordered(at_once);
    running.collect::<BTreeMap<_, _>>().await.into_values().collect()
}

impl fmt::Debug for Convergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Convergence").field("owner", &self.owner).finish_non_exhaustive()
    }
}
