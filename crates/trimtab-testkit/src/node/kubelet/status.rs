//! The status of a Pod that runs programs.

use std::net::Ipv4Addr;

use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, ContainerStateWaiting, ContainerStatus, Pod, PodSpec,
    },
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use serde_json::{Value, json};

use super::support::all_containers;

/// What the node knows of a Pod.
#[derive(Clone, PartialEq)]
pub(super) struct State {
    pub(super) ip: Option<Ipv4Addr>,
    /// The init containers, and then the others.
    pub(super) containers: Vec<ContainerStatus>,
    /// No process is left, and none will start.
    pub(super) ended: bool,
    init_containers: usize,
    start_time: Time,
}

pub(super) fn now() -> Time {
    Time(Timestamp::now())
}

pub(super) fn waiting(reason: &str, message: Option<String>) -> Option<ContainerState> {
    let waiting = Some(ContainerStateWaiting { reason: Some(reason.into()), message });
    Some(ContainerState { waiting, ..Default::default() })
}

fn exit_code(state: &Option<ContainerState>) -> Option<i32> {
    Some(state.as_ref()?.terminated.as_ref()?.exit_code)
}

impl State {
    pub(super) fn new(spec: &PodSpec) -> Self {
        let init_containers = spec.init_containers.as_ref().map_or(0, Vec::len);
        let reason = if init_containers > 0 { "PodInitializing" } else { "ContainerCreating" };
        let status = |container: &Container| ContainerStatus {
            name: container.name.clone(),
            image: container.image.clone().unwrap_or_default(),
            started: Some(false),
            state: waiting(reason, None),
            ..Default::default()
        };
        let containers = all_containers(spec).map(status).collect();
        Self { ip: None, containers, ended: false, init_containers, start_time: now() }
    }

    /// A container that waited to run again is left with its last exit.
    pub(super) fn end(&mut self) {
        self.ended = true;
        for container in &mut self.containers {
            if exit_code(&container.state).is_none() && container.last_state.is_some() {
                container.state = container.last_state.take();
            }
        }
    }

    /// A strategic merge patch of the status. `earlier` is the last one that was written.
    pub(super) fn patch(&self, pod: &Pod, earlier: &Value) -> Value {
        let (init, main) = self.containers.split_at(self.init_containers);
        let succeeded = |container: &ContainerStatus| exit_code(&container.state) == Some(0);
        let has_run = |it: &ContainerStatus| {
            it.last_state.is_some() || it.state.as_ref().is_some_and(|it| it.waiting.is_none())
        };
        let phase = match self.ended {
            true if main.iter().all(succeeded) => "Succeeded",
            true => "Failed",
            false if main.iter().all(has_run) => "Running",
            false => "Pending",
        };

        let condition = |name: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            let mut known = earlier["conditions"].as_array().into_iter().flatten();
            let same = known.find(|it| it["type"] == name && it["status"] == status).cloned();
            same.unwrap_or_else(
                || json!({"type": name, "status": status, "lastTransitionTime": now()}),
            )
        };
        let ready = main.iter().all(|container| container.ready);
        json!({
            "phase": phase,
            "startTime": self.start_time,
            "hostIP": Ipv4Addr::LOCALHOST,
            "podIP": self.ip,
            "podIPs": self.ip.map(|ip| [json!({"ip": ip})]),
            "conditions": [
                condition("Initialized", init.iter().all(succeeded)),
                condition("ContainersReady", ready),
                condition("Ready", ready && gates_are_open(pod)),
            ],
            "initContainerStatuses": init,
            "containerStatuses": main,
        })
    }
}

fn gates_are_open(pod: &Pod) -> bool {
    let conditions = || pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    gates.all(|gate| conditions().any(|it| it.type_ == gate.condition_type && it.status == "True"))
}
