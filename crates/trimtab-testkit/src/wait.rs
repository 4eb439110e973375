//! Waiting for a condition under a deadline.

use std::{
    fmt::{Debug, Display},
    panic::Location,
    time::Duration,
};

use kube::{Api, Resource};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result};

/// Generous, since only a failing test waits this long, and machines that run tests are busy.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// Repeats `check` until it returns `Ok`, and returns that value.
///
/// An `Err` describes the state seen so far.
///
/// # Panics
///
/// After 60 seconds, with `what` and the last state seen.
///
/// ```no_run
/// # use trimtab_testkit::{Tap, eventually};
/// # async fn test(tap: Tap) {
/// let first = eventually("the first write", || async {
///     tap.writes().first().cloned().ok_or("no write yet")
/// })
/// .await;
/// # }
/// ```
#[track_caller]
pub fn eventually<T, E, F>(what: &str, check: impl FnMut() -> F) -> impl Future<Output = T>
where
    F: Future<Output = Result<T, E>>,
    E: Display,
{
    eventually_within(DEADLINE, what, check)
}

/// [`eventually`], with a deadline of your own.
///
/// # Panics
///
/// After `deadline`, with `what` and the last state seen.
///
/// ```no_run
/// # use std::time::Duration;
/// # use trimtab_testkit::eventually_within;
/// # async fn test(client: kube::Client) {
/// eventually_within(Duration::from_secs(5), "an answer", || client.apiserver_version()).await;
/// # }
/// ```
#[track_caller]
pub fn eventually_within<T, E, F>(
    deadline: Duration,
    what: &str,
    check: impl FnMut() -> F,
) -> impl Future<Output = T>
where
    F: Future<Output = Result<T, E>>,
    E: Display,
{
    or_panic(poll(deadline, what.to_owned(), check))
}

/// Waits until the object exists and satisfies `condition`, and returns it.
///
/// This polls, so give it an `api` whose requests you are not counting.
///
/// # Panics
///
/// After 60 seconds, with the object as it was last seen.
///
/// ```no_run
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # use trimtab_testkit::until;
/// # async fn test(deployments: kube::Api<Deployment>) {
/// until(&deployments, "web", |web| web.status.as_ref().and_then(|s| s.ready_replicas) == Some(2))
///     .await;
/// # }
/// ```
#[track_caller]
pub fn until<K>(api: &Api<K>, name: &str, condition: impl Fn(&K) -> bool) -> impl Future<Output = K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Serialize,
{
    let what = format!("{}/{name} to meet the condition", api.resource_url());
    or_panic(async move {
        poll(DEADLINE, what, || async {
            match api.get_opt(name).await {
                Ok(Some(object)) if condition(&object) => Ok(object),
                Ok(Some(object)) => Err(describe(api, object)),
                Ok(None) => Err("no such object".to_owned()),
                Err(error) => Err(error.to_string()),
            }
        })
        .await
    })
}

/// Waits until the object does not exist.
///
/// # Panics
///
/// After 60 seconds, with the object as it was last seen.
///
/// ```no_run
/// # async fn test(maps: kube::Api<k8s_openapi::api::core::v1::ConfigMap>) -> kube::Result<()> {
/// maps.delete("settings", &Default::default()).await?;
/// trimtab_testkit::until_gone(&maps, "settings").await;
/// # Ok(())
/// # }
/// ```
#[track_caller]
pub fn until_gone<K>(api: &Api<K>, name: &str) -> impl Future<Output = ()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Serialize,
{
    or_panic(poll(DEADLINE, format!("{}/{name} to go", api.resource_url()), || async {
        match api.get_opt(name).await {
            Ok(None) => Ok(()),
            Ok(Some(object)) => Err(describe(api, object)),
            Err(error) => Err(error.to_string()),
        }
    }))
}

/// Repeats `check` until it succeeds. The deadline also cuts off a check that hangs.
pub(crate) async fn poll<T, E, F>(
    deadline: Duration,
    what: impl Into<String>,
    mut check: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T, E>>,
    E: Display,
{
    let start = Instant::now();
    let end = start.checked_add(deadline).unwrap_or(start + DEADLINE * 100_000);
    let mut pause = Duration::from_millis(10);
    let mut last = "the check never returned".to_owned();
    while Instant::now() < end {
        match timeout_at(end, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(state)) => last = format!("{state:#}"),
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 5 / 4).min(Duration::from_millis(200));
    }
    Err(Error::Timeout { what: what.into(), waited: deadline, last })
}

/// `#[track_caller]` does not reach into a future, so the message carries the caller's line.
#[track_caller]
pub(crate) fn or_panic<T>(wait: impl Future<Output = Result<T>>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move { wait.await.unwrap_or_else(|error| panic!("{caller}: {error}")) }
}

fn describe<K: Resource + Serialize>(api: &Api<K>, mut object: K) -> String {
    object.meta_mut().managed_fields = None;
    match serde_json::to_value(object) {
        // The object itself does not say so if it is only the metadata, with copies in annotations.
        Ok(value)
            if api.resource_url().starts_with("/api/")
                && api.resource_url().ends_with("/secrets") =>
        {
            let keys: Vec<_> =
                value["data"].as_object().into_iter().flat_map(|d| d.keys()).collect();
            format!("a Secret with the keys {keys:?}")
        }
        Ok(value) => format!("{value:#}"),
        Err(error) => error.to_string(),
    }
}
