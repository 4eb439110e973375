//! Why a Pod is not ready.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::Value;
use trimtab_core::{Object, ObjectKey, Readiness, internal::workloads::items};
use trimtab_runtime::{Kind, Result, Runtime};

use super::{
    Inquiry,
    explanation::Cause,
    objects::{kubectl, missing},
    text_of,
};

/// The scheduler sets it on a claim that waits for its first consumer, once that has a node.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

impl Inquiry<'_> {
    pub(super) async fn pod(&self, pod: &Object) -> Result<Vec<Cause>> {
        let mut causes = own_causes(pod);
        if pod.value()["status"]["phase"] != "Pending" {
            return Ok(causes);
        }
        let (kind, namespace) =
            (Kind::of::<PersistentVolumeClaim>(), pod.key().namespace.as_deref());
        for name in claims(pod) {
            let Some(claim) = self.cluster.read(&kind, namespace, &name).await? else {
                causes.push(missing(&kind.key(namespace, &name)));
                continue;
            };
            let is_unbound = claim.value()["status"]["phase"] == "Pending";
            if is_unbound && claim.annotation(SELECTED_NODE).is_some() {
                let readiness = Readiness::Progressing("not bound".into());
                causes.push(Box::pin(self.object(&claim, &readiness)).await);
            } else {
                causes.extend(self.unready([&claim]).await);
            }
        }
        Ok(causes)
    }
}

/// The names of the claims that the Pod mounts.
pub(super) fn claims(pod: &Object) -> Vec<String> {
    let name = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(name) => Some(name.to_owned()),
        None => volume
            .get("ephemeral")
            .map(|_| format!("{}-{}", pod.key().name, text_of(&volume["name"]))),
    };
    items(&pod.value()["spec"]["volumes"]).iter().filter_map(name).collect()
}

/// What the Pod's status says.
fn own_causes(pod: &Object) -> Vec<Cause> {
    let status = &pod.value()["status"];
    let unscheduled = pod.condition("PodScheduled").filter(|it| it["status"] == "False");
    // Such as an eviction.
    let ended = Some(status).filter(|it| it["reason"].is_string());
    let reported = unscheduled.into_iter().chain(ended).map(|it| {
        let reason = text_of(&it["reason"]);
        Cause::new(reason, format!("{reason}: {}", text_of(&it["message"])))
    });
    let all =
        items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    reported.chain(all.filter_map(|status| container(pod.key(), status))).collect()
}

/// A termination message is left out, since it can be the end of the program's log.
fn container(pod: &ObjectKey, status: &Value) -> Option<Cause> {
    let (name, state) = (text_of(&status["name"]), &status["state"]);
    let exit = |ended: &Value| {
        let code = ended["exitCode"].as_i64()?;
        Some(format!("exited with code {code} ({})", text_of(&ended["reason"])))
    };
    let logs = format!("its log: {} -c {name}", kubectl("logs", pod));
    match state["waiting"]["reason"].as_str() {
        Some("ContainerCreating" | "PodInitializing") => None,
        Some(reason @ "CrashLoopBackOff") => {
            let last = exit(&status["lastState"]["terminated"]).map(|it| format!("; it last {it}"));
            let (restarts, last) = (&status["restartCount"], last.unwrap_or_default());
            let message = format!("container {name} is in {reason} (restarts: {restarts}){last}");
            Some(Cause::new(reason, message).remedy(logs + " --previous"))
        }
        Some(reason) => {
            let message = text_of(&state["waiting"]["message"]);
            Some(Cause::new(reason, format!("container {name} is in {reason}: {message}")))
        }
        None if state["terminated"]["exitCode"] == 0 => None,
        None => {
            let message = format!("container {name} {}", exit(&state["terminated"])?);
            Some(Cause::new(text_of(&state["terminated"]["reason"]), message).remedy(logs))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_containers_state_is_named_without_its_termination_message() {
        let killed =
            json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "plum"}});
        for (state, expected) in [
            (json!({"running": {}}), ""),
            (json!({"waiting": {"reason": "ContainerCreating"}}), ""),
            (json!({"terminated": {"exitCode": 0, "reason": "Completed"}}), ""),
            (killed.clone(), "container a exited with code 137 (OOMKilled)"),
            (
                json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                "container a is in CrashLoopBackOff (restarts: 4); it last exited with code 137 (OOMKilled)",
            ),
        ] {
            let status =
                json!({"name": "a", "restartCount": 4, "state": state, "lastState": killed});
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "status": {"containerStatuses": [status]}});
            let causes = own_causes(&Object::new(pod).unwrap());
            assert_eq!(String::from_iter(causes.into_iter().map(|it| it.message)), expected);
        }
    }
}
