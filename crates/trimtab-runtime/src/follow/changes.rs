//! The watch requests that follow a list, and when a new list has to replace them.
//!
//! kube's `watcher` does not say when a request ends or stalls, so it can notice neither of these:
//!
//! - **A connection that was dropped silently.** An idle watch is silent too: the server sends a
//!   bookmark only if its version has moved. But it always ends a watch at `timeoutSeconds`.
//! - **A restored etcd.** The server accepts a watch from a version that it has not reached, and
//!   withholds every event and bookmark up to that version. A restore takes every API server down,
//!   so a watch that was cut short is resumed only if the server answers at once, is not starting,
//!   and has reached that version. The last alone proves nothing: it may have counted past it again.

use std::{pin::pin, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::time::{Instant, sleep, timeout};

use super::{target::Target, update::Update};
use crate::{
    Cached, Error, Kubernetes, Result, Served,
    cached::Packed,
    read::{Listed, listed},
    refusal::Purpose,
    retry::Backoff,
};

/// When the server is asked to end a watch: before the idle minute that many proxies allow.
const WATCH_SECONDS: u32 = 45;

/// How long that end may be overdue.
const GRACE: Duration = Duration::from_secs(10);

/// A watch that was cut short is resumed only within these bounds, which together are less than any
/// API server takes to restart. A starting server accepts connections, and answers them later.
const RECONNECTS: usize = 2;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The changes in one namespace, or in all, since `version`. Ends with an error as soon as a change
/// may have been missed.
pub(super) fn changes(
    cluster: &Kubernetes,
    served: &Served,
    target: &Target,
    namespace: Option<&str>,
    mut version: String,
) -> impl Stream<Item = Result<Update>> {
    let mut params = WatchParams::default().timeout(WATCH_SECONDS).labels_from(&target.selector);
    params.field_selector = target.field_selector();
    let failure = |error| cluster.failure(Purpose::Kind("watch", &served.kind), error);
    let reach =
        move |version: &str| target.freshness.iter().for_each(|it| it.reach(namespace, version));
    async_stream::try_stream! {
        let (mut backoff, mut failures, mut ended_early) = (Backoff::default(), 0, false);
        loop {
            let request = match target.metadata_only {
                true => served.request(namespace).watch_metadata(&params, &version),
                false => served.request(namespace).watch(&params, &version),
            };
            let request = request.map_err(kube::Error::BuildRequest).map_err(failure)?;
            let started = Instant::now();
            let response = cluster.client().request_events::<Packed>(request);
            let was_cut = ended_early || failures > 0;
            let response = match was_cut {
                true => timeout(RECONNECT_TIMEOUT, response).await.map_err(|_| {
                    cluster.unreachable("it did not resume a watch in time")
                })?,
                false => unless_silent(started, response).await?,
            };
            let events = match response.map_err(failure) {
                Ok(events) => events,
                // The server is there, and a list would add to its load.
                Err(error @ Error::Refused { code: 429, .. }) if !(was_cut && is_starting(&error)) => {
                    let asked = error.retry_after();
                    yield Update::Failed(error);
                    backoff.wait(asked).await;
                    continue;
                }
                Err(error) if is_transient(&error) && failures < RECONNECTS => {
                    failures += 1;
                    yield Update::Failed(error);
                    sleep(RECONNECT_PAUSE).await;
                    continue;
                }
                Err(error) => Err(error)?,
            };

            if was_cut {
                require_version(cluster, served, target, &version).await?;
            }
            failures = 0;
            let mut events = pin!(events);
            while let Some(event) = unless_silent(started, events.next()).await? {
                let cached = |packed| Cached::from_packed(&served.kind, packed);
                let update = match event.map_err(failure)? {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) => Update::Changed(cached(it)),
                    WatchEvent::Deleted(it) => Update::Gone(cached(it)),
                    WatchEvent::Bookmark(bookmark) => {
                        version = bookmark.metadata.resource_version;
                        reach(&version);
                        continue;
                    }
                    WatchEvent::Error(status) => Err(failure(kube::Error::Api(status)))?,
                };
                if let Some(latest) = update.object().and_then(Cached::resource_version) {
                    latest.clone_into(&mut version);
                }
                yield update;
                reach(&version);
            }
            ended_early = started.elapsed().as_secs() + 1 < WATCH_SECONDS.into();
            // A server that ends each watch at once must not be asked in a tight loop.
            if started.elapsed() < Duration::from_secs(1) {
                backoff.wait(None).await;
            }
        }
    }
}

/// The server's present version for the kind, if that is a number. A consistent list by name tells,
/// and reads one key at most. Without a namespace it would read them all.
pub(super) async fn present_version(
    cluster: &Kubernetes,
    served: &Served,
    target: &Target,
) -> Result<Option<u64>> {
    let by_name = target.field_selector().unwrap_or_else(|| "metadata.name=trimtab".into());
    let (patient, params) = (cluster.with_retries(), ListParams::default().fields(&by_name));
    let namespace = target.scope.names().next().unwrap_or("default");
    let mut parts = pin!(listed(&patient, served, Some(namespace), params, true));
    while let Some(part) = parts.try_next().await? {
        if let Listed::End(version) = part {
            return Ok(version.and_then(|version| version.parse().ok()));
        }
    }
    Ok(None)
}

/// Fails if the server has not reached `version`.
async fn require_version(
    cluster: &Kubernetes,
    served: &Served,
    target: &Target,
    version: &str,
) -> Result<()> {
    match present_version(cluster, served, target).await?.zip(version.parse::<u64>().ok()) {
        Some((current, ours)) if current < ours => {
            Err(cluster.unreachable("it has gone back to an earlier state, as after a restore"))
        }
        _ => Ok(()),
    }
}

/// A server that has just started refuses watches until it has filled its watch cache.
fn is_starting(error: &Error) -> bool {
    error.to_string().contains("(re)initializing")
}

/// Waits for the next part of a watch that was `started` then, until its end is overdue.
async fn unless_silent<T>(started: Instant, next: impl Future<Output = T>) -> Result<T> {
    let left = Duration::from_secs(WATCH_SECONDS.into()).saturating_sub(started.elapsed());
    tokio::select! {
        // The timer comes first: a process that was suspended may have slept through a restore.
        biased;
        () = sleep(left + GRACE) => Err(Error::Timeout(
            "a watch whose connection went silent; a proxy or firewall may have dropped it".into(),
        )),
        next = next => Ok(next),
    }
}

fn is_transient(error: &Error) -> bool {
    matches!(
        error,
        Error::Unreachable { .. } | Error::Connect(_) | Error::Refused { code: 503, .. }
    )
}
