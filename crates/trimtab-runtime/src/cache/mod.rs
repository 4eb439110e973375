//! Watches that a whole process shares.

mod index;
mod inputs;
mod query;
mod store;
mod sync;

use std::{collections::HashMap, fmt, sync::Arc};

use kube::core::Selector;
use parking_lot::Mutex;

use self::inputs::Inputs;
pub use self::{
    index::{Event, Writer},
    inputs::Subscription,
    query::Query,
    store::{Listening, Store},
};
use crate::{Kind, Kubernetes, Scope, follow::Target};

/// Hands out watches, starting each one once. They stop when the cache and all that it handed
/// out are dropped.
///
/// ```no_run
/// # use trimtab_runtime::{Cache, Kind, Kubernetes, Scope, parse_selector};
/// # async fn run() -> trimtab_runtime::Result<()> {
/// let cache = Cache::new(Kubernetes::infer().await?, Scope::namespaces(["shop"]));
/// let pods = cache.store(&Kind::new("v1", "Pod"), &parse_selector("tier=web")?);
/// pods.synced().await?;
/// println!("{} Pods", pods.all().len());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache(Arc<Inner>);

struct Inner {
    cluster: Kubernetes,
    scope: Scope,
    /// Whether the first list of each watch may be stale.
    uses_watch_cache: bool,
    stores: Mutex<HashMap<(Kind, String), Store>>,
    inputs: Mutex<HashMap<(Kind, Scope), Arc<Inputs>>>,
}

impl Cache {
    /// A cache of the objects within `scope`. It watches nothing until it is asked.
    pub fn new(cluster: Kubernetes, scope: Scope) -> Self {
        Self::starting(cluster, scope, false)
    }

    pub(crate) fn starting(cluster: Kubernetes, scope: Scope, uses_watch_cache: bool) -> Self {
        let (stores, inputs) = Default::default();
        Self(Arc::new(Inner { cluster, scope, uses_watch_cache, stores, inputs }))
    }

    fn target(&self, kind: &Kind, scope: &Scope) -> Target {
        let freshness = self.0.uses_watch_cache.then(Arc::default);
        Target { freshness, ..Target::all(kind.clone(), scope.clone()) }
    }

    /// The namespaces that it watches.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// All objects of `kind` that match `selector`, kept current.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn store(&self, kind: &Kind, selector: &Selector) -> Store {
        let target = || Target { selector: selector.clone(), ..self.target(kind, &self.0.scope) };
        let start = || Store::watch(&self.0.cluster, target());
        self.0
            .stores
            .lock()
            .entry((kind.clone(), selector.to_string()))
            .or_insert_with(start)
            .clone()
    }

    /// Calls `wake` whenever the answer to `query` may have changed, until the subscription is
    /// dropped. Only metadata is watched, and nothing is kept about objects that nobody reads.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn subscribe(&self, query: Query, wake: Arc<dyn Fn() + Send + Sync>) -> Subscription {
        let scope = if self.0.scope.includes(query.namespace()) {
            self.0.scope.clone()
        } else {
            Scope::namespaces(query.namespace())
        };
        let mut all = self.0.inputs.lock();
        // A watch outside the scope lasts only while it is read: the namespaces are users' input.
        all.retain(|(_, watched), inputs| {
            *watched == self.0.scope || Arc::strong_count(inputs) > 1
        });
        let start = || Inputs::watch(&self.0.cluster, self.target(query.kind(), &scope));
        all.entry((query.kind().clone(), scope.clone()))
            .or_insert_with(start)
            .subscribe(query, wake)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("scope", &self.0.scope).finish_non_exhaustive()
    }
}
