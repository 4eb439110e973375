//! Learns how a Job ended, when its TTL removed it before a watch saw the end.

use std::{collections::BTreeMap, pin::pin};

use futures::TryStreamExt;
use kube::{
    Api,
    api::{DynamicObject, WatchEvent, WatchParams},
};
use trimtab_core::{Facts, Object, ObjectKey, Readiness, readiness};

use crate::{Kind, Kubernetes, Result, refusal::Purpose};

/// The last known state of each Job that has a TTL.
#[derive(Default)]
pub(super) struct ExpiringJobs(BTreeMap<ObjectKey, Object>);

impl ExpiringJobs {
    pub(super) fn note(&mut self, object: &Object) {
        if object.key().group_kind() != ("batch", "Job") {
            return;
        }
        if object.value()["spec"]["ttlSecondsAfterFinished"].is_null() {
            self.0.remove(object.key());
        } else {
            self.0.insert(object.key().clone(), object.clone());
        }
    }

    pub(super) fn take_gone(&mut self, exists: impl Fn(&ObjectKey) -> bool) -> Vec<Object> {
        self.0.extract_if(.., |key, _| !exists(key)).map(|(_, job)| job).collect()
    }
}

/// How a Job ended that was `last` seen like this; `None` if it was deleted before its end.
/// A Job whose end cannot be learnt has failed, since its absence proves no success.
pub(super) async fn outcome_of_gone_job(cluster: &Kubernetes, last: &Object) -> Option<Readiness> {
    if let Some(outcome) = outcome(last) {
        return Some(outcome);
    }
    replay(cluster, last).await.unwrap_or_else(|error| {
        Some(Readiness::Failed(format!(
            "it is gone, and how it ended is unknown ({error}); raise its ttlSecondsAfterFinished"
        )))
    })
}

/// Goes through the changes since `last`, which the API server keeps for a while.
async fn replay(cluster: &Kubernetes, last: &Object) -> Result<Option<Readiness>> {
    let key = last.key();
    let failure = |error| cluster.failure(Purpose::Object("watch", key), error);
    let namespace = key.namespace.as_deref().unwrap_or_default();
    let jobs: Api<DynamicObject> =
        Api::namespaced_with(cluster.client().clone(), namespace, Kind::from(last).resource());
    let only = WatchParams::default().fields(&format!("metadata.name={}", key.name));
    let since = last.resource_version().unwrap_or_default();
    let mut events = pin!(jobs.watch(&only, since).await.map_err(failure)?);
    while let Some(event) = events.try_next().await.map_err(failure)? {
        match event {
            WatchEvent::Added(job) | WatchEvent::Modified(job) => {
                if let Some(outcome) = outcome(&Object::from_typed(&job)?) {
                    return Ok(Some(outcome));
                }
            }
            WatchEvent::Deleted(_) => return Ok(None),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => return Err(failure(kube::Error::Api(status))),
        }
    }
    Err(cluster.unreachable("it ended the watch early"))
}

fn outcome(job: &Object) -> Option<Readiness> {
    Some(readiness(job, Facts::default()))
        .filter(|it| matches!(it, Readiness::Ready | Readiness::Failed(_)))
}
