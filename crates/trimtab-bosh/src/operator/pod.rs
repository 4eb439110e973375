//! The Pod of an instance: what a release's image can count on. A change here rolls every group.

use serde_json::{Value, json};

use super::{
    builtin,
    group::{Container, Group, data_mount},
    metadata::DEPLOYMENT_LABEL,
};
use crate::names;

pub(super) const GROUP_LABEL: &str = "bosh.trimtab.dev/instance-group";

/// The volume of the persistent disk, and so the first part of each claim's name.
pub(super) const DISK: &str = "store";

pub(super) fn labels(deployment: &str, group: &Group) -> Value {
    json!({DEPLOYMENT_LABEL: names::label(deployment), GROUP_LABEL: group.name})
}

/// The claim of each instance's disk, if the group has one.
pub(super) fn claim(group: &Group) -> Option<Value> {
    let size = format!("{}Mi", group.spec.disk_mib?);
    Some(json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}))
}

pub(super) fn template(labels: &Value, group: &Group) -> Value {
    let mut volumes = vec![
        group.data_volume(),
        json!({"name": "data", "emptyDir": {}}),
        json!({"name": "sys", "emptyDir": {}}),
    ];
    // A StatefulSet adds the volume of its claim template itself.
    if let Some(claim) = claim(group).filter(|_| group.spec.errand) {
        volumes.push(json!({"name": DISK, "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}));
    }
    let mut spec = json!({
        "automountServiceAccountToken": false,
        "containers": group.containers.iter().map(|it| container(group, it)).collect::<Value>(),
        "volumes": volumes,
    });
    if group.spec.errand {
        spec["restartPolicy"] = "Never".into();
    }
    if group.spec.azs.len() > 1 {
        spec["topologySpreadConstraints"] = json!([{
            "topologyKey": "topology.kubernetes.io/zone",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels},
        }]);
    }
    builtin::run_jobs(group, &mut spec);
    json!({"metadata": {"labels": labels}, "spec": spec})
}

fn container(group: &Group, container: &Container) -> Value {
    let (lifecycle, index) = if group.spec.errand {
        ("errand", "metadata.annotations['batch.kubernetes.io/job-completion-index']")
    } else {
        ("service", "metadata.labels['apps.kubernetes.io/pod-index']")
    };
    let mut mounts = vec![
        data_mount(),
        json!({"name": "data", "mountPath": "/var/vcap/data"}),
        json!({"name": "sys", "mountPath": "/var/vcap/sys"}),
    ];
    mounts
        .extend(group.spec.disk_mib.map(|_| json!({"name": DISK, "mountPath": "/var/vcap/store"})));
    json!({
        "name": container.name,
        "image": container.image,
        "env": [
            {"name": "BOSH_JOB", "value": container.job.name},
            {"name": "BOSH_LIFECYCLE", "value": lifecycle},
            {"name": "BOSH_INDEX", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": index}}},
        ],
        "volumeMounts": mounts,
    })
}
