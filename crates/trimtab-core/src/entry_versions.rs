//! Each entry of `managedFields` is written in one API version. To update an object, the server
//! converts it to all of those versions.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fields::unite;

/// The API versions of the entries, apart from `current`.
pub fn other_versions<'a>(entries: &'a [Value], current: &str) -> BTreeSet<&'a str> {
    let versions = entries.iter().filter_map(|entry| entry["apiVersion"].as_str());
    versions.filter(|version| *version != current).collect()
}

/// Moves to the version `current` each entry for which `fields_now` has the `fieldsV1` in that
/// version. The server keeps one entry for each manager and version, so those that meet are united.
pub fn move_entries(
    entries: &[Value],
    current: &str,
    mut fields_now: impl FnMut(&str, &Value) -> Option<Value>,
) -> Vec<Value> {
    let mut moved = Vec::<Value>::new();
    for mut entry in entries.iter().cloned() {
        let version = entry["apiVersion"].as_str().filter(|version| *version != current);
        if let Some(fields) = version.and_then(|it| fields_now(it, &entry["fieldsV1"])) {
            (entry["apiVersion"], entry["fieldsV1"]) = (current.into(), fields);
        }
        let identity = ["manager", "operation", "subresource", "apiVersion"];
        match moved.iter_mut().find(|it| identity.iter().all(|field| it[field] == entry[field])) {
            Some(same) => unite(&mut same["fieldsV1"], &entry["fieldsV1"]),
            None => moved.push(entry),
        }
    }
    moved
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_managers_updates_in_two_versions_become_one_entry() {
        let entry = |manager: &str, version: &str, fields: Value| json!({"manager": manager, "operation": "Update", "apiVersion": version, "fieldsV1": fields});
        let entries = [
            entry("one", "x/v1", json!({"f:a": {}})),
            entry("one", "x/v3", json!({"f:b": {}})),
            entry("two", "x/v2", json!({"f:c": {}})),
        ];
        assert_eq!(other_versions(&entries, "x/v3"), ["x/v1", "x/v2"].into());
        let moved =
            move_entries(&entries, "x/v3", |version, it| (version == "x/v1").then(|| it.clone()));
        assert_eq!(
            moved,
            [entry("one", "x/v3", json!({"f:a": {}, "f:b": {}})), entries[2].clone()]
        );
    }
}
