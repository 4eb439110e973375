//! Finds a kind from less than its full name.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::core::{ApiResource, GroupVersionKind};
use serde::de::DeserializeOwned;
use serde_json::Value;
use trimtab_core::internal::text::printable;

use crate::{Error, Kind, Kubernetes, Result, Served, contention::Contention, refusal::Purpose};

/// The API server answers this from memory, so a broken aggregated API neither fails nor delays it.
/// Kubernetes before 1.30 has the same format under the second name.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

impl Kubernetes {
    /// The kind that kubectl would take `name` for: a kind, a plural or a short name in any case,
    /// perhaps followed by `.GROUP` or `.VERSION.GROUP`. The version is the group's preferred one.
    ///
    /// # Errors
    ///
    /// If no kind has that name. The message names the APIs that could not be searched.
    ///
    /// ```no_run
    /// # use trimtab_runtime::{Kind, Kubernetes};
    /// # async fn run(cluster: Kubernetes) -> trimtab_runtime::Result<()> {
    /// assert_eq!(cluster.resolve("deploy").await?, Kind::new("apps/v1", "Deployment"));
    /// # Ok(()) }
    /// ```
    pub async fn resolve(&self, name: &str) -> Result<Kind> {
        let lower = name.to_lowercase();
        let (word, suffix) = lower.split_once('.').unwrap_or((&lower, ""));
        let (core, others): (Value, Value) = tokio::try_join!(
            self.catalogue("/api", AGGREGATED),
            self.catalogue("/apis", AGGREGATED)
        )?;

        let (mut by_short_name, mut broken) = (None, Vec::new());
        for entry in list(&core["items"]).chain(list(&others["items"])) {
            let group = text(&entry["metadata"]["name"]);
            for served in list(&entry["versions"]) {
                let version = text(&served["version"]);
                if !["", group, &format!("{version}.{group}")].contains(&suffix) {
                    continue;
                }
                if served["freshness"] == "Stale" {
                    broken.push(format!("{group}/{version}"));
                }
                for resource in list(&served["resources"]) {
                    let (kind, plural) =
                        (text(&resource["responseKind"]["kind"]), text(&resource["resource"]));
                    let found = || {
                        let kind = GroupVersionKind::gvk(group, version, kind);
                        Kind::from(ApiResource::from_gvk_with_plural(&kind, plural))
                    };
                    let names = [kind, plural, text(&resource["singularResource"])];
                    if !kind.is_empty()
                        && !word.is_empty()
                        && names.iter().any(|it| it.eq_ignore_ascii_case(word))
                    {
                        return Ok(found());
                    }
                    if list(&resource["shortNames"]).any(|short| short == word) {
                        by_short_name.get_or_insert_with(found);
                    }
                }
            }
        }
        by_short_name.ok_or_else(|| {
            let mut message = format!(
                "the cluster has no kind called {name:?}; `kubectl api-resources` lists them"
            );
            if !broken.is_empty() {
                message += &format!(" (discovery of {} is failing)", printable(&broken.join(", ")));
            }
            Error::Usage(message)
        })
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
                .catalogue::<APIGroup>(&format!("/apis/{group}"), "application/json")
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

    async fn catalogue<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T> {
        let request =
            http::Request::get(path).header(http::header::ACCEPT, accept).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        self.send(Purpose::Other(&format!("discover {path}")), request).await
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
