//! The custom resource, and its two Secrets.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use trimtab::{Context, Handle, Outputs, Result, core::names::ROTATION};

use super::server::{Address, text};

pub(super) type Cx = Context<PostgresDatabase>;

/// A database, and a role of the same name that owns it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.trimtab.dev",
    version = "v1",
    kind = "PostgresDatabase",
    namespaced,
    status = "trimtab::Status"
)]
#[serde(rename_all = "camelCase")]
pub struct PostgresDatabaseSpec {
    /// A Secret with the `host`, `port`, `username` and `password` of a superuser.
    pub server: String,
    /// The name of the database and of its role. Under another name or on another server, a new
    /// and empty database is made, and the old one is dropped.
    pub name: String,
    /// How many connections the role may have at once.
    #[schemars(range(min = 0))]
    pub connection_limit: Option<i32>,
    /// What other roles may do with the database. `public` is every role. Any other grant is
    /// revoked, and the owner may do everything.
    #[serde(default)]
    pub grants: BTreeMap<String, Vec<Privilege>>,
    /// Each new value rotates the password.
    pub rotation: Option<String>,
    /// Whether the database and the role stay where they would be dropped.
    #[serde(default)]
    pub keep: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum Privilege {
    Connect,
    Create,
    Temporary,
}

pub(super) fn password(db: &PostgresDatabase) -> Result<Secret> {
    let annotations = db.spec.rotation.as_ref().map(|value| json!({ROTATION: value}));
    Ok(from_value(
        json!({"metadata": {"name": format!("{}-password", db.name_any()), "annotations": annotations}}),
    )?)
}

pub(super) async fn generate(_: Cx, secret: Secret) -> Result<Secret> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    let password = format!("{:032x}", u128::from_le_bytes(bytes));
    Ok(Secret { string_data: Some([("password".into(), password)].into()), ..secret })
}

// ANCHOR: outputs
/// It follows the role, so a new password is here only once the server takes it.
pub(super) async fn connection(
    cx: Cx,
    login: Handle<Secret>,
    database: Handle<Outputs<Address>>,
) -> Result<Secret> {
    let (Address { host, port }, name) = (cx.outputs(database)?, &cx.parent().spec.name);
    let password = text(&cx.child(login).await?, "password").unwrap_or_default();
    let data = json!({"host": host, "port": port.to_string(), "database": name, "username": name, "password": password});
    Ok(from_value(json!({"metadata": cx.metadata(""), "stringData": data}))?)
}
// ANCHOR_END: outputs
