//! The objects that run an instance group.

use k8s_openapi::api::core::v1::{PodTemplateSpec, Secret};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use trimtab_controller::Result;
use trimtab_reconciler::roll_on_secret;

use super::{BOSHDeployment, group::Group, metadata::Metadata, pod, ports::Port, templates};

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
    let object = |api_version: &str,
                  kind: &str,
                  name: &str,
                  spec: Value|
     -> Result<DynamicObject> {
        let mut metadata = json!(metadata.of(deployment, name)?);
        metadata["labels"] = labels.clone();
        if group.runtime.is_some() && kind != "Service" {
            metadata["annotations"] = json!({templates::CHECKED: templates::mark(group, data)});
        }
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        Ok(serde_json::from_value(object)?)
    };
    if group.spec.errand {
        return Ok(vec![object("batch/v1", "CronJob", &group.name, cron_job(&labels, group))?]);
    }
    // Instances that form a cluster must find each other before any is ready.
    let mut headless =
        json!({"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": true});
    let mut objects = Vec::new();
    if !group.ports.is_empty() {
        headless["ports"] = group.ports.iter().map(Port::of_service).collect();
        let for_clients = json!({"selector": labels, "ports": headless["ports"]});
        objects.push(object("v1", "Service", &format!("{}-ready", group.name), for_clients));
    }
    objects.push(object("v1", "Service", &group.name, headless));
    objects.push(object(
        "apps/v1",
        "StatefulSet",
        &group.name,
        stateful_set(&labels, group, data)?,
    ));
    objects.into_iter().collect()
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
