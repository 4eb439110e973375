//! What the checks read from stored objects.

use std::collections::BTreeMap;

use serde_json::Value;

/// Stored objects by `KIND NAMESPACE/NAME`.
pub(crate) type Objects = BTreeMap<String, Value>;

pub(crate) fn key(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|it| text(&object["metadata"][it]));
    format!("{} {namespace}/{name}", text(&object["kind"]))
}

/// A string, or nothing for any other value.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether it is a child, a member or an inventory.
pub(crate) fn is_stamped(object: &Value) -> bool {
    object["metadata"]["annotations"]["trimtab.dev/hash"].is_string()
}

/// The namespace that it is in or, if it is cluster-scoped, belongs with.
pub(crate) fn namespace_of(object: &Value) -> &str {
    let metadata = &object["metadata"];
    match text(&object["kind"]) {
        "Namespace" | "ProviderConfig" => text(&metadata["name"]),
        "PersistentVolume" => text(&object["spec"]["claimRef"]["namespace"]),
        _ if metadata["namespace"].is_string() => text(&metadata["namespace"]),
        _ => text(&metadata["annotations"]["trimtab.dev/set"]).split('/').next().unwrap_or(""),
    }
}

/// Whether its controller has finished with it. This is independent of trimtab's own judgement.
pub(crate) fn is_settled(object: &Value) -> bool {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    let is_observed = status["observedGeneration"] == metadata["generation"];
    let is = |condition: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == condition && it["status"] == "True")
    };
    let has_replicas = |count: &str| status[count] == object["spec"]["replicas"];
    metadata["deletionTimestamp"].is_null()
        && match text(&object["kind"]) {
            "Deployment" | "StatefulSet" => {
                is_observed
                    && ["replicas", "updatedReplicas", "availableReplicas"].map(has_replicas)
                        == [true; 3]
            }
            "Job" => is("Complete"),
            "PersistentVolumeClaim" => status["phase"] == "Bound",
            "Ingress" => status["loadBalancer"]["ingress"][0].is_object(),
            _ if text(&object["apiVersion"]).contains("trimtab.dev/") => is_observed && is("Ready"),
            _ => true,
        }
}
