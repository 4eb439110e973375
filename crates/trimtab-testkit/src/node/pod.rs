//! Schedules a Pod, and unless it runs programs, reports the states that a kubelet would.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::Patch, runtime::controller::Action};
use serde_json::{Value, json};

use super::{handle::Node, removal, rules::Outcome};

pub(super) const NODE_NAME: &str = "testkit";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Pending,
    Ready,
    Crashing,
    Succeeded,
    Failed,
}

/// Makes one write at most. The watch event of that write triggers the next.
pub(super) async fn reconcile(pod: Arc<Pod>, cx: Arc<(Client, Node)>) -> kube::Result<Action> {
    let (client, node) = &*cx;
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let name = pod.name_any();
    let Some(spec) = &pod.spec else { return Ok(Action::await_change()) };
    if node.kubelet().is_some_and(|kubelet| kubelet.owns(&pod)) {
        return Ok(Action::await_change());
    }
    let terminating = pod.metadata.deletion_timestamp.is_some();
    let current = current(&pod);
    let next = next(&pod, spec, current, node.rules.outcome(&*pod));

    if spec.node_name.is_none() && !terminating {
        if spec.scheduling_gates.as_ref().is_none_or(Vec::is_empty) {
            let binding = json!({
                "apiVersion": "v1",
                "kind": "Binding",
                "metadata": {"name": name, "uid": pod.uid()},
                "target": {"kind": "Node", "name": NODE_NAME},
            });
            let _: Value =
                pods.create_subresource("binding", &name, &Default::default(), &binding).await?;
        }
    } else if next != current {
        let patch = json!({
            "metadata": {"resourceVersion": pod.resource_version()},
            "status": status(&pod, spec, next),
        });
        pods.patch_status(&name, &Default::default(), &Patch::Strategic(patch)).await?;
    } else {
        removal::finish(&pods, &pod).await?;
    }
    Ok(Action::await_change())
}

fn current(pod: &Pod) -> State {
    let Some(status) = &pod.status else { return State::Pending };
    match status.phase.as_deref() {
        Some("Succeeded") => State::Succeeded,
        Some("Failed") => State::Failed,
        Some("Running") if status.container_statuses.iter().flatten().all(|c| c.ready) => {
            State::Ready
        }
        Some("Running") => State::Crashing,
        _ => State::Pending,
    }
}

fn next(pod: &Pod, spec: &PodSpec, current: State, outcome: Outcome) -> State {
    let restarts = spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
    let of_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
    match outcome {
        _ if matches!(current, State::Succeeded | State::Failed) => current,
        // The Job controller keeps its finalizer on a Pod until that has ended.
        _ if pod.metadata.deletion_timestamp.is_some() => State::Failed,
        Outcome::Hold => current,
        Outcome::Fail if restarts => State::Crashing,
        Outcome::Fail => State::Failed,
        Outcome::Run if of_job => State::Succeeded,
        Outcome::Run => State::Ready,
    }
}

fn status(pod: &Pod, spec: &PodSpec, state: State) -> Value {
    let now = Time(Timestamp::now());
    let ended = |code: i32, reason: &str| {
        json!({"terminated": {
            "exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now,
        }})
    };
    let (phase, container_state) = match state {
        State::Pending => ("Pending", json!({"waiting": {"reason": "ContainerCreating"}})),
        State::Ready => ("Running", json!({"running": {"startedAt": now}})),
        State::Crashing => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        State::Succeeded => ("Succeeded", ended(0, "Completed")),
        State::Failed => ("Failed", ended(1, "Error")),
    };
    let ready = state == State::Ready;
    let container = |container: &Container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": ready,
            "started": ready,
            "restartCount": i32::from(state == State::Crashing),
            "state": container_state,
        })
    };
    let condition = |name: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        json!({"type": name, "status": status, "lastTransitionTime": now})
    };
    json!({
        "phase": phase,
        "startTime": pod.status.as_ref().and_then(|status| status.start_time.as_ref()).unwrap_or(&now),
        "conditions": [
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "containerStatuses": spec.containers.iter().map(container).collect::<Vec<_>>(),
    })
}
