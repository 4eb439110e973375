//! What `plan -o json` prints.

use serde_json::{Value, json};
use trimtab_core::{Impact, ObjectKey, internal::changes::to_json};

use super::{Finding, Report};
use crate::Preview;

pub(super) fn render(report: &Report) -> Value {
    json!({
        "steps": report.previews.iter().filter(|it| !is_blank(it)).map(step).collect::<Value>(),
        "installation": report.findings.iter().map(finding).collect::<Value>(),
        "errors": report.error.iter().map(ToString::to_string).collect::<Value>(),
    })
}

fn is_blank(preview: &Preview) -> bool {
    preview.plan.entries().is_empty() && preview.operations.is_empty() && preview.stop.is_none()
}

fn step(preview: &Preview) -> Value {
    let stop = |is_wait| preview.stop.as_ref().filter(|it| it.is_wait() == is_wait);
    json!({
        "parent": identity(&preview.parent),
        "step": preview.step,
        "impact": preview.impact().as_str(),
        "provisional": preview.provisional,
        "local": preview.local,
        "changes": preview.plan.entries().iter().map(to_json).collect::<Value>(),
        "operations": preview.operations,
        "waits": stop(true).map(ToString::to_string),
        "fails": stop(false).map(ToString::to_string),
    })
}

fn finding(Finding { object, message, impact }: &Finding) -> Value {
    json!({"object": identity(object), "message": message, "impact": impact.map(Impact::as_str)})
}

fn identity(key: &ObjectKey) -> Value {
    json!({"group": key.group, "kind": key.kind, "namespace": key.namespace, "name": key.name})
}
