//! Finds out how a kind is served, one API version at a time, so that a broken aggregated API
//! affects only its own kinds.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, Request},
};
use parking_lot::Mutex;
use tokio::sync::watch;
use trimtab_core::internal::text::is_domain;

use crate::{Error, Kind, Kubernetes, Result, refusal::Purpose};

/// An aggregated API can hang for a minute. This is longer than a request's retries take, so that
/// the server's reason is shown where it gives one.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a question waits for the answer to the same one, before it is asked again.
const SHARING_TIMEOUT: Duration = Duration::from_secs(2);
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);

/// A kind as the cluster serves it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served {
    /// The kind, with its real plural.
    pub kind: Kind,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it has a status subresource.
    pub has_status: bool,
}

impl Served {
    pub(crate) fn request(&self, namespace: Option<&str>) -> Request {
        let namespace = namespace.filter(|_| self.namespaced);
        Request::new(DynamicObject::url_path(self.kind.resource(), namespace))
    }
}

/// Remembers what is served. What is not is asked about again each time.
#[derive(Default)]
pub(crate) struct Discovery {
    served: Mutex<HashMap<Kind, Served>>,
    /// Lets concurrent questions about one API version share a request.
    asking: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub(crate) learned: watch::Sender<()>,
}

impl Discovery {
    pub(crate) fn forget(&self, kind: &Kind) {
        // Its other versions may have changed too.
        let key = kind.key(None, "");
        self.served.lock().retain(|known, _| !known.includes(&key));
    }
}

impl Kubernetes {
    /// How the cluster serves `kind`, if it does.
    ///
    /// # Errors
    ///
    /// If discovery of its API version fails, which is never taken for "not served".
    pub async fn discover(&self, kind: &Kind) -> Result<Option<Served>> {
        let known = || self.discovery.served.lock().get(kind).cloned();
        if let Some(served) = known() {
            return Ok(Some(served));
        }
        let ApiResource { group, version, api_version, .. } = kind.resource();
        if !is_domain(version) || !(group.is_empty() || is_domain(group)) {
            return Err(Error::Usage(format!(
                "{kind} has a malformed apiVersion; write it like v1 or apps/v1"
            )));
        }
        let turn = self.discovery.asking.lock().entry(api_version.clone()).or_default().clone();
        // Whoever has the turn may be a watch that nobody is reading just now.
        let _turn = tokio::time::timeout(SHARING_TIMEOUT, turn.lock()).await;
        if let Some(served) = known() {
            return Ok(Some(served));
        }

        let root = if group.is_empty() { "api" } else { "apis" };
        let request = http::Request::get(format!("/{root}/{api_version}")).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        let answer = self.send::<APIResourceList>(Purpose::Kind("discover", kind), request);
        let late = |_| {
            Error::Timeout(format!(
                "the discovery of {kind}; check the connection, and `kubectl get apiservice {version}.{group}`"
            ))
        };
        let list = match tokio::time::timeout(DISCOVERY_TIMEOUT, answer).await.map_err(late)? {
            Err(error) if error.is_not_found() => return Ok(None),
            list => list?.resources,
        };
        let mut served = self.discovery.served.lock();
        let before = served.len();
        for resource in list.iter().filter(|resource| !resource.name.contains('/')) {
            let status = format!("{}/status", resource.name);
            let (kind, plural) = (resource.kind.clone(), resource.name.clone());
            let (group, version, api_version) =
                (group.clone(), version.clone(), api_version.clone());
            let kind = Kind::from(ApiResource { group, version, api_version, kind, plural });
            let has_status = list.iter().any(|other| other.name == status);
            served
                .insert(kind.clone(), Served { kind, namespaced: resource.namespaced, has_status });
        }
        if served.len() > before {
            self.discovery.learned.send_replace(());
        }
        Ok(served.get(kind).cloned())
    }

    /// As [`discover`](Self::discover), for a kind that has to be there.
    ///
    /// # Errors
    ///
    /// Also [`Error::NotServed`].
    pub async fn require(&self, kind: &Kind) -> Result<Served> {
        self.discover(kind).await?.ok_or_else(|| Error::NotServed(kind.clone()))
    }

    /// Waits for a kind whose definition was just applied. Discovery lists it only once that is
    /// established, and offers no watch.
    pub(crate) async fn await_served(&self, kind: &Kind) -> Result<()> {
        self.discovery.forget(kind);
        let deadline = tokio::time::Instant::now() + ESTABLISH_TIMEOUT;
        let mut pause = Duration::from_millis(10);
        while self.discover(kind).await?.is_none() {
            if tokio::time::Instant::now() > deadline {
                return Err(Error::Timeout(format!(
                    "{kind} to be served; see the conditions of its definition"
                )));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Ok(())
    }
}
