use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, ResourceExt, api::Patch};
use redis::{
    AsyncConnectionConfig, InfoDict, IntoConnectionInfo, RedisConnectionInfo,
    aio::MultiplexedConnection,
};
use serde_json::{Value, json};
use trimtab_examples::valkey::{PORT, Valkey};
use trimtab_testkit::{Cluster, eventually_within};

use super::OLD;

const NAME: &str = "kv";

/// One Valkey, as its user sees it.
#[derive(Clone)]
pub struct Group {
    cluster: Cluster,
    client: Client,
}

impl Group {
    /// The one in the default namespace of `client`.
    pub fn new(cluster: &Cluster, client: Client) -> Self {
        Self { cluster: cluster.clone(), client }
    }

    /// Creates it in the default namespace of `client`, and waits until it is ready.
    pub async fn create(cluster: &Cluster, client: Client, replicas: i32) -> Result<Self> {
        let group = Self::new(cluster, client);
        let spec =
            json!({"image": OLD, "replicas": replicas, "storage": "1Gi", "storageClass": "roomy"});
        let valkey = Valkey::new(NAME, serde_json::from_value(spec)?);
        group.api().create(&Default::default(), &valkey).await?;
        group.until("Ready", "").await;
        Ok(group)
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn api(&self) -> Api<Valkey> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.api().patch(NAME, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        Ok(())
    }

    /// Edits the spec, and waits until it is ready again.
    pub async fn change(&self, spec: Value) -> Result<()> {
        self.edit(spec).await?;
        self.until("Ready", "").await;
        Ok(())
    }

    /// Waits until the condition holds for the current spec, with `text` in its message.
    pub async fn until(&self, type_: &str, text: &str) {
        let check = || async {
            let valkey = self.api().get(NAME).await?;
            let status = valkey.status.context("it has no status")?.common;
            let holds = status.condition(type_).is_some_and(|it| {
                it.status == "True"
                    && it.observed_generation == valkey.metadata.generation
                    && it.message.contains(text)
            });
            ensure!(holds, "{:?}", status.condition("Ready"));
            Ok(())
        };
        eventually_within(Duration::from_secs(180), &format!("{NAME} to be {type_}"), check).await;
    }

    pub async fn primary(&self) -> Result<String> {
        self.api().get(NAME).await?.status.and_then(|it| it.primary).context("it has no primary")
    }

    pub async fn pods(&self) -> Result<BTreeMap<String, Pod>> {
        let pods =
            Api::<Pod>::default_namespaced(self.client.clone()).list(&Default::default()).await?;
        Ok(pods.into_iter().map(|pod| (pod.name_any(), pod)).collect())
    }

    /// What it takes to connect through the Service.
    pub async fn service(&self) -> Result<redis::Client> {
        self.client_of(self.cluster.node().service_address(self.namespace(), NAME, PORT).await?)
            .await
    }

    /// Connects to one Pod, past the Service.
    pub async fn connect_to(&self, pod: &Pod) -> Result<MultiplexedConnection> {
        let address =
            pod.status.as_ref().and_then(|it| it.pod_ip.as_deref()).context("no address")?;
        Ok(connect(&self.client_of(SocketAddr::new(address.parse()?, PORT)).await?).await?)
    }

    /// Every section of `INFO`, from each Pod.
    pub async fn info(&self) -> Result<BTreeMap<String, InfoDict>> {
        let mut all = BTreeMap::new();
        for (name, pod) in self.pods().await? {
            let mut connection = self.connect_to(&pod).await?;
            all.insert(name, redis::cmd("INFO").arg("all").query_async(&mut connection).await?);
        }
        Ok(all)
    }

    async fn client_of(&self, address: SocketAddr) -> Result<redis::Client> {
        let login = Api::<Secret>::default_namespaced(self.client.clone()).get(NAME).await?;
        let password =
            login.data.and_then(|mut it| it.remove("password")).context("no password")?;
        let login = RedisConnectionInfo::default().set_password(String::from_utf8(password.0)?);
        let server = (address.ip().to_string(), address.port()).into_connection_info()?;
        Ok(redis::Client::open(server.set_redis_settings(login))?)
    }
}

pub(super) async fn connect(client: &redis::Client) -> redis::RedisResult<MultiplexedConnection> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(Duration::from_secs(5)))
        .set_response_timeout(Some(Duration::from_secs(10)));
    client.get_multiplexed_async_connection_with_config(&patient).await
}
