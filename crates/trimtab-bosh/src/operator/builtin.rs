//! How Pods get and start the built-in runtime.
//!
//! Its files are in a ConfigMap that is updated in place, and no Pod template has a hash of them. An
//! upgrade of the operator so rolls nothing, and a container gets the new files at its next start.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::{Value, json};
use trimtab_controller::Result;
use trimtab_reconciler::Step;

use super::{
    BOSHDeployment,
    context::{Context, PassData},
    group::{Group, data_mount, runtime_files},
    metadata::Metadata,
};
use crate::runtime::{FILES, MAIN};

const FOLDER: &str = "/var/vcap/trimtab";
/// `supervisor.rb` makes it once the job has started.
const STARTED: &str = "/tmp/.trimtab-started";
/// BOSH waits for a drain script for ever. A container that ends sooner does not use this up.
const GRACE_SECONDS: u32 = 3600;

/// The step that stores the runtime's files.
pub(super) struct Files(pub(super) Metadata);

impl Step<BOSHDeployment, PassData> for Files {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context) -> Result<Vec<ConfigMap>> {
        Ok(vec![self.0.config_map(cx.parent(), &runtime_files(cx.parent()), FILES)?])
    }
}

/// If the group has the runtime, has that render the jobs of this Pod spec and then run each.
pub(super) fn run_jobs(group: &Group, spec: &mut Value) {
    let Some(files) = &group.runtime else { return };
    push(&mut spec["volumes"], [files_volume(files), json!({"name": "jobs", "emptyDir": {}})]);
    spec["terminationGracePeriodSeconds"] = GRACE_SECONDS.into();
    for (index, job) in group.containers.iter().enumerate() {
        let container = &mut spec["containers"][index];
        container["command"] = command("run", &[&job.job.name]);
        push(&mut container["env"], [pod_ip()]);
        let jobs = json!({"name": "jobs", "mountPath": "/var/vcap/jobs"});
        push(&mut container["volumeMounts"], [files_mount(), jobs]);
        if !group.spec.errand {
            // It never gives up: a pre-start script may migrate a database for hours.
            container["startupProbe"] = json!({
                "exec": {"command": ["test", "-e", STARTED]},
                "periodSeconds": 2,
                "failureThreshold": 1_000_000,
            });
        }
    }
    let first = &spec["containers"][0];
    let render = |(index, (image, jobs)): (usize, (&str, Vec<&str>))| {
        json!({
            "name": format!("render-templates-{index}"),
            "image": image,
            "command": command("render", &jobs),
            "env": Vec::from_iter(first["env"].as_array().into_iter().flatten().filter(|it| it["name"] != "BOSH_JOB")),
            "volumeMounts": first["volumeMounts"],
        })
    };
    spec["initContainers"] = group.jobs_by_image().into_iter().enumerate().map(render).collect();
}

/// A Pod that runs one command of the runtime in each of some images, until that succeeds.
pub(super) fn task<'a>(
    metadata: &Metadata,
    deployment: &BOSHDeployment,
    name: &str,
    verb: &str,
    arguments_by_image: impl IntoIterator<Item = (&'a str, Vec<&'a str>)>,
    data_of: Option<&Group>,
) -> Result<Pod> {
    let mut volumes = vec![files_volume(&runtime_files(deployment))];
    volumes.extend(data_of.map(Group::data_volume));
    let mounts = Vec::from_iter([files_mount()].into_iter().chain(data_of.map(|_| data_mount())));
    let container = |(index, (image, arguments)): (usize, (&str, Vec<&str>))| {
        json!({
            "name": format!("{verb}-{index}"),
            "image": image,
            "command": command(verb, &arguments),
            "env": [pod_ip()],
            "volumeMounts": mounts,
        })
    };
    let spec = json!({
        "automountServiceAccountToken": false,
        "restartPolicy": "OnFailure",
        "containers": arguments_by_image.into_iter().enumerate().map(container).collect::<Value>(),
        "volumes": volumes,
    });
    let (metadata, spec) = (metadata.of(deployment, name)?, serde_json::from_value(spec)?);
    Ok(Pod { metadata, spec, status: None })
}

fn command(verb: &str, arguments: &[&str]) -> Value {
    ["ruby", &format!("{FOLDER}/{MAIN}"), verb].iter().chain(arguments).copied().collect()
}

fn files_volume(config_map: &str) -> Value {
    json!({"name": "runtime", "configMap": {"name": config_map}})
}

fn files_mount() -> Value {
    json!({"name": "runtime", "mountPath": FOLDER, "readOnly": true})
}

fn pod_ip() -> Value {
    json!({"name": "BOSH_IP", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}})
}

fn push<const N: usize>(list: &mut Value, items: [Value; N]) {
    if let Value::Array(list) = list {
        list.extend(items);
    }
}
