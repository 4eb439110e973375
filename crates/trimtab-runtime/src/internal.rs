//! What trimtab's other crates need of this one, beyond its public API.
//!
//! It is hidden because it may change in any release: those crates pin this one's exact version.

use std::sync::Arc;

use futures::{Stream, StreamExt};
use serde_json::Value;
use trimtab_core::{Object, ObjectKey, Plan};

use crate::{
    ApplyOptions, Cache, Cached, Convergence, Error, Event, Kind, Kubernetes, Result, Scope,
    Served, Store,
    apply::Expect,
    follow::{Target, Update, follow},
    refusal::Purpose,
};
pub use crate::{
    cache::Writer,
    converge::{
        SharedMemory, as_applied, confirming, delete_in_order, owned_or_restored, spare,
        with_memory,
    },
    conversion::{entries, set_entries},
    evict::evict,
    selector::selects,
};

/// The object's identity, uid, versions, deletion timestamp, labels, annotations and finalizers.
/// Cheaper than [`Cached::object`], which builds the tree of the whole object.
pub fn metadata(cached: &Cached) -> Object {
    cached.metadata()
}

/// Whether the object's `status.observedGeneration` differs from its generation.
pub fn is_outdated(cached: &Cached) -> bool {
    cached.is_outdated()
}

/// Makes a request that answers with the object at `key`, or with its absence, and takes the
/// answer into `store`. Events that only echo the answer are [`known_to`] `writer`.
///
/// # Errors
///
/// Those of `request`.
pub async fn record<T: Clone + Into<Option<Object>>>(
    store: &Store,
    key: &ObjectKey,
    writer: Option<Writer>,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    store.record(key, writer, request).await
}

/// As [`Cache::new`], but each first list comes from the server's watch cache, and may be stale.
/// Whoever acts on a store has to [`confirm`] it first, or the object in question.
pub fn cache_from_watch_cache(cluster: Kubernetes, scope: Scope) -> Cache {
    Cache::starting(cluster, scope, true)
}

/// Waits until `store` is synced, and no older than the first time that any of it was confirmed.
/// That takes a consistent list, unless it is known already.
///
/// # Errors
///
/// If the list fails. The store keeps trying.
pub async fn confirm(store: &Store) -> Result<()> {
    store.confirm().await?;
    store.synced().await.map(drop)
}

/// As [`confirm`], for one object, which takes a read of that. Its event is known to `writer`.
/// Returns whether the store has the object.
///
/// # Errors
///
/// If the read fails.
pub async fn confirm_one(
    store: &Store,
    cluster: &Kubernetes,
    key: &ObjectKey,
    writer: Writer,
) -> Result<bool> {
    store.confirm_one(cluster, key, Some(writer)).await
}

/// As [`Convergence::unwanted`], for the objects that `is_candidate` takes. No other is a reason to
/// [`confirm`] a store.
///
/// # Errors
///
/// As [`Convergence::unwanted`].
pub async fn unwanted_among(
    convergence: &Convergence,
    desired: impl Fn(&ObjectKey) -> bool,
    is_candidate: impl Fn(&Object) -> bool,
) -> Result<Plan> {
    convergence.unwanted_among(desired, is_candidate).await
}

/// Whether there is nothing left to [`confirm`].
pub fn is_confirmed(store: &Store) -> bool {
    store.is_confirmed()
}

/// Calls `listener` whenever the store's kind starts or stops being served, until the result is
/// dropped.
pub fn listen_to_serving(
    store: &Store,
    listener: impl Fn() + Send + Sync + 'static,
) -> impl Send + Sync + 'static {
    store.listen_to_serving(Arc::new(listener))
}

/// The writer who knows of `event` already, or is about to, from the answer to their request.
pub fn known_to(event: &Event) -> Option<Writer> {
    event.known_to
}

/// The same cluster through another client, such as one with a layer added.
pub fn with_client(cluster: &Kubernetes, client: kube::Client) -> Kubernetes {
    cluster.with_client(client)
}

/// How `kind` is served, or else another version of it.
///
/// # Errors
///
/// If discovery fails.
pub async fn serving(cluster: &Kubernetes, kind: &Kind) -> Result<Option<Served>> {
    cluster.serving(kind).await
}

/// Explains an error of a direct call to the cluster's client. `request` says what the call was
/// for, as in "renew the Lease".
pub fn explain(cluster: &Kubernetes, request: &str, error: kube::Error) -> Error {
    cluster.failure(Purpose::Other(request), error)
}

/// Sends a JSON patch that holds only while `live` is current. Otherwise it is [`Error::Stale`].
pub async fn patch(
    cluster: &Kubernetes,
    live: &Object,
    manager: &str,
    operations: Vec<Value>,
    dry_run: bool,
) -> Result<Object> {
    match dry_run {
        true => cluster.send_patch(live, manager, operations, true).await,
        false => cluster.patch(live, manager, operations).await,
    }
}

/// Creates an object by an apply, which RBAC can limit to one name. If it exists, that is
/// [`Error::Stale`].
pub async fn create(cluster: &Kubernetes, object: Object, manager: &str) -> Result<Object> {
    cluster.apply_object(object, &ApplyOptions::new(manager), Expect::Nothing).await
}

/// Yields whenever one object may have changed, appeared or gone, and for each failure of its
/// watch. It never ends.
pub fn changes(
    cluster: &Kubernetes,
    kind: &Kind,
    key: &ObjectKey,
) -> impl Stream<Item = Result<()>> + Send + use<> {
    let target = Target { metadata_only: true, ..Target::object(kind.clone(), key) };
    follow(cluster, target).filter_map(|update| {
        std::future::ready(match update {
            Update::Listing | Update::Listed(_) => None,
            Update::Failed(error) => Some(Err(error)),
            _ => Some(Ok(())),
        })
    })
}

/// Applies `status` to `live`'s status subresource. It is [`Error::Stale`] if that uid has gone.
pub async fn apply_status(
    cluster: &Kubernetes,
    live: &Object,
    manager: &str,
    status: Value,
) -> Result<Object> {
    cluster.apply_status(live, manager, status).await
}
