use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::api::{DeleteParams, Preconditions, PropagationPolicy};
use serde_json::Value;
use trimtab_core::{Object, ObjectKey};

use crate::{
    Error, Kubernetes, Result, Served,
    cached::Name,
    follow::{State, Target, Update, follow},
    refusal::Purpose,
};

/// How [`Runtime::delete`](crate::Runtime::delete) deletes.
#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    propagation: Option<PropagationPolicy>,
    uid: Option<String>,
    pub(crate) resource_version: Option<String>,
    pub(crate) wait: Option<Duration>,
}

impl DeleteOptions {
    /// What happens to the object's dependants. They are deleted in the background by default.
    #[must_use]
    pub fn propagation(mut self, policy: PropagationPolicy) -> Self {
        self.propagation = Some(policy);
        self
    }

    /// Deletes only the object with this uid; a namesake is [`Error::Stale`].
    #[must_use]
    pub fn uid(mut self, uid: &str) -> Self {
        self.uid = Some(uid.to_owned());
        self
    }

    /// Waits this long for the object's finalizers.
    #[must_use]
    pub fn wait_for(mut self, timeout: Duration) -> Self {
        self.wait = Some(timeout);
        self
    }
}

/// Deletes the object, and returns it if it is still there, terminating.
pub(crate) async fn remove(
    cluster: &Kubernetes,
    served: &Served,
    key: &ObjectKey,
    options: &DeleteOptions,
) -> Result<Option<Object>> {
    let params = DeleteParams {
        // Left unset, a Job would orphan its Pods.
        propagation_policy: options.propagation.clone().or(Some(PropagationPolicy::Background)),
        preconditions: Some(Preconditions {
            uid: options.uid.clone(),
            resource_version: options.resource_version.clone(),
        }),
        ..DeleteParams::default()
    };
    let params = &params;
    let delete = |served: Served| async move {
        let request = served.request(key.namespace.as_deref()).delete(&key.name, params);
        match cluster.send::<Value>(Purpose::Object("delete", key), request).await {
            Err(error) if error.is_missing(key) => Ok(None),
            answer => Ok(Object::new(answer?).ok().filter(Object::is_terminating)),
        }
    };
    match (cluster.at_served_version(served, delete).await?.flatten(), options.wait) {
        (Some(terminating), Some(timeout)) => {
            await_gone(cluster, &terminating, timeout).await.map(|()| None)
        }
        (terminating, _) => Ok(terminating),
    }
}

/// Waits until the object with `live`'s uid is gone.
pub(crate) async fn await_gone(
    cluster: &Kubernetes,
    live: &Object,
    timeout: Duration,
) -> Result<()> {
    let mut finalizers: Vec<_> = live.finalizers().map(str::to_owned).collect();
    let gone = async {
        while let Some(served) = cluster.serving(&live.into()).await? {
            let mut updates = pin!(follow(cluster, Target::object(served.kind, live.key())));
            let mut state = State::default();
            while let Some(update) = updates.next().await {
                match update {
                    Update::Failed(error @ Error::Forbidden { .. }) => return Err(error),
                    // The object may still be there at another version.
                    Update::Unserved | Update::Failed(Error::NotServed(_)) => break,
                    Update::Failed(_) => continue,
                    update => state.apply(&update),
                };
                match state.get(&Name::of(live.key())).filter(|now| now.uid() == live.uid()) {
                    Some(now) => finalizers = now.metadata().finalizers().map(Into::into).collect(),
                    None if state.is_listing() => {}
                    None => return Ok(()),
                }
            }
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(timeout, gone).await;
    outcome.unwrap_or_else(|_| {
        Err(Error::Timeout(format!("{} to go; its finalizers are {finalizers:?}", live.key())))
    })
}
