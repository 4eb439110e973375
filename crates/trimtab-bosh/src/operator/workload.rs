//! The objects that run an instance group.

use k8s_openapi::api::core::v1::{PodTemplateSpec, Secret};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use trimtab_controller::Result;
use trimtab_reconciler::roll_on_secret;

use super::{BOSHDeployment, group::Group, metadata::Metadata, pod};

/// The 31st of February, so that an errand does not run even if someone resumes it.
const NEVER: &str = "0 0 31 2 *";

/// `data` is the group's stored Secret.
pub(super) fn objects(
    metadata: &Metadata,
    deployment: &BOSHDeployment,
    group: &Group,
    data: &Secret,
) -> Result<Vec<DynamicObject>> {
    let labels = pod::labels(&deployment.name_any(), group);
    let mut metadata = json!(metadata.of(deployment, &group.name)?);
    metadata["labels"] = labels.clone();
    let object = |api_version: &str, kind: &str, spec: Value| {
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        serde_json::from_value(object)
    };
    if group.spec.errand {
        return Ok(vec![object("batch/v1", "CronJob", cron_job(&labels, group))?]);
    }
    // Instances that form a cluster must find each other before any is ready.
    let service =
        json!({"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": true});
    Ok(vec![
        object("v1", "Service", service)?,
        object("apps/v1", "StatefulSet", stateful_set(&labels, group, data)?)?,
    ])
}

fn stateful_set(labels: &Value, group: &Group, data: &Secret) -> Result<Value> {
    let mut template: PodTemplateSpec = serde_json::from_value(pod::template(labels, group))?;
    roll_on_secret(&mut template, data)?;
    let mut spec = json!({
        "replicas": group.spec.instances,
        "serviceName": group.name,
        "selector": {"matchLabels": labels},
        // Updates still go one Pod at a time, but a broken Pod does not block its own repair.
        "podManagementPolicy": "Parallel",
        "template": template,
    });
    if let Some(claim) = pod::claim(group) {
        spec["volumeClaimTemplates"] = json!([{"metadata": {"name": pod::DISK}, "spec": claim}]);
    }
    Ok(spec)
}

fn cron_job(labels: &Value, group: &Group) -> Value {
    let job = json!({
        "completionMode": "Indexed",
        "completions": group.spec.instances,
        "parallelism": group.spec.instances,
        "backoffLimit": 0,
        "template": pod::template(labels, group),
    });
    json!({"schedule": NEVER, "suspend": true, "jobTemplate": {"spec": job}})
}
