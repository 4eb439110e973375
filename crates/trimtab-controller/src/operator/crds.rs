//! The options that add to the CRDs of an operator's parents.

use serde_json::{Value, json};
use trimtab_core::internal::workloads::items;

use super::Operator;
use crate::{Error, Result, needs::Declaration};

impl Operator {
    /// Edits `object` if it is the CRD of a kind whose conditions the operator writes.
    pub(super) fn complete_crd(&self, declared: &Declaration, object: &mut Value) -> Result<()> {
        let spec = &object["spec"];
        let Some(kind) = declared.with_conditions.iter().find(|kind| {
            object["kind"] == "CustomResourceDefinition"
                && spec["group"] == kind.resource().group
                && spec["names"]["kind"] == kind.resource().kind
        }) else {
            return Ok(());
        };
        let outline = declared.outlines.iter().find(|outline| outline.kind == *kind);
        let blank = outline.map_or(&Value::Null, |outline| &outline.blank_status);
        for version in object["spec"]["versions"].as_array_mut().into_iter().flatten() {
            // The server takes the defaults of the stored version at each read.
            if self.default_status && version["storage"] == true {
                add_default(version, blank).map_err(|error| error.context(kind))?;
            }
            if self.printer_columns {
                add_columns(version);
            }
        }
        Ok(())
    }
}

fn add_default(version: &mut Value, blank: &Value) -> Result<()> {
    let status = version.pointer_mut("/schema/openAPIV3Schema/properties/status");
    let Some(status) = status.filter(|status| status["default"].is_null()) else { return Ok(()) };
    // The server refuses a default that its schema does not allow.
    let mut default = json!({"observedGeneration": -1});
    for name in items(&status["required"]).iter().filter_map(Value::as_str) {
        if default.get(name).is_none() {
            default[name] = blank.get(name).cloned().ok_or_else(|| {
                Error::permanent(format!(
                    "its status cannot have a default, since it requires the field {name}; make that optional"
                ))
            })?;
        }
    }
    status["default"] = default;
    Ok(())
}

fn add_columns(version: &mut Value) {
    let of_ready = |name: &str, field: &str, priority: u8| {
        let path = format!(".status.conditions[?(@.type==\"Ready\")].{field}");
        json!({"name": name, "type": "string", "jsonPath": path, "priority": priority})
    };
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    let own = items(&version["additionalPrinterColumns"]);
    let name = |column: &Value| column["name"].as_str().map(str::to_lowercase);
    let is_new = |column: &Value| own.iter().all(|it| name(it) != name(column));
    let before = [of_ready("Ready", "status", 0), of_ready("Reason", "reason", 0)];
    let after = [age, of_ready("Message", "message", 1)];
    let (before, after) = (before.into_iter().filter(is_new), after.into_iter().filter(is_new));
    let all = before.chain(own.iter().cloned()).chain(after).collect();
    version["additionalPrinterColumns"] = all;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_has_the_required_fields_and_replaces_none() {
        let default = |status: Value| {
            let mut version =
                json!({"schema": {"openAPIV3Schema": {"properties": {"status": status}}}});
            add_default(&mut version, &json!({"heat": 0, "note": null})).ok()?;
            Some(version["schema"]["openAPIV3Schema"]["properties"]["status"]["default"].take())
        };
        let heat = json!({"heat": 0, "observedGeneration": -1});
        assert_eq!(default(json!({"required": ["heat"]})), Some(heat));
        assert_eq!(default(json!({"default": {"heat": 1}})), Some(json!({"heat": 1})));
        assert_eq!(default(json!({"required": ["fuel"]})), None);
    }

    #[test]
    fn a_column_of_ones_own_stays_and_is_not_repeated() {
        let mut version =
            json!({"additionalPrinterColumns": [{"name": "READY"}, {"name": "Heat"}]});
        add_columns(&mut version);
        let names = Value::from_iter(
            items(&version["additionalPrinterColumns"]).iter().map(|it| it["name"].clone()),
        );
        assert_eq!(names, json!(["Reason", "READY", "Heat", "Age", "Message"]));
    }
}
