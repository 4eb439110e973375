//! What the status of a Pod says about the runtime in it.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, ContainerStatus, Pod};
use trimtab_controller::{Error, Result};
use trimtab_core::{Change, Plan, Readiness, internal::text::printable};
use trimtab_reconciler::StepSpec;

use super::{
    BOSHDeployment,
    context::{Context, PassData},
};

type PodStep = StepSpec<BOSHDeployment, PassData, Pod>;

/// How much of a termination message a status repeats.
const MESSAGE_CHARS: usize = 500;

/// Has a step's Pods count as ready once they have done their work.
pub(super) fn run_once(step: PodStep) -> PodStep {
    step.create_once().ready_when(|pod| match (result(pod), failure(pod)) {
        (Some(_), _) => Readiness::Ready,
        (None, Some(cause)) => Readiness::Failed(cause),
        (None, None) => Readiness::Progressing("it has not ended yet".into()),
    })
}

/// Applies the plan of such a step. A Pod that its node has given up, as in an eviction, never runs
/// again, so it makes way for a new one.
pub(super) async fn apply(cx: &Context, plan: Plan) -> Result<Plan> {
    let desired = plan.entries().iter().filter(|change| change.desired().is_some());
    cx.data(|pass| pass.has_task_pods |= desired.clone().next().is_some());
    for pod in desired.filter_map(Change::live).filter(|pod| !pod.is_terminating()) {
        if pod.value()["status"]["phase"] == "Failed" && result(&pod.parse()?).is_none() {
            cx.delete(pod).await?;
            return Err(Error::retry(format!("{} was stopped by its node", pod.key())));
        }
    }
    cx.apply(plan).await
}

/// The termination message, once the runtime's containers have all succeeded. Others, which a
/// service mesh may add, do not count.
pub(super) fn result(pod: &Pod) -> Option<&str> {
    let mut message = None;
    for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
        if container.env.iter().flatten().any(|it| it.name == "BOSH_IP") {
            let status = statuses(pod).find(|status| status.name == container.name)?;
            let end = terminated(&status.state).filter(|end| end.exit_code == 0)?;
            message = Some(end.message.as_deref().unwrap_or_default());
        }
    }
    message
}

/// Why a container does not run. The answer stays the same while Kubernetes tries it again.
pub(super) fn failure(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    // Without probes, a container is ready during each try.
    let is_task = pod.spec.as_ref()?.restart_policy.as_deref() == Some("OnFailure");
    statuses(pod).filter(|it| is_task || !it.ready).find_map(|container| {
        let ContainerStatus { name, image, state, last_state, .. } = container;
        match state.as_ref().and_then(|it| it.waiting.as_ref()?.reason.as_deref()) {
            Some(
                "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName",
            ) => {
                return Some(format!(
                    "the image {image} cannot be pulled; push it, or correct spec.imageTemplate"
                ));
            }
            Some(reason @ ("CreateContainerError" | "CreateContainerConfigError")) => {
                return Some(format!("container {name} has a {reason}; see the Pod's events"));
            }
            _ => {}
        }
        let end = terminated(state).or(terminated(last_state)).filter(|end| end.exit_code != 0)?;
        Some(describe(container, end))
    })
}

/// What keeps an instance that has not failed from being ready. A script may hang for ever.
pub(super) fn activity(pod: &Pod) -> Option<String> {
    let is_running =
        |it: &&ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
    let running = pod.status.as_ref()?.container_statuses.iter().flatten().filter(is_running);
    let (name, is_stopping) =
        (pod.metadata.name.as_ref()?, pod.metadata.deletion_timestamp.is_some());
    let jobs =
        Vec::from_iter(running.filter(|it| is_stopping || !it.ready).map(|it| it.name.as_str()));
    let doing = if is_stopping { "draining" } else { "starting" };
    (!jobs.is_empty())
        .then(|| format!("Pod {name} is {doing} {}, whose log names the script", jobs.join(", ")))
}

fn describe(container: &ContainerStatus, end: &ContainerStateTerminated) -> String {
    let (name, image) = (&container.name, &container.image);
    let message = end.message.as_deref().unwrap_or_default().trim();
    let message = String::from_iter(printable(message).chars().take(MESSAGE_CHARS));
    match end.reason.as_deref().unwrap_or("Error") {
        "StartError" | "ContainerCannotRun" => {
            format!("the image {image} does not start ({message}); it needs ruby on its PATH")
        }
        reason if message.is_empty() => {
            format!("container {name} exited with code {} ({reason}); see its log", end.exit_code)
        }
        _ => message,
    }
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten()
}

fn terminated(state: &Option<ContainerState>) -> Option<&ContainerStateTerminated> {
    state.as_ref()?.terminated.as_ref()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::failure;

    #[test]
    fn a_failure_is_named_until_the_container_is_ready() {
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let ended = |reason, message| json!({"terminated": {"exitCode": 137, "reason": reason, "message": message}});
        let running = json!({"running": {}});
        #[rustfmt::skip]
        let cases = [
            (waiting("ContainerCreating"), Value::Null, false, None),
            (waiting("ImagePullBackOff"), Value::Null, false, Some("the image r:1 cannot be pulled")),
            (waiting("CrashLoopBackOff"), ended("Error", "job a: no\n"), false, Some("job a: no")),
            (running.clone(), ended("Error", "\u{1b}[2J"), false, Some("\\u{1b}[2J")),
            (running, ended("Error", "job a: no"), true, None),
            (ended("OOMKilled", ""), Value::Null, false, Some("container a exited with code 137 (OOMKilled)")),
            (ended("StartError", "no ruby"), Value::Null, false, Some("the image r:1 does not start (no ruby)")),
        ];
        for (state, last, ready, expected) in cases {
            let status = json!({"name": "a", "image": "r:1", "ready": ready, "state": state, "lastState": last});
            let pod =
                json!({"spec": {"containers": []}, "status": {"containerStatuses": [status]}});
            let found = failure(&serde_json::from_value(pod).unwrap());
            assert_eq!(found.is_some(), expected.is_some(), "{status}");
            assert!(
                found.unwrap_or_default().starts_with(expected.unwrap_or_default()),
                "{status}"
            );
        }
    }
}
