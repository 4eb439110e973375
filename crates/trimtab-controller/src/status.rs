use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator reports on a parent.
//
// The doc comments here end up in users' CRDs; `docs/src/steps.md` says how to use the type.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The generation that the conditions describe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// `Ready`, `Reconciling` and `Stalled`, and one for each step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Status {
    /// Whether `Ready` holds for this `metadata.generation`, and not only for an earlier one.
    pub fn is_ready(&self, generation: Option<i64>) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status == "True" && ready.observed_generation == generation)
    }

    /// The condition with this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Status;

    #[test]
    fn only_a_true_condition_of_this_generation_is_ready() {
        for (holds, generation, expected) in
            [("True", 2, true), ("True", 3, false), ("False", 2, false)]
        {
            let ready = json!({
                "type": "Ready", "status": holds, "observedGeneration": 2, "reason": "", "message": "",
                "lastTransitionTime": "2020-01-01T00:00:00Z",
            });
            let status: Status = serde_json::from_value(json!({"conditions": [ready]})).unwrap();
            assert_eq!(status.is_ready(Some(generation)), expected, "{holds} {generation}");
        }
        assert!(!Status::default().is_ready(None));
    }
}
