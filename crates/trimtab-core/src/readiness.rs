//! Whether an object has become what its spec asks for. The rules follow kstatus.

use std::fmt;

use serde_json::Value;

use crate::{Object, object::items, printable};

/// How far an object has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is what its spec asks for.
    Ready,
    /// It is on its way, with what is lacking.
    Progressing(String),
    /// It will not get there without a change, with the reason.
    Failed(String),
    /// It is being deleted.
    Terminating,
    /// It does not exist.
    Missing,
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Progressing(reason) => f.write_str(&printable(reason)),
            Self::Failed(reason) => write!(f, "failed: {}", printable(reason)),
            Self::Terminating => f.write_str("terminating"),
            Self::Missing => f.write_str("missing"),
        }
    }
}

/// What [`readiness`] cannot read from the object itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// It is a custom resource with a status subresource, so that no status means no news yet.
    pub has_status: bool,
    /// The object is a claim whose storage class waits for the first consumer.
    pub binds_late: bool,
}

use Readiness::{Failed, Progressing, Ready};

/// Judges a live object.
///
/// ```
/// # use serde_json::json;
/// # use trimtab_core::{Facts, Object, Readiness, readiness};
/// let job = Object::new(json!({
///     "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"},
///     "status": {"conditions": [{"type": "Complete", "status": "True"}]},
/// }))?;
/// assert_eq!(readiness(&job, Facts::default()), Readiness::Ready);
/// # Ok::<(), trimtab_core::Error>(())
/// ```
pub fn readiness(live: &Object, facts: Facts) -> Readiness {
    if live.is_terminating() {
        return Readiness::Terminating;
    }
    let status = &live.value()["status"];
    if is_outdated(live, status) {
        return unobserved();
    }
    if let Some(stalled) = current(live, "Stalled").filter(|it| it["status"] == "True") {
        return Failed(explain(stalled));
    }
    match live.key().group_kind() {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            if status["observedGeneration"].is_null() =>
        {
            unobserved()
        }
        ("apps", "Deployment") => deployment(live),
        ("apps", "StatefulSet") => stateful_set(live),
        ("apps", "DaemonSet") => daemon_set(live),
        ("apps", "ReplicaSet") => {
            reach(status, replicas(live), &[("availableReplicas", "available")])
        }
        ("batch", "Job") => job(live),
        ("", "Pod") => pod(live),
        ("", "PersistentVolumeClaim") => match status["phase"].as_str() {
            Some("Bound") => Ready,
            Some("Lost") => Failed("its volume is lost".into()),
            _ if facts.binds_late => Ready,
            _ => Progressing("not bound".into()),
        },
        ("", "Service") => service(live),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            match live.condition("NamesAccepted") {
                Some(names) if names["status"] == "False" => Failed(explain(names)),
                _ => expect(live, "Established"),
            }
        }
        ("apiregistration.k8s.io", "APIService") => expect(live, "Available"),
        _ if live.key().is_built_in() => Ready,
        _ => custom(live, facts),
    }
}

fn unobserved() -> Readiness {
    Progressing("its controller has not seen this generation".into())
}

/// Whether a status or a condition speaks of an earlier generation.
fn is_outdated(live: &Object, report: &Value) -> bool {
    report["observedGeneration"]
        .as_i64()
        .zip(live.generation())
        .is_some_and(|(seen, now)| seen < now)
}

fn current<'a>(live: &'a Object, type_: &str) -> Option<&'a Value> {
    live.condition(type_).filter(|condition| !is_outdated(live, condition))
}

fn is_true(live: &Object, type_: &str) -> bool {
    current(live, type_).is_some_and(|condition| condition["status"] == "True")
}

fn explain(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    match text("message").or(text("reason")) {
        Some(why) => why.to_owned(),
        None => format!("{} is {}", text("type").unwrap_or("?"), text("status").unwrap_or("?")),
    }
}

fn expect(live: &Object, type_: &str) -> Readiness {
    match (current(live, type_), live.condition(type_)) {
        (Some(condition), _) if condition["status"] == "True" => Ready,
        (Some(condition), _) => Progressing(explain(condition)),
        (None, Some(_)) => unobserved(),
        (None, None) => Progressing(format!("no {type_} condition yet")),
    }
}

fn count(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

fn replicas(live: &Object) -> i64 {
    live.value()["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// Each of the counters has reached `wanted`, and no surplus replica is left.
fn reach(status: &Value, wanted: i64, counters: &[(&str, &str)]) -> Readiness {
    let surplus = count(&status["replicas"]).saturating_sub(wanted);
    match counters.iter().find(|(field, _)| count(&status[field]) < wanted) {
        Some((field, state)) => {
            Progressing(format!("{} of {wanted} {state}", count(&status[field])))
        }
        None if surplus > 0 => Progressing(format!("{surplus} old still running")),
        None => Ready,
    }
}

fn deployment(live: &Object) -> Readiness {
    match live.condition("Progressing") {
        Some(progress) if progress["reason"] == "ProgressDeadlineExceeded" => {
            Failed(explain(progress))
        }
        _ => {
            let counters = [("updatedReplicas", "updated"), ("availableReplicas", "available")];
            reach(&live.value()["status"], replicas(live), &counters)
        }
    }
}

fn stateful_set(live: &Object) -> Readiness {
    let (strategy, status) = (&live.value()["spec"]["updateStrategy"], &live.value()["status"]);
    let partition = count(&strategy["rollingUpdate"]["partition"]);
    let (updated, due) =
        (count(&status["updatedReplicas"]), replicas(live).saturating_sub(partition));
    match reach(status, replicas(live), &[("readyReplicas", "ready")]) {
        Ready if strategy["type"] == "OnDelete" => Ready,
        Ready if updated < due => Progressing(format!("{updated} of {due} updated")),
        Ready if partition == 0 && status["currentRevision"] != status["updateRevision"] => {
            Progressing("its update is finishing".into())
        }
        other => other,
    }
}

fn daemon_set(live: &Object) -> Readiness {
    let status = &live.value()["status"];
    let counters = [("updatedNumberScheduled", "updated"), ("numberAvailable", "available")];
    let on_delete = live.value()["spec"]["updateStrategy"]["type"] == "OnDelete";
    reach(status, count(&status["desiredNumberScheduled"]), &counters[usize::from(on_delete)..])
}

fn job(live: &Object) -> Readiness {
    match live.condition("Failed") {
        Some(failed) if failed["status"] == "True" => Failed(explain(failed)),
        _ if is_true(live, "Complete") => Ready,
        _ => Progressing("not complete".into()),
    }
}

fn pod(live: &Object) -> Readiness {
    let status = &live.value()["status"];
    let mut containers =
        items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let looping = containers.find(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    match (status["phase"].as_str(), looping) {
        (Some("Succeeded"), _) => Ready,
        (Some("Failed"), _) => {
            Failed(status["message"].as_str().unwrap_or("it ended with an error").into())
        }
        (_, Some(container)) => Failed(format!(
            "container {} is in a crash loop",
            container["name"].as_str().unwrap_or("?")
        )),
        _ => expect(live, "Ready"),
    }
}

fn service(live: &Object) -> Readiness {
    let (spec, status) = (&live.value()["spec"], &live.value()["status"]);
    if spec["type"] != "ExternalName" && spec["clusterIP"].as_str().is_none_or(str::is_empty) {
        Progressing("no cluster IP yet".into())
    } else if spec["type"] == "LoadBalancer" && items(&status["loadBalancer"]["ingress"]).is_empty()
    {
        Progressing("no load balancer yet".into())
    } else {
        Ready
    }
}

fn custom(live: &Object, facts: Facts) -> Readiness {
    let status = &live.value()["status"];
    if status.as_object().is_none_or(serde_json::Map::is_empty) {
        return if facts.has_status { Progressing("no status yet".into()) } else { Ready };
    }
    if items(&status["conditions"]).is_empty() {
        return Ready;
    }
    // Many operators, Prometheus's among them, say `Available` where others say `Ready`.
    let only_available = live.condition("Ready").is_none() && live.condition("Available").is_some();
    expect(live, if only_available { "Available" } else { "Ready" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_follows_its_rule() {
        let condition =
            |type_: &str, status: &str| json!({"conditions": [{"type": type_, "status": status}]});
        let two = json!({"replicas": 2});
        let none = json!({});
        let crd = "apiextensions.k8s.io/v1 CustomResourceDefinition";
        #[rustfmt::skip]
        let cases = [
            ("apps/v1 Deployment", &json!({"replicas": 0}), json!({}), "its controller has not"),
            ("apps/v1 Deployment", &two, json!({"observedGeneration": 1, "updatedReplicas": 2, "availableReplicas": 2}), "its controller has not"),
            ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "updatedReplicas": 2, "availableReplicas": 1}), "1 of 2 available"),
            ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 2, "availableReplicas": 2}), "1 old"),
            ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}), "ready"),
            ("apps/v1 Deployment", &two, json!({"observedGeneration": 2, "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}), "failed"),
            ("apps/v1 StatefulSet", &two, json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 1}), "1 of 2 updated"),
            ("apps/v1 StatefulSet", &two, json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 2, "updateRevision": "b"}), "its update is"),
            ("apps/v1 StatefulSet", &json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}), json!({"observedGeneration": 2, "readyReplicas": 2, "updatedReplicas": 1, "updateRevision": "b"}), "ready"),
            ("apps/v1 StatefulSet", &json!({"updateStrategy": {"type": "OnDelete"}}), json!({"observedGeneration": 2, "readyReplicas": 1}), "ready"),
            ("apps/v1 DaemonSet", &none, json!({"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}), "2 of 3 available"),
            ("batch/v1 Job", &none, json!({"active": 1}), "not complete"),
            ("batch/v1 Job", &none, condition("Complete", "True"), "ready"),
            ("batch/v1 Job", &none, condition("Failed", "True"), "failed"),
            ("v1 Pod", &none, json!({"phase": "Succeeded"}), "ready"),
            ("v1 Pod", &none, json!({"containerStatuses": [{"name": "web", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}), "failed: container web"),
            ("v1 PersistentVolumeClaim", &none, json!({"phase": "Pending"}), "not bound"),
            ("v1 PersistentVolumeClaim", &none, json!({"phase": "Lost"}), "failed"),
            ("v1 Service", &json!({"clusterIP": "None"}), json!({}), "ready"),
            ("v1 Service", &json!({"clusterIP": "10.0.0.1", "type": "LoadBalancer"}), json!({}), "no load balancer"),
            (crd, &none, condition("Established", "True"), "ready"),
            (crd, &none, condition("NamesAccepted", "False"), "failed"),
            ("apiregistration.k8s.io/v1 APIService", &none, condition("Available", "False"), "Available is False"),
            ("networking.k8s.io/v1 Ingress", &none, json!({}), "ready"),
            ("example.com/v1 Kiln", &none, Value::Null, "no status yet"),
            ("example.com/v1 Kiln", &none, json!({"heat": 900}), "ready"),
            ("example.com/v1 Kiln", &none, condition("Ready", "True"), "ready"),
            ("example.com/v1 Kiln", &none, condition("Available", "True"), "ready"),
            ("example.com/v1 Kiln", &none, condition("Lit", "True"), "no Ready condition"),
            ("example.com/v1 Kiln", &none, condition("Stalled", "True"), "failed"),
            ("example.com/v1 Kiln", &none, json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), "its controller has not"),
        ];
        for (kind, spec, status, expected) in cases {
            let (api_version, kind) = kind.split_once(' ').unwrap();
            let metadata = json!({"name": "x", "generation": 2});
            let live = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
            let facts = Facts { has_status: true, binds_late: false };
            let judged = readiness(&Object::new(live).unwrap(), facts).to_string();
            assert!(judged.starts_with(expected), "{kind} with {status}: {judged}");
        }
    }
}
