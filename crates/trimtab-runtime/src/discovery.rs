//! Finds out how a kind is served, one API version at a time, so that a broken aggregated API
//! affects only its own kinds.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::core::ApiResource;
use serde::de::DeserializeOwned;
use trimtab_core::names::is_domain;

use crate::{Error, Kind, Kubernetes, Result, Served, contention::Contention, refusal::Purpose};

/// An aggregated API can stall for a minute. This is longer than a request's retries take, so that
/// the server's reason is shown where it gives one.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a question waits for the answer to the same one, before it is asked again.
const SHARING_TIMEOUT: Duration = Duration::from_secs(2);
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);

impl Kubernetes {
    /// How the cluster serves `kind`, if it does.
    ///
    /// # Errors
    ///
    /// If discovery of its API version fails, which is never taken for "not served".
    pub async fn discover(&self, kind: &Kind) -> Result<Option<Served>> {
        let known = || self.discovery.known(kind);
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
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(10))
            .with_max_delay(Duration::from_millis(500))
            .with_total_delay(Some(ESTABLISH_TIMEOUT))
            .without_max_times()
            .build();
        while self.discover(kind).await?.is_none() {
            let late = || format!("{kind} to be served; see the conditions of its definition");
            tokio::time::sleep(pauses.next().ok_or_else(|| Error::Timeout(late()))?).await;
        }
        Ok(())
    }

    /// How the cluster serves `kind`: at its version, or else at another. With `None`, and only
    /// then, there is no object of the kind to be had.
    pub(crate) async fn serving(&self, kind: &Kind) -> Result<Option<Served>> {
        match self.discover(kind).await? {
            Some(served) => Ok(Some(served)),
            None => self.any_version(&kind.resource().group, &kind.resource().kind).await,
        }
    }

    /// Makes a request, and makes it again at another version if this one turns out to be no longer
    /// served. Returns `None` if none is.
    pub(crate) async fn at_served_version<T, F: Future<Output = Result<T>>>(
        &self,
        served: &Served,
        request: impl Fn(Served) -> F,
    ) -> Result<Option<T>> {
        let (mut served, mut attempts) = (served.clone(), Contention::default());
        loop {
            match request(served.clone()).await {
                // Discovery follows a changed definition a moment later.
                Err(error) if error.is_not_found() && attempts.again().await => {}
                answer => return answer.map(Some),
            }
            self.discovery.forget(&served.kind);
            let Some(now) = self.serving(&served.kind).await? else { return Ok(None) };
            served = now;
        }
    }

    /// `kind` at a version that `group` serves, the preferred one first. A version whose discovery
    /// fails may be the one that has it, so that is an error unless another does.
    pub(crate) async fn any_version(&self, group: &str, kind: &str) -> Result<Option<Served>> {
        let versions = match group {
            "" => vec!["v1".to_owned()],
            _ => match self
                .get_discovery::<APIGroup>(&format!("/apis/{group}"), "application/json")
                .await
            {
                Err(error) if error.is_not_found() => return Ok(None),
                group => group?.versions.into_iter().map(|it| it.group_version).collect(),
            },
        };
        let mut outcome = Ok(None);
        for version in versions {
            match self.discover(&Kind::new(&version, kind)).await {
                Ok(Some(served)) => return Ok(Some(served)),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Gets one of the documents that say what is served.
    pub(crate) async fn get_discovery<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<T> {
        let request =
            http::Request::get(path).header(http::header::ACCEPT, accept).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        self.send(Purpose::Other(&format!("discover {path}")), request).await
    }
}
