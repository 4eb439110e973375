//! Finds a kind from less than its full name.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use trimtab_core::internal::text::printable;

use crate::{Error, Kind, Kubernetes, Result};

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
            self.get_discovery("/api", AGGREGATED),
            self.get_discovery("/apis", AGGREGATED)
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
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
