//! The custom resource, and the objects that make up one group of servers.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ConfigMap, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    CustomResource, ResourceExt,
    core::{DynamicObject, Selector},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use trimtab::{Context, Error, Result, roll_on_config};

pub const PORT: u16 = 6379;
const GROUP: &str = "example.trimtab.dev/valkey";
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";

/// A Valkey primary and its replicas.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "Valkey",
    namespaced,
    status = "ValkeyStatus",
    printcolumn = r#"{"name": "Primary", "type": "string", "jsonPath": ".status.primary"}"#,
    printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ValkeySpec {
    /// An image with `valkey-server`, such as `valkey/valkey:9.1`. It cannot go back to an earlier
    /// minor version. If it is left out, the operator fills in the one that it was built for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// How many servers there are, the primary included.
    #[schemars(range(min = 1, max = 64))]
    pub replicas: i32,
    /// The size of each server's volume, such as `1Gi`. It can only grow.
    pub storage: String,
    /// The class of those volumes, if it is not the default one.
    pub storage_class: Option<String>,
    /// Directives of `valkey.conf`. Those for replication, persistence and the password are ignored.
    #[serde(default)]
    pub config: BTreeMap<String, String>,
    /// An image of redis_exporter. Where Prometheus' operator is installed, it gets a ServiceMonitor.
    pub exporter: Option<String>,
}

/// Which server takes writes, and what runs.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValkeyStatus {
    #[serde(flatten)]
    pub common: trimtab::Status,
    /// The Pod that the Service selects.
    pub primary: Option<String>,
    /// How many Pods are ready.
    pub ready_replicas: Option<i32>,
    /// The size that the volumes have been given.
    pub storage: Option<String>,
    /// The newest minor version that a server has run.
    pub version: Option<String>,
}

pub(super) fn report(status: &mut ValkeyStatus, sets: &[StatefulSet]) {
    status.ready_replicas =
        Some(sets.iter().filter_map(|it| it.status.as_ref()?.ready_replicas).sum());
    let size = |set: &StatefulSet| {
        let claim = set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?.spec.as_ref()?;
        Some(claim.resources.as_ref()?.requests.as_ref()?.get("storage")?.0.clone())
    };
    status.storage = sets.iter().find_map(size).or(status.storage.take());
}

pub(super) fn secret(kv: &Valkey) -> Result<Secret> {
    Ok(from_value(json!({"metadata": {"name": kv.name_any()}}))?)
}

pub(super) async fn password<D>(_: Context<Valkey, D>, secret: Secret) -> Result<Secret> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    let password = format!("{:032x}", u128::from_le_bytes(bytes));
    Ok(Secret { string_data: Some([("password".into(), password)].into()), ..secret })
}

pub(super) fn config(kv: &Valkey) -> Result<ConfigMap> {
    let mut text = String::new();
    for (name, value) in &kv.spec.config {
        let is_word =
            name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        // These would add to the operator's own directives, where all others are overridden.
        if !is_word || ["", "include", "loadmodule", "rename-command", "user"].contains(&&**name) {
            return Err(Error::permanent(format!("spec.config cannot set {name:?}; remove it")));
        }
        let escape = |byte: u8| match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        };
        text += &format!("{name} \"{}\"\n", value.bytes().map(escape).collect::<String>());
    }
    Ok(from_value(json!({"metadata": {"name": kv.name_any()}, "data": {"valkey.conf": text}}))?)
}

/// The Service for clients.
pub(super) fn service(kv: &Valkey, primary: &str) -> Result<Service> {
    Ok(from_value(json!({
        "metadata": {"name": kv.name_any()},
        "spec": {"selector": {POD_NAME: primary}, "ports": [{"name": "valkey", "port": PORT}]},
    }))?)
}

/// The Pod that the live Service selects. If someone has deleted that, the status remembers it.
pub(super) fn selected_pod(kv: &Valkey, services: &[Service]) -> String {
    let selected =
        |service: &Service| service.spec.as_ref()?.selector.as_ref()?.get(POD_NAME).cloned();
    let reported = kv.status.as_ref().and_then(|status| status.primary.clone());
    services.iter().find_map(selected).or(reported).unwrap_or_else(|| pod_name(kv, 0))
}

pub(super) fn pod_name(kv: &Valkey, ordinal: i32) -> String {
    format!("{}-{ordinal}", kv.name_any())
}

/// The name by which the servers reach each other. Unlike an address, it outlasts the Pod.
pub(super) fn host(kv: &Valkey, pod: &str) -> String {
    format!("{pod}.{}-peers", kv.name_any())
}

pub(super) fn peers(kv: &Valkey) -> Result<Service> {
    Ok(from_value(json!({
        "metadata": {"name": format!("{}-peers", kv.name_any()), "labels": labels(kv)},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": labels(kv),
            "ports": [{"name": "valkey", "port": PORT}, {"name": "metrics", "port": 9121}],
        },
    }))?)
}

pub(super) fn budget(kv: &Valkey) -> Result<PodDisruptionBudget> {
    Ok(from_value(json!({
        "metadata": {"name": kv.name_any()},
        "spec": {
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": {"matchLabels": labels(kv)},
        },
    }))?)
}

pub(super) fn monitor(kv: &Valkey) -> Result<Option<DynamicObject>> {
    let monitor = from_value(json!({
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "ServiceMonitor",
        "metadata": {"name": kv.name_any()},
        "spec": {"selector": {"matchLabels": labels(kv)}, "endpoints": [{"port": "metrics"}]},
    }))?;
    Ok(kv.spec.exporter.is_some().then_some(monitor))
}

pub(super) fn servers(kv: &Valkey) -> Result<StatefulSet> {
    let env = json!([
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "REDIS_PASSWORD", "valueFrom": {"secretKeyRef": {"name": kv.name_any(), "key": "password"}}},
    ]);
    let directives = format!(
        "--bind $(POD_IP) --port {PORT} --replica-announce-ip {} --replica-announce-port {PORT} \
         --requirepass $(REDIS_PASSWORD) --primaryauth $(REDIS_PASSWORD) \
         --replicaof 127.0.0.1 0 --replica-read-only yes --cluster-enabled no \
         --repl-diskless-sync-delay 0 --repl-ping-replica-period 1 --repl-timeout 15 \
         --dir /data --appendonly yes --appendfsync always \
         --appenddirname appendonlydir --appendfilename appendonly.aof",
        host(kv, "$(POD_NAME)")
    );
    let server = json!({
        "name": "valkey",
        "image": kv.spec.image,
        "command": ["valkey-server", "/config/valkey.conf"],
        "args": Vec::from_iter(directives.split_whitespace()),
        "env": env,
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "config", "mountPath": "/config"}],
    });
    let exporter = kv.spec.exporter.as_ref().map(|image| {
        let address = format!("--redis.addr=redis://$(POD_IP):{PORT}");
        json!({"name": "exporter", "image": image, "args": [address], "env": env})
    });
    let mut set: StatefulSet = from_value(json!({
        "metadata": {"name": kv.name_any()},
        "spec": {
            "replicas": kv.spec.replicas,
            "serviceName": format!("{}-peers", kv.name_any()),
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": labels(kv)},
            "template": {
                "metadata": {"labels": labels(kv)},
                "spec": {
                    "containers": Vec::from_iter([server].into_iter().chain(exporter)),
                    "volumes": [{"name": "config", "configMap": {"name": kv.name_any()}}],
                },
            },
            "volumeClaimTemplates": [{
                "metadata": {"name": "data"},
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": kv.spec.storage_class,
                    "resources": {"requests": {"storage": kv.spec.storage}},
                },
            }],
        },
    }))?;
    roll_on_config(&mut set.spec.get_or_insert_default().template, &config(kv)?);
    Ok(set)
}

pub(super) fn selector(kv: &Valkey) -> Selector {
    Selector::from_iter([(GROUP.to_owned(), kv.name_any())])
}

fn labels(kv: &Valkey) -> Value {
    json!({GROUP: kv.name_any()})
}
