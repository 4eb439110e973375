//! What the operator asks of Valkey.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, Secret},
};
use kube::ResourceExt;
use redis::{
    AsyncConnectionConfig, Client, InfoDict, IntoConnectionInfo, RedisConnectionInfo,
    aio::MultiplexedConnection, cmd,
};
use trimtab::{Context, Error, Result};

use super::objects::{PORT, Valkey, host, pod_name, selector};

const TIMEOUT: Duration = Duration::from_secs(2);

/// How long writes may pause while the next primary catches up, in milliseconds.
const CATCH_UP: &str = "5000";

/// One server, as it was when the pass began.
#[derive(Clone, Default)]
pub(super) struct Server {
    /// The name of its Pod.
    pub(super) name: String,
    pub(super) role: Role,
    /// How much of the primary's stream it has, if it has had any since it started.
    pub(super) offset: Option<u64>,
    pub(super) has_keys: bool,
    pub(super) version: String,
    /// Why it did not answer.
    problem: Option<String>,
    host: String,
    /// Commands go to the process that was observed, and fail if that has ended.
    connection: Option<MultiplexedConnection>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// It is missing, does not answer, or is loading its data.
    #[default]
    Unknown,
    Primary,
    /// It hands over to a replica.
    SwitchingOver,
    Replica {
        of: String,
        is_linked: bool,
    },
}

/// The servers that should run and those that still do, by ordinal.
pub(super) async fn observe<D: Send + 'static>(
    cx: &Context<Valkey, D>,
    login: &Secret,
) -> Result<Vec<Server>> {
    let kv = cx.parent();
    let pods: &Vec<Pod> = &cx.list(selector(kv)).await?;
    // The spec may ask for servers that the StatefulSet has not got, or the other way round.
    let set = cx.get_opt::<StatefulSet>(&kv.name_any()).await?;
    let replicas = set.and_then(|set| set.spec?.replicas).unwrap_or(kv.spec.replicas);
    let password = login.data.as_ref().and_then(|data| data.get("password"));
    let password = &String::from_utf8_lossy(password.map_or(&[][..], |it| &it.0));
    let wanted = (0..replicas).map(|ordinal| pod_name(kv, ordinal));
    let mut names = Vec::from_iter(wanted.chain(pods.iter().map(ResourceExt::name_any)));
    names.sort_by_key(|name| (name.len(), name.clone()));
    names.dedup();
    let observe = |name: String| async move {
        let pod = pods.iter().find(|pod| pod.name_any() == name);
        let address = pod.and_then(|pod| pod.status.as_ref()?.pod_ip.as_deref());
        let mut server = Server { host: host(kv, &name), name, ..Server::default() };
        server.problem = match address {
            Some(address) => server.connect(address, password).await.err().map(|it| it.to_string()),
            None => Some("it does not run".into()),
        };
        server
    };
    Ok(join_all(names.into_iter().map(observe)).await)
}

impl Server {
    pub(super) fn missing(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    async fn connect(&mut self, address: &str, password: &str) -> Result<()> {
        let login = RedisConnectionInfo::default().set_password(password).set_skip_set_lib_name();
        let client =
            Client::open((address, PORT).into_connection_info()?.set_redis_settings(login))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let info: InfoDict = cmd("INFO").query_async(&mut connection).await?;
        let text = |field| info.get::<String>(field).unwrap_or_default();
        self.role = match text("role").as_str() {
            _ if text("loading") != "0" => Role::Unknown,
            _ if text("master_failover_state") != "no-failover" => Role::SwitchingOver,
            "master" => Role::Primary,
            _ => Role::Replica {
                of: text("master_host"),
                is_linked: text("master_link_status") == "up",
            },
        };
        let has_history =
            self.role != Role::Unknown && text("master_link_down_since_seconds") != "-1";
        self.offset = info.get("master_repl_offset").filter(|_| has_history);
        self.version = text("valkey_version");
        self.has_keys = info.keys().any(|field| field.starts_with("db"));
        self.connection = Some(connection);
        Ok(())
    }

    /// What it is doing, for a message.
    pub(super) fn state(&self) -> String {
        match (&self.problem, &self.role) {
            (Some(problem), _) => problem.clone(),
            (_, Role::Unknown) => "it is not serving".into(),
            (_, Role::Primary) => "it is a primary".into(),
            (_, Role::SwitchingOver) => "it is switching over".into(),
            (_, Role::Replica { is_linked: true, of }) => format!("it replicates {of}"),
            (_, Role::Replica { .. }) => "it has no link to a primary".into(),
        }
    }

    /// Whether it has been told to replicate `primary`.
    pub(super) fn follows(&self, primary: &Self) -> bool {
        matches!(&self.role, Role::Replica { of, .. } if *of == primary.host)
    }

    /// Whether it has a full copy, and is receiving a primary's writes.
    pub(super) fn is_linked(&self) -> bool {
        matches!(self.role, Role::Replica { is_linked: true, .. })
    }

    pub(super) async fn promote(&self) -> Result<()> {
        self.send(&["REPLICAOF", "NO", "ONE"]).await
    }

    pub(super) async fn follow(&self, primary: &Self) -> Result<()> {
        self.send(&["REPLICAOF", &primary.host, &PORT.to_string()]).await
    }

    /// Valkey pauses writes, lets `next` catch up, and swaps the roles, or gives up and goes on.
    pub(super) async fn switch_over(&self, next: &Self) -> Result<()> {
        self.send(&["FAILOVER", "TO", &next.host, &PORT.to_string(), "TIMEOUT", CATCH_UP]).await
    }

    async fn send(&self, words: &[&str]) -> Result<()> {
        let mut connection =
            self.connection.clone().ok_or_else(|| Error::retry("it does not answer"))?;
        Ok(redis::Cmd::new().arg(words).exec_async(&mut connection).await?)
    }
}
