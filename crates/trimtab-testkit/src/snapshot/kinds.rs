//! Which kinds belong in a snapshot.

use std::collections::HashSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Discovery, ResourceExt,
    api::{ApiResource, ListParams},
    discovery::{Scope, verbs},
};
use serde_json::Value;

use super::scrub::group;
use crate::{Result, error::Action};

/// Groups and kinds that only record what happened, or mirror other objects.
const LEFT_OUT: [(&str, &str); 4] = [
    ("", "Event"),
    ("events.k8s.io", "Event"),
    ("coordination.k8s.io", "Lease"),
    ("", "Endpoints"),
];

#[derive(Clone)]
pub(crate) struct Kinds {
    pub(super) listed: Vec<ApiResource>,
    crds: HashSet<String>,
}

impl Kinds {
    /// Asks the server, unless it has the same CRDs as when `known` was found.
    pub(crate) async fn discover(client: &Client, known: Option<Self>) -> Result<Self> {
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        let crds = crds.list_metadata(&ListParams::default()).await.action("list CRDs")?;
        let crds = crds.iter().map(ResourceExt::name_any).collect();
        if let Some(known) = known.filter(|known| known.crds == crds) {
            return Ok(known);
        }

        let discovery =
            Discovery::new(client.clone()).run_aggregated().await.action("list the kinds")?;
        // An older server answers in a form that reads as no kinds, and so as an empty namespace.
        let discovery = match discovery.has_group("") {
            true => discovery,
            false => discovery.run().await.action("list the kinds")?,
        };
        let listed = (discovery.groups().flat_map(|group| group.resources_by_stability()))
            .filter(|(_, can)| {
                can.scope == Scope::Namespaced && can.supports_operation(verbs::LIST)
            })
            .map(|(kind, _)| kind)
            .filter(|kind| !LEFT_OUT.contains(&(&kind.group, &kind.kind)))
            .collect();
        Ok(Self { listed, crds })
    }

    pub(crate) fn is_custom(&self, object: &Value) -> bool {
        let mut kinds =
            self.listed.iter().filter(|it| it.group == group(object) && it.kind == object["kind"]);
        kinds.any(|kind| self.crds.contains(&format!("{}.{}", kind.plural, kind.group)))
    }
}
