//! A watch that never ends: it waits for its kind to be served, reconnects, and lists again.
//! [`follow`] yields its updates, and [`State`] folds them.

mod changes;
mod freshness;
mod state;
mod target;
mod update;

use std::{future::pending, time::Duration};

use futures::{Stream, StreamExt, stream::select_all};
use kube::api::ListParams;

use self::changes::{changes, present_version};
pub(crate) use self::{
    freshness::Freshness,
    state::{Delta, State},
    target::Target,
    update::Update,
};
use crate::{
    Error, Kind, Kubernetes, Result, Served,
    read::{Listed, listed},
    retry::Backoff,
};

/// How many objects a consistent list takes from etcd at a time.
const PAGE: u32 = 250;

/// Together these outlast a client's idle connections.
const PROBES: usize = 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn follow(
    cluster: &Kubernetes,
    target: Target,
) -> impl Stream<Item = Update> + Send + use<> {
    let (cluster, freshness) = (cluster.clone(), target.freshness.clone());
    let updates = async_stream::stream! {
        let (mut backoff, mut was_served) = (Backoff::default(), false);
        loop {
            let mut learned = cluster.discovery.learned.subscribe();
            let was_wanted = target.wants_list();
            let served = match cluster.discover(&target.kind).await {
                Ok(Some(served)) => served,
                // Whoever wants a list needs an answer from after that.
                _ if !was_wanted && target.wants_list() => continue,
                other => {
                    yield match other {
                        Err(error) => Update::Failed(error),
                        Ok(_) if was_served => no_longer_served(&cluster, &target.kind).await,
                        Ok(_) => Update::Unserved,
                    };
                    tokio::select! {
                        () = backoff.wait(None) => {}
                        _ = learned.changed() => {}
                        () = target.list_wanted(), if !was_wanted => {}
                    }
                    continue;
                }
            };
            was_served = true;

            let mut failure = None;
            for await update in list_and_watch(&cluster, &served, &target) {
                match update {
                    Ok(update) => yield update,
                    Err(error) => failure = Some(error),
                }
            }
            let asked = failure.as_ref().and_then(Error::retry_after);
            match failure {
                Some(error) if error.is_not_found() => cluster.discovery.forget(&target.kind),
                None if target.wants_list() => continue,
                None | Some(Error::Refused { code: 410, .. }) => {}
                Some(error @ (Error::Timeout(_) | Error::Unreachable { .. })) => {
                    yield Update::Failed(error);
                    discard_dead_connections(&cluster).await;
                }
                Some(error) => yield Update::Failed(error),
            }
            backoff.wait(asked).await;
        }
    };
    let updates =
        updates.inspect(move |update| freshness.iter().for_each(|it| it.note_obstacle(update)));
    updates.then(|update| async {
        // A runtime that shuts down closes the connections under the tasks that it is still
        // polling. Such a task ends here, and does not blame the server.
        if matches!(update, Update::Failed(_)) {
            tokio::task::yield_now().await;
        }
        update
    })
}

/// One list and the changes after it, up to the first error, or until another list is wanted.
fn list_and_watch(
    cluster: &Kubernetes,
    served: &Served,
    target: &Target,
) -> impl Stream<Item = Result<Update>> {
    // No queue repeats a cache's list, so the list itself waits out a 429.
    let (patient, freshness) = (cluster.with_retries(), target.freshness.as_deref());
    async_stream::try_stream! {
        yield Update::Listing;
        let mut params = ListParams::default().labels_from(&target.selector);
        params.field_selector = target.field_selector();
        // The watch cache answers in one piece, whatever the limit.
        let is_cached = freshness.is_some_and(Freshness::begin_list);
        let params = if is_cached { params.match_any() } else { params.limit(PAGE) };
        let mut versions = Vec::new();
        for namespace in target.scope.parts(served.namespaced) {
            for await part in listed(&patient, served, namespace, params.clone(), target.metadata_only) {
                match part? {
                    Listed::Object(object) => yield Update::Listed(object),
                    Listed::End(Some(version)) => versions.push((namespace, version)),
                    Listed::End(None) => Err(Error::Usage(format!(
                        "cannot watch {}: its list has no resourceVersion",
                        served.kind
                    )))?,
                }
            }
        }
        yield Update::Complete;
        freshness.iter().for_each(|it| it.end_list(&versions));
        let watch = |(namespace, version)| Box::pin(changes(cluster, served, target, namespace, version));
        let watches = select_all(versions.into_iter().map(watch));
        for await update in watches.take_until(until_list_wanted(cluster, served, target)) {
            yield update?;
        }
    }
}

/// Meanwhile, it finds out which version the watch has to pass to be known as fresh.
async fn until_list_wanted(cluster: &Kubernetes, served: &Served, target: &Target) {
    let Some(freshness) = &target.freshness else { return pending().await };
    let find_version = async {
        freshness.version_wanted().await;
        // Without it, the doubts go on until a list ends them.
        if let Ok(Some(version)) = present_version(cluster, served, target).await {
            freshness.require(version);
        }
        pending().await
    };
    tokio::select! { () = freshness.list_wanted() => {}, () = find_version => {} }
}

/// The objects of a kind are not gone while another version of it is served.
async fn no_longer_served(cluster: &Kubernetes, kind: &Kind) -> Update {
    match cluster.serving(kind).await {
        Ok(None) => Update::Unserved,
        Ok(Some(_)) => Update::Failed(Error::NotServed(kind.clone())),
        Err(error) => Update::Failed(error),
    }
}

/// Whatever dropped one connection silently may have dropped the client's idle ones too, and a list
/// would wait on each for over a minute. A request that is abandoned closes its connection.
async fn discard_dead_connections(cluster: &Kubernetes) {
    for _ in 0..PROBES {
        if tokio::time::timeout(PROBE_TIMEOUT, cluster.client().apiserver_version()).await.is_ok() {
            return;
        }
    }
}
