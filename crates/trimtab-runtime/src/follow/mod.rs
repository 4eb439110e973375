//! A watch that never ends: it waits for its kind to be served, reconnects, and lists again.
//! [`follow`] yields its updates, and [`State`] folds them.

mod changes;
mod state;
mod target;
mod update;

use std::time::Duration;

use futures::{Stream, StreamExt, stream::select_all};
use kube::api::ListParams;

use self::changes::changes;
pub(crate) use self::{
    state::{Delta, State},
    target::Target,
    update::Update,
};
use crate::{Error, Kind, Kubernetes, Result, Served, read::pages, retry::Backoff};

/// A page is held twice over while it is decoded, which sets the peak of memory.
const PAGE: u32 = 250;

/// Together these outlast a client's idle connections.
const PROBES: usize = 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn follow(
    cluster: &Kubernetes,
    target: Target,
) -> impl Stream<Item = Update> + Send + use<> {
    let cluster = cluster.clone();
    let updates = async_stream::stream! {
        let (mut backoff, mut was_served) = (Backoff::default(), false);
        loop {
            let mut learned = cluster.discovery.learned.subscribe();
            let served = match cluster.discover(&target.kind).await {
                Ok(Some(served)) => served,
                other => {
                    yield match other {
                        Err(error) => Update::Failed(error),
                        Ok(_) if was_served => no_longer_served(&cluster, &target.kind).await,
                        Ok(_) => Update::Unserved,
                    };
                    tokio::select! { () = backoff.wait(None) => {}, _ = learned.changed() => {} }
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
    updates.then(|update| async {
        // A runtime that shuts down closes the connections under the tasks that it is still
        // polling. Such a task ends here, and does not blame the server.
        if matches!(update, Update::Failed(_)) {
            tokio::task::yield_now().await;
        }
        update
    })
}

/// One list and the changes after it, up to the first error.
fn list_and_watch(
    cluster: &Kubernetes,
    served: &Served,
    target: &Target,
) -> impl Stream<Item = Result<Update>> {
    let mut params = ListParams::default().limit(PAGE).labels_from(&target.selector);
    params.field_selector = target.field_selector();
    // No queue repeats a cache's list, so the list itself waits out a 429.
    let patient = cluster.with_retries();
    async_stream::try_stream! {
        yield Update::Listing;
        let mut watches = Vec::new();
        for namespace in target.scope.parts(served.namespaced) {
            let mut version = None;
            for await page in pages(&patient, served, namespace, params.clone(), target.metadata_only) {
                let page = page?;
                version = page.version;
                for object in page.objects {
                    yield Update::Listed(object);
                }
            }
            let version = version.ok_or_else(|| {
                Error::Usage(format!("cannot watch {}: its list has no resourceVersion", served.kind))
            })?;
            watches.push(Box::pin(changes(cluster, served, target, namespace, version)));
        }
        yield Update::Complete;
        for await update in select_all(watches) {
            yield update?;
        }
    }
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
