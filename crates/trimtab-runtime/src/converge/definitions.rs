//! What the CustomResourceDefinitions among some objects say about the others.

use kube::core::{ApiResource, GroupVersionKind};
use trimtab_core::Object;

use crate::Served;

/// How each kind that `object` defines will be served.
pub(super) fn defined_by(object: &Object) -> Vec<Served> {
    if object.key().group_kind() != ("apiextensions.k8s.io", "CustomResourceDefinition") {
        return Vec::new();
    }
    let spec = &object.value()["spec"];
    let versions = spec["versions"].as_array().into_iter().flatten();
    let served = |version: &serde_json::Value| {
        let (group, names) = (spec["group"].as_str()?, &spec["names"]);
        let kind = GroupVersionKind::gvk(group, version["name"].as_str()?, names["kind"].as_str()?);
        Some(Served {
            kind: ApiResource::from_gvk_with_plural(&kind, names["plural"].as_str()?).into(),
            namespaced: spec["scope"] == "Namespaced",
            has_status: version["subresources"]["status"].is_object(),
        })
    };
    versions.filter(|version| version["served"] == true).filter_map(served).collect()
}
