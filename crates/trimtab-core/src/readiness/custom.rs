//! The rules for custom resources: a table of the common kinds that have no `Ready` condition, and
//! the conventions that the others follow.

use serde_json::{Map, Value};

use super::{
    Facts,
    Readiness::{self, Failed, Progressing, Ready},
    conditions::Conditions,
};
use crate::{Object, names, object::items};

enum Rule {
    /// It is configuration for something else, and no status is due.
    Exists,
    /// Each of these conditions is true.
    Conditions(&'static [&'static str]),
    /// A field of the status has the value `ready`.
    Field {
        name: &'static str,
        ready: &'static str,
        failed: Option<&'static str>,
    },
    Custom(fn(&Object, Facts) -> Readiness),
}

/// Stands for every kind of a group.
const ALL: &[&str] = &[];

/// Group, kinds and rule. The first match counts.
#[rustfmt::skip]
const RULES: &[(&str, &[&str], Rule)] = &[
    ("apiextensions.crossplane.io", &["CompositeResourceDefinition"], Rule::Conditions(&["Established"])),
    ("argoproj.io", &["Rollout"], Rule::Field { name: "phase", ready: "Healthy", failed: Some("Degraded") }),
    ("bitnami.com", &["SealedSecret"], Rule::Conditions(&["Synced"])),
    ("gateway.networking.k8s.io", &["GatewayClass"], Rule::Conditions(&["Accepted"])),
    ("gateway.networking.k8s.io", &["Gateway"], Rule::Custom(gateway)),
    ("gateway.networking.k8s.io", &["GRPCRoute", "HTTPRoute", "TCPRoute", "TLSRoute", "UDPRoute"], Rule::Custom(route)),
    ("monitoring.coreos.com", &["AlertmanagerConfig", "PodMonitor", "Probe", "PrometheusRule", "ScrapeConfig", "ServiceMonitor"], Rule::Exists),
    ("networking.istio.io", ALL, Rule::Exists),
    ("pkg.crossplane.io", &["Configuration", "Function", "Provider"], Rule::Conditions(&["Installed", "Healthy"])),
    ("projectcontour.io", &["HTTPProxy"], Rule::Conditions(&["Valid"])),
    ("rabbitmq.com", &["RabbitmqCluster"], Rule::Conditions(&["ClusterAvailable", "AllReplicasReady"])),
    ("security.istio.io", ALL, Rule::Exists),
    ("snapshot.storage.k8s.io", &["VolumeSnapshot", "VolumeSnapshotContent"], Rule::Field { name: "readyToUse", ready: "true", failed: None }),
    ("source.toolkit.fluxcd.io", &["HelmRepository"], Rule::Custom(helm_repository)),
    ("telemetry.istio.io", ALL, Rule::Exists),
];

pub(super) fn judge(live: &Object, facts: Facts) -> Readiness {
    let (group, kind) = live.key().group_kind();
    let known = RULES
        .iter()
        .find(|(owner, kinds, _)| *owner == group && (*kinds == ALL || kinds.contains(&kind)));
    match known.map(|(.., rule)| rule) {
        Some(Rule::Exists) => Ready,
        Some(Rule::Conditions(types)) => Conditions::of(live).expect(types),
        Some(Rule::Field { name, ready, failed }) => field(live, name, ready, *failed),
        Some(Rule::Custom(rule)) => rule(live, facts),
        None => by_convention(live, facts),
    }
}

fn by_convention(live: &Object, facts: Facts) -> Readiness {
    let (status, conditions) = (&live.value()["status"], Conditions::of(live));
    let undecided = |missing: &str, rule: &str| {
        let name = names::READY_WHEN;
        Progressing(format!("{missing} yet; if none is due, annotate it with {name}={rule}"))
    };
    if status.as_object().is_none_or(Map::is_empty) {
        if facts.has_status { undecided("no status", "exists") } else { Ready }
    } else if conditions.is_empty() {
        // A Gateway API policy reports for each Gateway that it affects.
        let ancestors =
            items(&status["ancestors"]).iter().filter(|it| it["ancestorRef"].is_object());
        first_unready(ancestors.map(|it| accepted(live, it, "ancestor", &it["ancestorRef"])))
    } else if let Some(type_) = ["Ready", "Available"].into_iter().find(|it| conditions.has(it)) {
        conditions.expect(&[type_])
    } else if conditions.has("Programmed") && conditions.has("Accepted") {
        conditions.expect(&["Accepted", "Programmed"])
    } else if conditions.has("Reconciling") {
        // It follows kstatus, which needs no `Ready`; the caller checks whether `Reconciling` is true.
        Ready
    } else {
        undecided("no Ready condition", "condition=TYPE")
    }
}

fn field(live: &Object, name: &str, ready: &str, failed: Option<&str>) -> Readiness {
    let status = &live.value()["status"];
    let value = match &status[name] {
        Value::Null => return Progressing(format!("no status.{name} yet")),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let message = status["message"].as_str().or(status["error"]["message"].as_str());
    let state =
        format!("{name} is {value}{}", message.map(|it| format!(": {it}")).unwrap_or_default());
    match value.as_str() {
        value if value == ready => Ready,
        value if Some(value) == failed => Failed(state),
        _ => Progressing(state),
    }
}

fn gateway(live: &Object, _: Facts) -> Readiness {
    let listeners = items(&live.value()["status"]["listeners"]).iter();
    let own = Conditions::of(live).expect(&["Accepted", "Programmed"]);
    first_unready([own].into_iter().chain(listeners.map(|it| accepted(live, it, "listener", it))))
}

/// Only the parents in the spec count, as the report of one that was dropped can linger.
fn route(live: &Object, _: Facts) -> Readiness {
    let identity = |parent: &Value| {
        let text = |field: &str| parent[field].as_str().map(str::to_owned);
        let namespace = text("namespace").or_else(|| live.key().namespace.clone());
        let kind = text("kind").unwrap_or_else(|| "Gateway".into());
        (kind, namespace, text("name"), text("sectionName"), parent["port"].as_i64())
    };
    let reports = items(&live.value()["status"]["parents"]);
    first_unready(items(&live.value()["spec"]["parentRefs"]).iter().map(|parent| {
        let report = reports.iter().find(|it| identity(&it["parentRef"]) == identity(parent));
        accepted(live, report.unwrap_or(&Value::Null), "parent", parent)
    }))
}

/// Judges the `report` on one listener, parent or ancestor of the Gateway API. A refusal is no
/// failure, since it ends by itself when the Service or the Secret that it lacks is created.
fn accepted(live: &Object, report: &Value, role: &str, subject: &Value) -> Readiness {
    let conditions = Conditions::within(live, report);
    let optional = ["ResolvedRefs", "Programmed"].into_iter().filter(|it| conditions.has(it));
    match conditions.expect(&Vec::from_iter(["Accepted"].into_iter().chain(optional))) {
        Progressing(missing) => {
            Progressing(format!("{role} {}: {missing}", subject["name"].as_str().unwrap_or("?")))
        }
        other => other,
    }
}

/// Flux does not reconcile a repository of the type `oci`.
fn helm_repository(live: &Object, facts: Facts) -> Readiness {
    if live.value()["spec"]["type"] == "oci" { Ready } else { by_convention(live, facts) }
}

fn first_unready(mut parts: impl Iterator<Item = Readiness>) -> Readiness {
    parts.find(|part| *part != Ready).unwrap_or(Ready)
}
