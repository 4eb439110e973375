//! Finds the Pods of a StatefulSet, and judges them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::core::Selector;
use serde::Deserialize;
use trimtab_controller::{Error, Result};
use trimtab_core::{Facts, Object, Readiness, readiness};
use trimtab_runtime::{Kind, Query};

use crate::{
    Context, Parent, PodHooks,
    decide::{
        growth::ordinals,
        pods::{Replica, ordinal},
        report::PROGRESSING,
    },
};

/// How often a hook is asked again. What it looks at causes no event in Kubernetes.
const POLL: Duration = Duration::from_secs(1);

/// How long a Pod has to be not ready before it counts as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(120);

/// Of the Pods that are missing, only the last and the first few are looked for: a spec can ask for billions.
const MISSING: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Source {
    /// The parent is reconciled again when the answer changes.
    Cache,
    /// For the moment before a Pod is stopped: the cache may not show that another is down.
    Server,
}

/// The objects of the kind `kind` that the selector of `set` matches.
pub(super) fn selected_by(set: &Object, kind: Kind) -> Result<Query> {
    let selector = LabelSelector::deserialize(&set.value()["spec"]["selector"]).unwrap_or_default();
    let selector = Selector::try_from(selector).map_err(Error::permanent)?;
    Ok(Query::list(kind, set.key().namespace.as_deref(), selector))
}

/// The Pods that have the labels and a name of `set`, by ordinal.
pub(super) async fn pods<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    set: &Object,
    source: Source,
) -> Result<BTreeMap<i64, Object>> {
    let (pass, query) = (cx.pass(), selected_by(set, Kind::of::<Pod>())?);
    let pods = match source {
        Source::Cache => pass.read(query).await?,
        Source::Server => query.fetch(pass.cluster(), &pass.scope()).await?,
    };
    Ok(pods.into_iter().filter_map(|pod| Some((ordinal(set.key(), pod.key())?, pod))).collect())
}

/// The replicas of the live `set`, from the highest ordinal down. A Pod is outdated unless it is of
/// `revision`.
pub(super) async fn observe<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    hooks: &impl PodHooks<P, D>,
    set: &Object,
    revision: Option<&str>,
    source: Source,
) -> Result<Vec<Replica>> {
    let (pods, wanted) = (pods(cx, set, source).await?, ordinals(set));
    let missing = wanted.clone().filter(|it| !pods.contains_key(it));
    let missing = BTreeSet::from_iter(missing.clone().take(MISSING).chain(missing.rev().take(1)));
    let mut replicas = Vec::from_iter(missing.into_iter().map(|ordinal| {
        Replica {
            key: Kind::of::<Pod>()
                .key(set.key().namespace.as_deref(), &format!("{}-{ordinal}", set.key().name)),
            ordinal,
            pod: None,
            health: Readiness::Missing,
            is_broken: true,
            is_outdated: false,
            is_stuck: false,
        }
    }));
    let judge = |(ordinal, pod): (i64, Object)| {
        let is_staying = wanted.contains(&ordinal) && !pod.is_terminating();
        let is_owned = set.uid().is_some_and(|uid| pod.is_owned_by(uid));
        let is_outdated =
            is_staying && is_owned && pod.label("controller-revision-hash") != revision;
        async move {
            let (health, is_broken) = match () {
                () if !is_staying => (Readiness::Terminating, true),
                () if !is_owned => (Readiness::Progressing("not adopted yet".into()), false),
                () => health(cx, hooks, set, &pod).await,
            };
            let left = STUCK_AFTER.saturating_sub(time_in_state(&pod));
            if is_broken && is_outdated && !left.is_zero() {
                cx.requeue_after(left);
            }
            let (key, is_stuck) = (pod.key().clone(), left.is_zero());
            Replica { key, ordinal, pod: Some(pod), health, is_broken, is_outdated, is_stuck }
        }
    };
    replicas.extend(join_all(pods.into_iter().map(judge)).await);
    replicas.sort_by_key(|replica| -replica.ordinal);
    Ok(replicas)
}

/// How the Pod is, and whether it is broken.
async fn health<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    hooks: &impl PodHooks<P, D>,
    set: &Object,
    pod: &Object,
) -> (Readiness, bool) {
    if pod.condition("Ready").is_none_or(|ready| ready["status"] != "True") {
        return match readiness(pod, Facts::default()) {
            Readiness::Ready => (Readiness::Progressing("not ready".into()), true),
            explained => (explained, true),
        };
    }
    let checked = async {
        let least = set.value()["spec"]["minReadySeconds"].as_u64().unwrap_or(0);
        match time_in_state(pod) < Duration::from_secs(least) {
            true => Ok(Readiness::Progressing("not ready for minReadySeconds yet".into())),
            false => hooks.health(cx, &pod.parse()?).await,
        }
    };
    let health = checked.await.unwrap_or_else(|error| Readiness::Progressing(error.to_string()));
    if health != Readiness::Ready {
        cx.requeue_after(POLL);
    }
    let is_broken = matches!(health, Readiness::Failed(_));
    (health, is_broken)
}

/// How long the Pod has been ready, or not ready.
fn time_in_state(pod: &Object) -> Duration {
    let created = &pod.value()["metadata"]["creationTimestamp"];
    let since = pod.condition("Ready").map_or(created, |ready| &ready["lastTransitionTime"]);
    let since = since.as_str().and_then(|text| humantime::parse_rfc3339(text).ok());
    since.and_then(|since| since.elapsed().ok()).unwrap_or_default()
}

/// Has a hook that waits, and names no time, asked again soon.
pub(super) fn polled(error: Error) -> Error {
    if error.is_wait() && error.delay().is_none() { error.after(POLL) } else { error }
}

/// A wait that is part of a rollout.
pub(super) fn progressing(message: String) -> Error {
    Error::wait(message).with_reason(PROGRESSING)
}
