//! How the operator names things on a server, and reaches it.

use std::{fmt, time::Duration};

use futures::{FutureExt, future::select};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::sleep};
use tokio_postgres::{Client, Config, NoTls};
use trimtab::{Error, Result, core::names::is_domain};

use super::objects::Cx;

/// A role or a database.
#[derive(Deserialize, Serialize)]
pub(super) struct Key {
    server: String,
    pub(super) name: String,
}

impl Key {
    pub(super) fn of(cx: &Cx) -> Result<Self> {
        let spec = &cx.parent().spec;
        if !is_domain(&spec.server) {
            return Err(Error::permanent("spec.server is not the name of a Secret"));
        }
        Ok(Self { server: spec.server.clone(), name: checked("spec.name", &spec.name)? })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name, self.server)
    }
}

/// PostgreSQL would cut a longer name short, and so take it for another.
pub(super) fn checked(field: &str, name: &str) -> Result<String> {
    if (1..=63).contains(&name.len()) && !name.contains('\0') {
        return Ok(name.to_owned());
    }
    Err(Error::permanent(format!(
        "{field} has {name:?}; a name takes 1 to 63 bytes, and none is zero"
    )))
}

#[derive(Clone)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

pub(super) struct Server {
    pub(super) sql: Client,
    pub(super) address: Address,
    _in_use: oneshot::Sender<()>,
}

pub(super) fn text(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok()
}

async fn login(cx: &Cx, key: &Key) -> Result<(Address, Config)> {
    let secret: Secret = cx.get(&key.server).await?;
    let lacks =
        |field: &str| Error::permanent(format!("the Secret {} needs a valid {field}", key.server));
    let field = |name: &str| text(&secret, name).ok_or_else(|| lacks(name));
    let (host, port) = (
        field("host")?.trim().to_owned(),
        field("port")?.trim().parse().map_err(|_| lacks("port"))?,
    );
    // The client would take a path for a socket in the operator's own file system.
    if host.is_empty() || host.starts_with('/') {
        return Err(lacks("host"));
    }
    let mut config = Config::new();
    config.host(&host).port(port).user(field("username")?).password(field("password")?);
    config.dbname("postgres").application_name("trimtab");
    Ok((Address { host, port }, config))
}

/// Parents that reach one server through different Secrets share its limits.
pub(super) async fn name(cx: &Cx, key: &Key) -> Result<String> {
    let (Address { host, port }, _) = login(cx, key).await?;
    Ok(format!("PostgreSQL at {host}:{port}"))
}

pub(super) async fn connect(cx: &Cx, key: &Key) -> Result<Server> {
    let (address, config) = login(cx, key).await?;
    let (sql, connection) = config.connect(NoTls).await?;
    let (_in_use, dropped) = oneshot::channel();
    // The connection ends by itself after its client, unless the server hangs.
    let overdue = dropped.then(|_| sleep(Duration::from_secs(1)));
    tokio::spawn(select(Box::pin(connection), Box::pin(overdue)).map(drop));
    let server = Server { sql, address, _in_use };
    // The server finishes a statement whose client has crashed. This lock lasts as long as the
    // session, so what is read from here on includes that statement.
    server.sql.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", &[&key.name]).await?;
    Ok(server)
}
