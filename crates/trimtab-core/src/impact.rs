//! What a change does to running Pods and to data.

use std::{fmt, ops::Range};

use serde_json::Value;

use crate::{
    Action, Change, Loss, Object, change::deletion_of, loss::Deletion, merge::merged,
    object::items, text::counted,
};

/// How much a change disturbs. The order is from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Impact {
    /// Whatever runs goes on. Creating and scaling count as this.
    #[default]
    InPlace,
    /// Running Pods are replaced, or stopped with their workload.
    Restart,
    /// Data is lost, or may be.
    Destroy,
}

impl Impact {
    /// `in-place`, `restart` or `destroy`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InPlace => "in-place",
            Self::Restart => "restart",
            Self::Destroy => "destroy",
        }
    }
}

impl fmt::Display for Impact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads one value of `--fail-on`.
pub fn parse_impact(text: &str) -> Result<Impact, &'static str> {
    let mut all = [Impact::Restart, Impact::Destroy].into_iter();
    all.find(|it| it.as_str() == text.trim()).ok_or("write restart, destroy or restart,destroy")
}

/// What the objects themselves do not show.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Declared {
    pub(crate) restarts: bool,
    pub(crate) destroys: bool,
    /// The outdated Pods of an `OnDelete` StatefulSet will be evicted.
    pub(crate) evicts: bool,
}

/// Gives `change` this impact too, unless it is a create.
pub fn declare_impact(change: &mut Change, impact: Impact) {
    change.declared.restarts |= impact == Impact::Restart;
    change.declared.destroys |= impact == Impact::Destroy;
}

/// Says that the outdated Pods of the change's `OnDelete` StatefulSet will be evicted.
pub fn declare_evictions(change: &mut Change) {
    change.declared.evicts = true;
}

pub(crate) fn restarts(change: &Change) -> bool {
    is_to_existing(change) && (change.declared.restarts || restarted_pods(change) > 0)
}

pub(crate) fn destroys(change: &Change) -> bool {
    is_to_existing(change)
        && (change.declared.destroys || change.destroys().iter().any(|loss| *loss != Loss::Pods))
}

fn is_to_existing(change: &Change) -> bool {
    !matches!(change.action(), Action::Create | Action::Unchanged)
}

/// Words for the impact, where those for the change's losses do not give it.
pub(crate) fn notes(change: &Change) -> Vec<String> {
    let is_deleted = change.action() != Action::Update && deletion_of(change) != Deletion::Orphan;
    let restart = match restarted_pods(change) {
        0 => restarts(change).then(|| "restarts Pods".to_owned()),
        _ if is_deleted => None,
        pods => Some(format!("restarts {}", counted(pods, "Pod"))),
    };
    let is_unsaid = destroys(change) && change.destroys().iter().all(|loss| *loss == Loss::Pods);
    restart.into_iter().chain(is_unsaid.then(|| "may destroy data".to_owned())).collect()
}

pub(crate) fn restarted_pods(change: &Change) -> usize {
    let Some(live) = change.live().filter(|_| is_to_existing(change)) else { return 0 };
    let keeps_pods = change.action() == Action::Update || deletion_of(change) == Deletion::Orphan;
    let count = match live.key().group_kind() {
        _ if !keeps_pods => running(live),
        _ if change.action() == Action::Delete => 0,
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => rolled(change, live),
        // The kubelet restarts a container whose image has changed.
        ("", "Pod") if images(live.value()) != images(&after(change, live)) => running(live),
        _ => 0,
    };
    usize::try_from(count).unwrap_or_default()
}

/// How many Pods stop when `live` is deleted.
fn running(live: &Object) -> i64 {
    let (spec, status) = (&live.value()["spec"], &live.value()["status"]);
    match live.key().group_kind() {
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => {
            spec["replicas"].as_i64().unwrap_or(1)
        }
        ("apps", "DaemonSet") if is_observed(live) => number(&status["currentNumberScheduled"]),
        ("apps", "DaemonSet") => number(&status["currentNumberScheduled"]).max(1),
        ("batch", "Job") => number(&status["active"]),
        ("batch", "CronJob") => items(&status["active"]).len().try_into().unwrap_or(i64::MAX),
        ("", "Pod") => i64::from(status["phase"] != "Succeeded" && status["phase"] != "Failed"),
        _ => 0,
    }
}

/// The object after the change. Without the server's answer it lacks the new defaults, so that a
/// template can seem to change and does not, but not the reverse.
fn after(change: &Change, live: &Object) -> Value {
    match (change.outcome().or(change.successor.as_ref()), change.desired()) {
        (Some(known), _) => known.value().clone(),
        (None, Some(desired)) => merged(live, desired),
        (None, None) => live.value().clone(),
    }
}

/// How many of a workload's Pods its controller replaces.
fn rolled(change: &Change, live: &Object) -> i64 {
    let after = after(change, live);
    let (old, new) = (&live.value()["spec"], &after["spec"]);
    let has_new_template = match change.action() {
        Action::Replace => change.touches("/spec/template"),
        _ => old["template"] != new["template"],
    };
    let is_daemon_set = live.key().kind == "DaemonSet";
    // Whatever its strategy, a DaemonSet removes its Pods from the nodes that no longer fit.
    let moves = |field| old["template"]["spec"][field] != new["template"]["spec"][field];
    if is_daemon_set && ["nodeName", "nodeSelector", "affinity", "tolerations"].iter().any(moves) {
        return running(live);
    }

    let pods = |spec: &Value| {
        let start = number(&spec["ordinals"]["start"]);
        let count = if is_daemon_set { None } else { Some(spec["replicas"].as_i64().unwrap_or(1)) };
        start..start.saturating_add(count.unwrap_or_else(|| running(live)))
    };
    // The Pods that are kept at the latest template. A partition counts from the first ordinal.
    let updated = |spec: &Value| {
        let (all, strategy) = (pods(spec), &spec["updateStrategy"]);
        let is_manual = strategy["type"] == "OnDelete" && !change.declared.evicts;
        let spared = number(&strategy["rollingUpdate"]["partition"]);
        let is_off = is_manual || spec["paused"] == true;
        if is_off { 0..0 } else { all.start.saturating_add(spared)..all.end }
    };
    let due = common(&pods(old), &updated(new));
    let replaced = match has_new_template {
        true => length(&due),
        false => (length(&due) - length(&common(&due, &updated(old)))).min(outdated(live)),
    };
    let renumbered =
        length(&pods(old)).min(length(&pods(new))) - length(&common(&pods(old), &pods(new)));
    replaced + renumbered
}

/// How many Pods have an earlier template. In doubt, all do.
fn outdated(live: &Object) -> i64 {
    let status = &live.value()["status"];
    let (all, updated) = match live.key().kind.as_str() {
        _ if !is_observed(live) => return i64::MAX,
        "DaemonSet" => ("currentNumberScheduled", "updatedNumberScheduled"),
        _ => ("replicas", "updatedReplicas"),
    };
    number(&status[all]).saturating_sub(number(&status[updated])).max(0)
}

fn is_observed(live: &Object) -> bool {
    live.value()["status"]["observedGeneration"].as_i64() == live.generation()
}

fn images(pod: &Value) -> Vec<&Value> {
    let lists = ["initContainers", "containers"].map(|list| items(&pod["spec"][list]));
    lists.into_iter().flatten().map(|container| &container["image"]).collect()
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

fn common(one: &Range<i64>, other: &Range<i64>) -> Range<i64> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn length(range: &Range<i64>) -> i64 {
    range.end.saturating_sub(range.start).max(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Preparation, change::record_stored};

    fn object(kind: &str, spec: &Value, status: Value) -> Object {
        let version = match kind {
            "Pod" | "PersistentVolumeClaim" => "v1",
            "Job" => "batch/v1",
            _ => "apps/v1",
        };
        let metadata = json!({"name": "web"});
        let value = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        Object::new(value).unwrap()
    }

    fn update(kind: &str, old: &Value, new: &Value) -> Change {
        let status = json!({"replicas": 3, "updatedReplicas": 3, "currentNumberScheduled": 4});
        let (live, stored) = (object(kind, old, status), object(kind, new, json!({})));
        let desired = Preparation::new("us").prepare(stored.clone(), Some(&live)).unwrap();
        let mut change = Change::apply(desired, Some(live));
        record_stored(&mut change, stored);
        change
    }

    #[test]
    fn an_update_restarts_the_pods_that_a_controller_or_the_kubelet_replaces() {
        let placed = |disk| json!({"updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"nodeSelector": {"disk": disk}}}});
        let pod = |image| json!({"containers": [{"image": image}]});
        let from = |start| json!({"replicas": 3, "ordinals": {"start": start}});
        for (kind, old, new, expected) in [
            ("Deployment", json!({"template": 1}), json!({"template": 2}), "restarts 1 Pod"),
            ("Deployment", json!({"template": 1}), json!({"template": 2, "replicas": 0}), ""),
            ("ReplicaSet", json!({"template": 1}), json!({"template": 2}), ""),
            ("DaemonSet", placed("ssd"), placed("nvme"), "restarts 4 Pods"),
            ("StatefulSet", from(0), from(2), "restarts 2 Pods"),
            ("Pod", pod("web:1"), pod("web:2"), "restarts 1 Pod"),
        ] {
            let note = update(kind, &old, &new).note().unwrap_or_default();
            assert_eq!(note, expected, "{kind} {new}");
        }
    }

    #[test]
    fn a_delete_stops_what_runs_and_destroys_what_holds_data() {
        let claims = json!({"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        for (kind, spec, status, expected) in [
            ("Deployment", json!({"replicas": 2}), json!({}), [true, false]),
            ("Deployment", json!({"replicas": 0}), json!({}), [false, false]),
            ("Job", json!({}), json!({"active": 1}), [true, false]),
            ("Job", json!({}), json!({"succeeded": 1}), [false, false]),
            ("StatefulSet", claims, json!({}), [true, true]),
            ("PersistentVolumeClaim", json!({}), json!({}), [false, true]),
        ] {
            let change = Change::delete(object(kind, &spec, status));
            let found = [Impact::Restart, Impact::Destroy].map(|it| change.has_impact(it));
            assert_eq!(found, expected, "{kind} {spec}");
        }
    }

    #[test]
    fn a_declaration_only_adds_and_ends_with_the_change() {
        let manual =
            |it| json!({"replicas": 3, "updateStrategy": {"type": "OnDelete"}, "template": it});
        let mut change = update("StatefulSet", &manual(1), &manual(2));
        assert_eq!(change.impact(), Impact::InPlace);
        declare_evictions(&mut change);
        declare_impact(&mut change, Impact::InPlace);
        assert_eq!((change.impact(), change.restarted_pods()), (Impact::Restart, 3));
        declare_impact(&mut change, Impact::Destroy);
        assert_eq!(change.note().unwrap(), "restarts 3 Pods; may destroy data");
        change.skip();
        assert_eq!((change.impact(), change.note()), (Impact::InPlace, None));
    }
}
