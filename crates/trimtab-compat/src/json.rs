//! Every field of the released JSON output is still there with its type, and so is each exit code.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use trimtab_testkit::Cluster;

use crate::{
    compare::still_there,
    operator::OPERATORS,
    programs::{Programs, run},
};

const FIRST: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: edited}, data: {a: '1'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: replaced}, data: {a: '1'}, immutable: true}
---
{apiVersion: v1, kind: Secret, metadata: {name: pruned}, stringData: {a: '1'}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: unchanged}}";

const SECOND: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: edited}, data: {a: '2'}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: replaced}, data: {a: '2'}, immutable: true}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: unchanged}}";

const INVALID: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_Valid}}";

const UNSCHEDULED: &str = "
{apiVersion: v1, kind: Pod, metadata: {name: waits}, spec: {containers: [{name: a, image: a}]}}";

/// The arguments of `trimtab`, its input and its exit code. They leave the cluster as it was.
const RUNS: [(&str, &str, i32); 14] = [
    ("render -f -", FIRST, 0),
    ("plan --set json -f -", FIRST, 1),
    ("apply --set json -f - --wait", FIRST, 0),
    ("plan --set json -f -", FIRST, 0),
    ("watch --set json", "", 0),
    ("get configmap/edited --show-managed-fields", "", 0),
    ("import secret/pruned", "", 0),
    ("plan --set json -f - --replace", SECOND, 1),
    ("plan --set json -f - --replace --prune", SECOND, 1),
    ("apply --set json -f - --replace --prune", SECOND, 0),
    ("apply --set json -f -", INVALID, 2),
    ("apply --set json -f -", UNSCHEDULED, 0),
    ("watch pod/waits --timeout 2s", "", 2),
    ("delete --set json", "", 0),
];

/// Fields whose values programs branch on.
const ENUMERATED: [&str; 2] = ["action", "state"];

pub(crate) async fn check(released: &Programs, today: &Programs) -> Result<String> {
    let cluster = Cluster::builder().without_node().start().await?;
    still_there(&collect(released, &cluster).await?, &collect(today, &cluster).await?)
}

async fn collect(programs: &Programs, cluster: &Cluster) -> Result<BTreeSet<String>> {
    let mut fields = BTreeSet::new();
    for (args, input, code) in RUNS {
        let line = format!("trimtab {args} -o json");
        let command = programs.command(&line, Some(cluster.kubeconfig()))?;
        let output = run(command, input, &[code]).await?;
        ensure!(!output.is_empty(), "`{line}` printed nothing");
        for value in serde_json::Deserializer::from_str(&output).into_iter() {
            let value = value.with_context(|| format!("`{line}` printed no JSON"))?;
            add_fields(&value, &format!("{line}: "), &mut fields);
        }
    }
    // The schemas name the fields of each custom resource, and of its status.
    for operator in &OPERATORS {
        for definition in operator.manifests(programs).await?.definitions {
            let place = format!("{}: ", definition["metadata"]["name"]);
            add_fields(&definition, &place, &mut fields);
        }
    }
    Ok(fields)
}

/// Adds the path and the type of each value within `value`.
fn add_fields(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    fields.insert(path.to_owned());
    let kind = match value {
        Value::Object(map) => {
            for (name, below) in map.iter().filter(|(name, _)| *name != "description") {
                add_fields(below, &format!("{path}.{name}"), fields);
            }
            "an object"
        }
        Value::Array(list) => {
            list.iter().for_each(|item| add_fields(item, &format!("{path}[]"), fields));
            "a list"
        }
        Value::String(text) if ENUMERATED.iter().any(|it| path.ends_with(&format!(".{it}"))) => {
            text
        }
        Value::String(_) => "a string",
        Value::Number(_) => "a number",
        Value::Bool(_) => "a boolean",
        // A field that was null may gain a value.
        Value::Null => return,
    };
    fields.insert(format!("{path} is {kind}"));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_may_be_added_or_filled_but_not_renamed_or_retyped() {
        let fields = |change: Value| {
            let mut fields = BTreeSet::new();
            add_fields(&json!({"changes": [change]}), "", &mut fields);
            fields
        };
        let released = fields(json!({"action": "create", "desired": true, "note": null}));
        for (today, is_kept) in [
            (json!({"action": "create", "desired": false, "note": "new", "more": 1}), true),
            (json!({"action": "create", "desired": true}), false),
            (json!({"action": "create", "desired": "yes", "note": null}), false),
            (json!({"action": "add", "desired": true, "note": null}), false),
        ] {
            assert_eq!(still_there(&released, &fields(today.clone())).is_ok(), is_kept, "{today}");
        }
    }
}
