//! Typed reads of inputs: for a pass, a step, a sync and a tenant's start alike.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::{Resource, core::Selector};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use trimtab_core::Object;
use trimtab_runtime::{Cache, Kind, Kubernetes, Query, Scope, Subscription};

use crate::{Error, Result, given::Given};

/// A Rust type for one kind: one of `k8s-openapi`, or one derived with `CustomResource`.
#[diagnostic::on_unimplemented(note = "use a type of k8s-openapi, or derive kube::CustomResource")]
pub trait Typed:
    Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static> Typed
    for K
{
}

/// Reads inputs, and stays subscribed to what it has read, found or not.
pub struct Reader {
    source: Source,
    /// Where to look for a namespaced object when no namespace is named.
    namespace: Option<String>,
    reads: Mutex<Vec<Arc<Read>>>,
    pub(crate) given: Option<Arc<Given>>,
    /// Whether one of the given objects has been read.
    pub(crate) has_read_given: AtomicBool,
}

pub(crate) enum Source {
    Cache {
        cache: Cache,
        declared: Arc<[Kind]>,
        wake: Arc<dyn Fn() + Send + Sync>,
    },
    /// Straight from the server, with no subscription.
    Server(Kubernetes, Scope),
    /// The inputs of a unit test.
    Fixed(Vec<Object>),
}

pub(crate) struct Read {
    subscription: Subscription,
    /// The [`version`] of the answer; `None` if the read failed.
    version: Option<u64>,
}

impl Reader {
    /// Reads the `declared` kinds through `cache`, and calls `wake` when an answer may have changed.
    pub fn subscribing(
        cache: &Cache,
        declared: &Arc<[Kind]>,
        namespace: Option<&str>,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (cache, declared, wake) = (cache.clone(), declared.clone(), Arc::new(wake));
        Self::new(Source::Cache { cache, declared, wake }, namespace)
    }

    pub(crate) fn new(source: Source, namespace: Option<&str>) -> Self {
        let (reads, given, has_read_given) = Default::default();
        Self { source, namespace: namespace.map(str::to_owned), reads, given, has_read_given }
    }

    /// One object. Fails if it cannot be read or does not fit `K`, and waits if it does not exist.
    pub async fn get<K: Typed>(&self, namespace: Option<&str>, name: &str) -> Result<K> {
        self.get_opt(namespace, name).await?.ok_or_else(|| {
            let place = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
            Error::wait(format!("{} {place}{name} does not exist", K::kind(&())))
                .with_reason("InputMissing")
        })
    }

    /// One object that may be missing.
    pub async fn get_opt<K: Typed>(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<K>> {
        let kind = Kind::of::<K>();
        let namespace = namespace.or(self.namespace.as_deref());
        if namespace.is_none() && !kind.is_cluster_scoped() {
            return Err(Error::permanent(format!(
                "cannot read {kind} {name:?} without a namespace; name one with `get_in` or `get_opt_in`"
            )));
        }
        let namespace = namespace.filter(|_| !kind.is_cluster_scoped());
        let found = self.read(Query::get(kind, namespace, name)).await?;
        Ok(found.first().map(Object::parse).transpose()?)
    }

    /// The objects with these labels in `namespace`, or with `None` in all that are watched.
    pub async fn list<K: Typed>(
        &self,
        namespace: Option<&str>,
        selector: Selector,
    ) -> Result<Vec<K>> {
        let kind = Kind::of::<K>();
        let namespace = namespace.filter(|_| !kind.is_cluster_scoped());
        let found = self.read(Query::list(kind, namespace, selector)).await?;
        Ok(found.iter().map(Object::parse).collect::<Result<_, _>>()?)
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Vec<Object>> {
        let given = self.given.as_ref().map(|given| (given, query.clone()));
        let mut answer = self.read_stored(query).await?;
        if given.is_some_and(|(given, query)| given.overlay(&query, &mut answer)) {
            self.has_read_given.store(true, Ordering::Relaxed);
        }
        Ok(answer)
    }

    async fn read_stored(&self, query: Query) -> Result<Vec<Object>> {
        match &self.source {
            Source::Fixed(inputs) => {
                Ok(inputs.iter().filter(|input| query.matches(input)).cloned().collect())
            }
            Source::Server(cluster, scope) => Ok(query.fetch(cluster, scope).await?),
            Source::Cache { declared, .. } if !declared.contains(query.kind()) => {
                let (kind, name) = (query.kind(), &query.kind().resource().kind);
                Err(Error::permanent(format!(
                    "{kind} is read but not declared; add `.reads::<{name}>()`"
                )))
            }
            Source::Cache { cache, wake, .. } => {
                let subscription = cache.subscribe(query, wake.clone());
                let answer = subscription.read().await;
                let version = answer.as_deref().ok().map(version);
                self.reads.lock().push(Arc::new(Read { subscription, version }));
                Ok(answer?)
            }
        }
    }

    /// Differs whenever the versions of the objects that were read do, in whatever order.
    pub fn fingerprint(&self) -> u64 {
        self.reads.lock().iter().filter_map(|read| read.version).fold(0, u64::wrapping_add)
    }

    /// Whether an answer has changed since it was read, which a wake alone does not prove.
    pub async fn has_changed(&self, ignore_deletions: bool) -> Result<bool> {
        let reads = self.reads.lock().clone();
        for read in reads.iter().filter(|read| read.version.is_some()) {
            let now = read.subscription.read().await?;
            if Some(version(&now)) != read.version && !(now.is_empty() && ignore_deletions) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Hands the subscriptions to whoever outlives this reader.
    pub(crate) fn take_reads(&self) -> Vec<Arc<Read>> {
        std::mem::take(&mut self.reads.lock())
    }
}

fn version(answer: &[Object]) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let hashes = answer.iter().map(|it| hasher.hash_one((it.uid(), it.resource_version())));
    hashes.fold(0, u64::wrapping_add)
}
