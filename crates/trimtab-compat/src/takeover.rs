//! Today's programs start on what the release stored, and must leave it as it is.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;
use trimtab_testkit::{AuditEntry, Request};

use crate::{
    caddy::Caddy,
    objects::{Objects, is_stamped, text},
    operator::{Operator, Running},
    programs::Programs,
    sets::Sets,
    world::World,
};

/// Starts the operators and applies the sets. Returns the operators, and a summary.
pub(crate) async fn check(
    today: &Programs,
    world: &World,
    operators: &[(&'static Operator, Option<Caddy>)],
) -> Result<(Vec<Running>, String)> {
    let before = world.settled().await;
    let earlier = world.cluster.audit_log()?.len();

    let mut running = Vec::new();
    for (operator, caddy) in operators {
        running.push(operator.start(today, world, caddy.as_ref()).await?);
    }
    let sets = Sets::new(today, world).await?;
    sets.apply_again().await?;
    for operator in &running {
        operator.until_idle().await;
    }

    let mut requests = world.cluster.audit_log()?.split_off(earlier);
    requests.retain(|it| it.user.starts_with("system:serviceaccount:default:"));
    let users: BTreeSet<_> = requests.iter().map(|it| &it.user).collect();
    ensure!(users.len() == operators.len() + 1, "the audit log has requests only of {users:?}");
    let writes = requests.iter().filter(|it| is_forbidden(&it.request));
    let writes: Vec<_> =
        writes.map(|AuditEntry { user, request, .. }| format!("{request}, by {user}")).collect();
    ensure!(writes.is_empty(), "today's programs wrote:\n  {}", writes.join("\n  "));

    let (stored, now) = (identities(&before), identities(&world.settled().await));
    let changed: Vec<_> = stored.symmetric_difference(&now).map(String::as_str).collect();
    ensure!(changed.is_empty(), "these came, went or changed:\n  {}", changed.join("\n  "));
    sets.expect_empty_plan().await?;

    let stamped = before.values().filter(|it| is_stamped(it)).count();
    let pods = before.values().filter(|it| it["kind"] == "Pod").count();
    Ok((running, format!("no write to {stamped} children and members, none of {pods} Pods rolled")))
}

/// A report may be reworded. Any other write is forbidden, also that of a parent's finalizer.
fn is_forbidden(request: &Request) -> bool {
    let is_report = request.resource == "events"
        || (request.subresource.as_deref() == Some("status")
            && request.group.ends_with("trimtab.dev"));
    request.is_write() && !request.dry_run && !is_report
}

/// The uid, the generation and the field managers of each object.
fn identities(objects: &Objects) -> BTreeSet<String> {
    let identity = |(key, object): (_, &Value)| {
        let metadata = &object["metadata"];
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let appliers = entries.filter(|entry| entry["operation"] == "Apply");
        let managers: BTreeSet<_> = appliers.map(|entry| text(&entry["manager"])).collect();
        format!("{key} {} generation {} {managers:?}", metadata["uid"], metadata["generation"])
    };
    objects.iter().map(identity).collect()
}
