//! The rules for the kinds that Kubernetes itself serves.

use serde_json::Value;

use super::{
    Facts,
    Readiness::{self, Failed, Progressing, Ready},
    conditions::{Conditions, explain, unobserved},
};
use crate::{
    Object,
    object::{items, replicas},
};

pub(super) fn judge(live: &Object, facts: Facts) -> Readiness {
    let status = &live.value()["status"];
    match live.key().group_kind() {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("", "ReplicationController")
            if status["observedGeneration"].is_null() =>
        {
            unobserved()
        }
        ("apps", "Deployment") => deployment(live),
        ("apps", "StatefulSet") => stateful_set(live),
        ("apps", "DaemonSet") => daemon_set(live),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            counters_reach(status, replicas(live), &[("availableReplicas", "available")])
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
                _ => Conditions::of(live).expect(&["Established"]),
            }
        }
        ("apiregistration.k8s.io", "APIService") => Conditions::of(live).expect(&["Available"]),
        _ => Ready,
    }
}

/// Whether this is a finished Job with a TTL. Its deletion does not change how it ended.
pub(super) fn is_expiring_job(live: &Object) -> bool {
    live.key().group_kind() == ("batch", "Job")
        && !live.value()["spec"]["ttlSecondsAfterFinished"].is_null()
        && matches!(job(live), Ready | Failed(_))
}

fn count(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

/// Each of the counters has reached `wanted`, and no surplus replica is left.
fn counters_reach(status: &Value, wanted: i64, counters: &[(&str, &str)]) -> Readiness {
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
            counters_reach(&live.value()["status"], replicas(live), &counters)
        }
    }
}

fn stateful_set(live: &Object) -> Readiness {
    let (strategy, status) = (&live.value()["spec"]["updateStrategy"], &live.value()["status"]);
    let partition = count(&strategy["rollingUpdate"]["partition"]);
    let (updated, due) =
        (count(&status["updatedReplicas"]), replicas(live).saturating_sub(partition));
    match counters_reach(status, replicas(live), &[("readyReplicas", "ready")]) {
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
    counters_reach(
        status,
        count(&status["desiredNumberScheduled"]),
        &counters[usize::from(on_delete)..],
    )
}

fn job(live: &Object) -> Readiness {
    match live.condition("Failed") {
        Some(failed) if failed["status"] == "True" => Failed(explain(failed)),
        _ if Conditions::of(live).find_true("Complete").is_some() => Ready,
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
        _ => Conditions::of(live).expect(&["Ready"]),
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
