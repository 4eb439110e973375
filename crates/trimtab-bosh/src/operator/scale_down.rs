//! Removes a group's instances one at a time, and before the others roll. Left to itself, a
//! StatefulSet with parallel Pod management would stop them all at once, and one that stays as well.

use serde_json::json;
use trimtab_controller::Result;
use trimtab_core::{Object, internal::workloads::replicas};

/// What to apply in place of `desired`, while the StatefulSet `live` has more Pods than that asks for.
pub(super) fn next(desired: &Object, live: &Object) -> Result<Option<Object>> {
    let (wanted, asked, status) = (replicas(desired), replicas(live), &live.value()["status"]);
    let is_observed = status["observedGeneration"].as_i64() == live.generation();
    let has_surplus = status["replicas"].as_i64().unwrap_or(0) > asked;
    let is_under_way =
        live.value()["spec"]["updateStrategy"]["rollingUpdate"]["partition"] == asked;
    let is_removing = has_surplus || (asked > 0 && is_under_way && !is_observed);
    if live.key().kind != "StatefulSet" || asked < wanted || (asked == wanted && !is_removing) {
        return Ok(None);
    }
    let count = if is_removing { asked } else { asked - 1 };
    let mut next = desired.value().clone();
    next["spec"]["replicas"] = count.into();
    // With its type, so that the server restores the whole default afterwards.
    next["spec"]["updateStrategy"] =
        json!({"type": "RollingUpdate", "rollingUpdate": {"partition": count}});
    Ok(Some(Object::new(next)?))
}
