//! The custom resource, and the objects that make up one database.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use trimtab::Result;

/// A PostgreSQL server.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "Database",
    namespaced,
    status = "DatabaseStatus"
)]
pub struct DatabaseSpec {
    /// The tag of the `postgres` image, such as `17.2`.
    pub version: String,
    /// A ConfigMap with the key `postgresql.conf`.
    pub config: String,
    /// Whether a node drain has to wait for an administrator.
    #[serde(default)]
    pub protected: bool,
}

/// Where the database is, and what it waits for.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseStatus {
    #[serde(flatten)]
    pub common: trimtab::Status,
    /// The host and port, once it is ready.
    pub endpoint: Option<String>,
    /// An update that restarts the server. Quote it in the `approve` annotation to let it go ahead.
    pub pending_update: Option<String>,
}

pub(super) fn password(db: &Database) -> Result<Secret> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    let password = format!("{:032x}", u128::from_le_bytes(bytes));
    Ok(from_value(
        json!({"metadata": {"name": db.name_any()}, "stringData": {"password": password}}),
    )?)
}

pub(super) fn service(db: &Database) -> Result<Service> {
    Ok(from_value(json!({
        "metadata": {"name": db.name_any()},
        "spec": {"clusterIP": "None", "selector": labels(db), "ports": [{"port": 5432}]},
    }))?)
}

pub(super) fn server(db: &Database) -> Result<StatefulSet> {
    let mut container =
        container(db, "POSTGRES_PASSWORD", &["--config-file=/config/postgresql.conf"]);
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/var/lib/postgresql"}, {"name": "config", "mountPath": "/config"}]);
    Ok(from_value(json!({
        "metadata": {"name": db.name_any()},
        "spec": {
            "serviceName": db.name_any(),
            "selector": {"matchLabels": labels(db)},
            "template": {
                "metadata": {"labels": labels(db)},
                "spec": {"containers": [container], "volumes": [{"name": "config", "configMap": {"name": db.spec.config}}]},
            },
            "volumeClaimTemplates": [claim("data")],
        },
    }))?)
}

/// Named after the version, so that each version is migrated once.
pub(super) fn migration(db: &Database) -> Result<Job> {
    let name = format!("migrate-{}", db.spec.version.replace('.', "-"));
    job(db, &name, &["vacuumdb", "--all", "--analyze", "-U", "postgres", "-h", &db.name_any()])
}

/// Dumps to the Job's log; a real one would upload the dump.
pub(super) fn backup(db: &Database) -> Result<Job> {
    job(
        db,
        "backup",
        &["pg_dumpall", "--no-role-passwords", "-U", "postgres", "-h", &db.name_any()],
    )
}

pub(super) fn budget(db: &Database) -> Result<PodDisruptionBudget> {
    Ok(from_value(json!({
        "metadata": {"name": db.name_any()},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": labels(db)}},
    }))?)
}

fn job(db: &Database, name: &str, args: &[&str]) -> Result<Job> {
    let pod = json!({"restartPolicy": "Never", "containers": [container(db, "PGPASSWORD", args)]});
    Ok(from_value(
        json!({"metadata": {"name": format!("{}-{name}", db.name_any())}, "spec": {"template": {"spec": pod}}}),
    )?)
}

fn container(db: &Database, password_variable: &str, args: &[&str]) -> Value {
    let password = json!({"secretKeyRef": {"name": db.name_any(), "key": "password"}});
    json!({
        "name": "postgres", "image": format!("postgres:{}", db.spec.version), "args": args,
        "env": [{"name": password_variable, "valueFrom": password}],
    })
}

fn claim(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

fn labels(db: &Database) -> Value {
    json!({"database": db.name_any()})
}
