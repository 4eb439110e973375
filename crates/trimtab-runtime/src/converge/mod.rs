//! The one path that every object takes: locate, plan, apply, prune.

mod apply;
mod definitions;
mod plan;
mod policy;
mod prune;

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use trimtab_core::{Change, Memory, Object, ObjectKey, Owner};

pub use self::{
    apply::Applied,
    policy::{Depth, Policy},
};
use crate::{Error, Kind, Kubernetes, Result, Served, Store, Writer};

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
}

impl Convergence {
    /// `live` has a store for each kind that may be desired or pruned.
    pub fn new(cluster: Kubernetes, owner: Owner, live: Vec<Store>, policy: Policy) -> Self {
        Self {
            cluster,
            owner,
            live,
            policy,
            memory: SharedMemory::default(),
            writer: None,
            progress: None,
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
        let (label, ids) = owner.label();
        let selector =
            kube::core::Expression::In(label.to_owned(), ids.iter().cloned().collect()).into();
        let lists = kinds.iter().map(|kind| Store::list(cluster, kind, scope, &selector)).collect();
        let (stores, result) = each(LISTS.div_ceil(scope.parts(true).len()), lists).await;
        result.map(|()| stores)
    }

    /// Keeps the server's answers in `memory`, to spare later convergences the same questions.
    #[must_use]
    #[doc(hidden)]
    pub fn remembering(self, memory: SharedMemory) -> Self {
        Self { memory, ..self }
    }

    /// Marks the echoes of its writes as known to `writer`.
    #[must_use]
    #[doc(hidden)]
    pub fn written_by(self, writer: Writer) -> Self {
        Self { writer: Some(writer), ..self }
    }

    /// Calls `report` as each change is done.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(&Change) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Whose objects these are.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    fn store(&self, object: &Object) -> Result<&Store> {
        self.live.iter().find(|store| store.kind().describes(object)).ok_or_else(|| {
            Error::Usage(format!(
                "{} is of a kind that was not listed; add {}",
                object.key(),
                Kind::from(object)
            ))
        })
    }

    /// Reads past the store, which sees only what carries our label, and brings it up to date.
    async fn refresh(&self, served: &Served, object: &Object) -> Result<Option<Object>> {
        let read = self.cluster.get(served, object.key());
        self.store(object)?.record(object.key(), self.writer, read).await
    }
}

/// Runs them all, a bounded number at a time, and returns their results in order or every error.
async fn all<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let (done, result) = each(CONCURRENCY, work).await;
    result.map(|()| done)
}

/// As [`all`], but `at_once` at a time, and it also returns what succeeded.
async fn each<T>(
    at_once: usize,
    work: Vec<impl Future<Output = Result<T>>>,
) -> (Vec<T>, Result<()>) {
    // Unordered, so that a slow object holds up only its own place.
    let numbered = work.into_iter().enumerate().map(|(at, it)| it.map(move |it| (at, it)));
    let running = futures::stream::iter(Vec::from_iter(numbered)).buffer_unordered(at_once);
    let (mut done, mut errors) = (Vec::new(), Vec::new());
    for result in running.collect::<BTreeMap<_, _>>().await.into_values() {
        match result {
            Ok(value) => done.push(value),
            Err(error) => errors.push(error),
        }
    }
    (done, Error::join(errors))
}

impl fmt::Debug for Convergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Convergence").field("owner", &self.owner).finish_non_exhaustive()
    }
}
