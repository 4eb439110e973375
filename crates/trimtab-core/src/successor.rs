//! What a replacement frees for its successor. The server judges a dry-run of the successor while
//! the predecessor still holds its ports, its share of a quota, or its place as the default.

use serde_json::Value;

use crate::{Object, object::items, proof::has_field, quantity::is_at_most};

/// Quota on these counts objects, whatever is in them.
const COUNTED: &[&str] = &["configmaps", "persistentvolumeclaims", "pods", "secrets", "services"];

/// The cluster IPs and node ports that a Service names. No two Services can have the same.
pub fn addresses(service: &Object) -> Vec<Value> {
    if service.key().group_kind() != ("", "Service") {
        return Vec::new();
    }
    let spec = &service.value()["spec"];
    let ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]);
    let all = ports.chain([&spec["healthCheckNodePort"], &spec["clusterIP"]]);
    let is_address = |it: &&Value| !crate::tidy::is_empty(it) && *it != "None";
    all.chain(items(&spec["clusterIPs"])).filter(is_address).cloned().collect()
}

/// The body for a dry-run of `successor`: without the addresses and the default role that
/// `predecessor` still holds.
pub fn beside(successor: &Object, predecessor: &Object) -> Value {
    let (mut body, taken) = (successor.value().clone(), addresses(predecessor));
    let release = |map: &mut Value| {
        let is_taken = |value: &Value| taken.contains(value) || taken.contains(&value[0]);
        let fields = ["nodePort", "healthCheckNodePort", "clusterIP", "clusterIPs"];
        if let Some(map) = map.as_object_mut() {
            map.retain(|field, value| !(fields.contains(&field.as_str()) && is_taken(value)));
        }
    };
    if let Some(spec) = body.get_mut("spec").filter(|_| !taken.is_empty()) {
        release(spec);
        spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten().for_each(release);
    }
    if predecessor.key().group_kind() == ("scheduling.k8s.io", "PriorityClass")
        && predecessor.value()["globalDefault"] == true
    {
        body["globalDefault"] = false.into();
    }
    body
}

/// Whether `refusal` is that of a quota which has room for `successor` once `predecessor` is gone.
/// It reads `… exceeded quota: NAME, requested: R=1,S=1, used: R=2,S=2, limited: R=2,S=2`.
pub fn fits_quota(refusal: &str, successor: &Object, predecessor: &Object) -> bool {
    let amounts = |heading: &str| -> Vec<_> {
        let rest = refusal.split_once("exceeded quota: ").and_then(|it| it.1.split_once(heading));
        let list = rest.and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or_default();
        list.split(',').filter_map(|entry| entry.split_once('=')).collect()
    };
    let (new, old) = (&successor.value()["spec"], &predecessor.value()["spec"]);
    let resources = |spec: &Value| -> Value {
        let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
        containers.chain([spec]).map(|it| it["resources"].clone()).collect()
    };
    let costs_the_same = has_field(("", ""), &resources(new), &resources(old))
        && items(&new["ports"]).len() == items(&old["ports"]).len()
        && ["type", "storageClassName"].iter().all(|it| new[it].is_null() || new[it] == old[it]);
    let (used, limited) = (amounts("used: "), amounts("limited: "));
    let has_room = |((name, used), (_, limit)): (&(&str, &str), &(&str, &str))| {
        is_at_most(used, limit)
            && (costs_the_same || name.starts_with("count/") || COUNTED.contains(name))
    };
    !used.is_empty() && used.len() == limited.len() && used.iter().zip(&limited).all(has_room)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_has_room_only_for_what_the_predecessor_frees() {
        let claim = |size: &str| {
            let spec = json!({"resources": {"requests": {"storage": size}}});
            let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "x"}, "spec": spec});
            Object::new(claim).unwrap()
        };
        for (resource, used, limit, size, expected) in [
            ("persistentvolumeclaims", "1", "1", "9Gi", true),
            ("persistentvolumeclaims", "3", "2", "1Gi", false),
            ("requests.storage", "1Gi", "1536Mi", "1024Mi", true),
            ("requests.storage", "1Gi", "1536Mi", "2Gi", false),
        ] {
            let refusal = format!(
                "x is forbidden: exceeded quota: q, requested: {resource}=1, used: {resource}={used}, limited: {resource}={limit}"
            );
            assert_eq!(fits_quota(&refusal, &claim(size), &claim("1Gi")), expected, "{refusal}");
        }
        assert!(!fits_quota("denied, used: a=1, limited: a=1", &claim("1"), &claim("1")));
    }
}
