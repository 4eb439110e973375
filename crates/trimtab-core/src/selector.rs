//! Matches label selectors in their JSON form. The runtime uses kube's matcher, but the core must
//! not depend on kube.

use serde_json::Value;

use crate::object::{items, pairs};

/// Whether a `LabelSelector` matches a map of labels. A missing selector matches nothing.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let value = expression["key"].as_str().and_then(|key| labels.get(key));
        let is_listed = value.is_some_and(|value| items(&expression["values"]).contains(value));
        match expression["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => value.is_some(),
            Some("DoesNotExist") => value.is_none(),
            _ => false,
        }
    };
    selector.is_object()
        && pairs(&selector["matchLabels"]).all(|(key, value)| labels.get(key) == Some(value))
        && items(&selector["matchExpressions"]).iter().all(holds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_means_what_it_does_in_kubernetes() {
        let expression = |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["web"]}]});
        for (selector, expected) in [
            (Value::Null, false),
            (json!({}), true),
            (json!({"matchLabels": {"app": "web"}}), true),
            (json!({"matchLabels": {"app": "web", "tier": "a"}}), false),
            (expression("app", "In"), true),
            (expression("app", "NotIn"), false),
            (expression("tier", "NotIn"), true),
            (expression("tier", "Exists"), false),
            (expression("tier", "DoesNotExist"), true),
        ] {
            assert_eq!(selects(&selector, &json!({"app": "web"})), expected, "{selector}");
        }
    }
}
