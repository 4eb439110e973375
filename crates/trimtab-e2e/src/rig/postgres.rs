//! A real PostgreSQL, and what the users of the `postgres` example do.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};
use tokio_postgres::{Config, NoTls, SimpleQueryMessage};
use trimtab::{Operator, controller::Install};
use trimtab_examples::postgres::{PostgresDatabase, reconciler};
use trimtab_testkit::{Cluster, Daemon, Identity, eventually};

use super::{caddy::free_address, objects::Objects};

pub const ADMIN_PASSWORD: &str = "plum-4471";
pub const POLL: Duration = Duration::from_secs(1);

/// It logs every statement, after the name of the application that sent it.
const START: &str = r#"
[ -d data ] || "${0%/*}/initdb" --no-sync --username=admin --pwfile=password --auth=scram-sha-256 \
    --encoding=UTF8 --no-locale data || exit
exec "$0" -D data -h 127.0.0.1 -p "$1" -k '' -c fsync=off -c shared_buffers=16MB \
    -c log_statement=all -c log_line_prefix='%a '
"#;

pub struct Postgres {
    daemon: Daemon,
    program: String,
    pub address: SocketAddr,
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        let program =
            Daemon::install_from("postgres", "postgresql").await?.program().display().to_string();
        let daemon = Daemon::install_from("bwrap", "bubblewrap").await?;
        daemon.write("password", ADMIN_PASSWORD)?;
        let mut server = Self { daemon, program, address: free_address()? };
        server.restart().await?;
        Ok(server)
    }

    /// Starts it on the data that it had.
    pub async fn restart(&mut self) -> Result<()> {
        // It refuses to run as root, and a kill must take its workers and its shared memory along.
        let sandbox = "--unshare-user --uid 65534 --unshare-pid --unshare-ipc --die-with-parent \
                       --dev-bind / / --tmpfs /dev/shm /bin/sh -c";
        let port = self.address.port().to_string();
        let args = sandbox.split_whitespace().chain([START, &self.program, &port]);
        self.daemon.start(&Vec::from_iter(args))?;
        eventually("PostgreSQL", || async {
            self.query("SELECT 1").await.with_context(|| self.daemon.log())
        })
        .await;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.daemon.stop();
    }

    /// Runs SQL as the superuser, and returns the first column.
    pub async fn query(&self, sql: &str) -> Result<Vec<String>> {
        let login = [("host", "127.0.0.1"), ("port", &self.address.port().to_string())];
        let login = login.into_iter().chain([
            ("database", "postgres"),
            ("username", "admin"),
            ("password", ADMIN_PASSWORD),
        ]);
        Login(login.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
            .query(sql)
            .await
    }

    /// The roles and the databases besides those that it began with.
    pub async fn contents(&self) -> Result<Vec<String>> {
        self.query(
            "SELECT 'role ' || rolname FROM pg_roles WHERE oid >= 16384 \
             UNION SELECT 'database ' || datname FROM pg_database WHERE oid >= 16384 ORDER BY 1",
        )
        .await
    }

    /// What the operator has sent since the last start, by the server's own log.
    pub fn statements(&self) -> Vec<String> {
        let statement = |line: &str| {
            let (sort, text) = line.strip_prefix("trimtab LOG:  ")?.split_once(": ")?;
            (sort == "statement" || sort.starts_with("execute ")).then(|| text.to_owned())
        };
        self.daemon.log().lines().filter_map(statement).collect()
    }

    /// Those of them that are no `SELECT`.
    pub fn writes(&self) -> Vec<String> {
        self.statements().into_iter().filter(|it| !it.starts_with("SELECT ")).collect()
    }

    pub fn log(&self) -> String {
        self.daemon.log()
    }
}

/// The contents of a connection Secret.
#[derive(Clone, PartialEq)]
pub struct Login(pub BTreeMap<String, String>);

impl Login {
    /// Logs in, runs SQL, and returns the first column.
    pub async fn query(&self, sql: &str) -> Result<Vec<String>> {
        let (login, mut config) = (&self.0, Config::new());
        config.host(&login["host"]).port(login["port"].parse()?).dbname(&login["database"]);
        let (client, connection) =
            config.user(&login["username"]).password(&login["password"]).connect(NoTls).await?;
        tokio::spawn(connection);
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        Ok(client.simple_query(sql).await?.into_iter().filter_map(first).collect())
    }
}

/// Installs what `postgres manifests` prints, and returns the operator's account.
pub async fn install(cluster: &Cluster) -> Result<Identity> {
    let manifests =
        Operator::new("postgres").with(reconciler(POLL)).manifests(&Install::new("default"));
    cluster.install(&manifests.map_err(Error::msg)?).await?;
    Ok(cluster.service_account("default", "postgres").await?)
}

/// The operator, for the default namespace of `client`.
pub fn operator(client: Client, poll: Duration) -> Operator {
    let operator = Operator::new("postgres").namespaces([client.default_namespace()]);
    operator.client(client).leader_election(false).with(reconciler(poll))
}

/// A namespace with a Secret `main` for the server, and the PostgresDatabase `app`.
pub struct User(pub Objects);

impl User {
    pub async fn new(client: Client, server: &Postgres) -> Result<Self> {
        let user = Self(Objects { namespace: client.default_namespace().to_owned(), client });
        user.add_server("main", server.address).await?;
        Ok(user)
    }

    pub async fn add_server(&self, name: &str, address: SocketAddr) -> Result<()> {
        let login = json!({"host": address.ip(), "port": address.port().to_string(), "username": "admin", "password": ADMIN_PASSWORD});
        self.0.apply::<Secret>(name, json!({"stringData": login})).await.map(drop)
    }

    pub fn api(&self) -> Api<PostgresDatabase> {
        self.0.api()
    }

    pub async fn create(&self, mut spec: Value) -> Result<()> {
        spec["server"] = "main".into();
        self.0.apply::<PostgresDatabase>("app", json!({"spec": spec})).await.map(drop)
    }

    pub async fn edit(&self, patch: Value) -> Result<()> {
        self.api().patch("app", &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn delete(&self) -> Result<()> {
        self.api().delete("app", &Default::default()).await?;
        Ok(())
    }

    /// Waits until `Ready` has this in its reason or message for the current spec, and returns that.
    pub async fn until(&self, text: &str) -> String {
        eventually(&format!("app to report {text:?}"), || async {
            let app = self.api().get("app").await?;
            let ready = app
                .status
                .and_then(|it| it.condition("Ready").cloned())
                .context("it has no status")?;
            let report = format!("{}: {}", ready.reason, ready.message);
            ensure!(
                ready.observed_generation == app.metadata.generation && report.contains(text),
                "{report}"
            );
            Ok(report)
        })
        .await
    }

    /// Waits until it is ready, and reads its connection Secret.
    pub async fn login(&self) -> Result<Login> {
        self.until("Reconciled").await;
        self.secret().await
    }

    pub async fn secret(&self) -> Result<Login> {
        let data = self.0.api::<Secret>().get("app").await?.data.unwrap_or_default();
        Ok(Login(
            data.into_iter()
                .map(|(key, value)| Ok((key, String::from_utf8(value.0)?)))
                .collect::<Result<_>>()?,
        ))
    }
}

/// What `plan` would change, as it prints it, and why a step stops.
pub async fn plan(client: Client) -> Result<String> {
    let mut text = String::new();
    for preview in operator(client, POLL).plan(None).await.map_err(Error::msg)? {
        text.extend(preview.plan.changed().map(|change| format!("{change}\n{}", change.diff())));
        text.extend(preview.operations.iter().map(|it| format!("would {it}\n")));
        text.extend(preview.stop.map(|stop| format!("{} stops: {stop}\n", preview.step)));
    }
    Ok(text)
}
