//! The BOSH operator with the release in `bosh/`, which runs the real `valkey-server`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Pod, Secret},
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch},
};
use redis::{RedisConnectionInfo, aio::MultiplexedConnection};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab::{
    Operator,
    bosh::operator::{BOSHDeployment, BOSHDeploymentSpec, Bosh, JobRuntime, Reference, State},
};
use trimtab_testkit::{Cluster, Image, eventually_within, until};

use super::web::tls_stream;

pub const MANIFEST: &str = include_str!("../../bosh/manifest.yml");
pub const OPS: &str = "- {type: replace, path: '/instance_groups/name=valkey/jobs/name=valkey/properties/max_clients?', value: 200}";

const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bosh/jobs");
const PATIENCE: Duration = Duration::from_secs(180);

/// A cluster with the release's image, and the operator.
pub struct Rig {
    pub cluster: Cluster,
    _operator: AbortOnDropHandle<trimtab::controller::Result<()>>,
}

/// What a client saw during a rollout.
#[derive(Debug, Default)]
pub struct Reads {
    pub answered: usize,
    pub failed: Vec<String>,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        let image = Image::conda("ruby=3").await?.file("/var/vcap/jobs-src", JOBS);
        let image = image.package("/var/vcap/packages/valkey", "valkey-server=9.1").await?;
        cluster.node().add_image("localhost/bosh/valkey:1", image).await?;
        cluster.install_crd(BOSHDeployment::crd()).await?;
        let operator = Operator::new("bosh").client(cluster.client()).leader_election(false);
        let run = tokio::spawn(operator.with(Bosh::new()).run(std::future::pending()));
        Ok(Self { cluster, _operator: AbortOnDropHandle::new(run) })
    }

    /// Creates the deployment `store`, and waits until it is deployed.
    pub async fn deploy(&self) -> Result<()> {
        let mut spec = BOSHDeploymentSpec::new(self.file("manifest", MANIFEST).await?);
        spec.runtime = Some(JobRuntime::Builtin);
        self.deployments().create(&Default::default(), &BOSHDeployment::new("store", spec)).await?;
        self.deployed().await;
        Ok(())
    }

    /// Adds [`OPS`], and reads `key` through the Service until the deployment is deployed again.
    pub async fn roll_while_reading(&self, key: &str) -> Result<Reads> {
        let ops = json!({"spec": {"ops": [self.file("ops", OPS).await?]}});
        let (login, mut reads) = (self.login().await?, Reads::default());
        self.deployments().patch("store", &Default::default(), &Patch::Merge(ops)).await?;
        let read = async || {
            let value: Option<String> =
                redis::cmd("GET").arg(key).query_async(&mut login.connect().await?).await?;
            value.context("the key is missing")
        };
        let reading = async {
            let mut ticks = tokio::time::interval(Duration::from_millis(100));
            loop {
                ticks.tick().await;
                match read().await {
                    Ok(_) => reads.answered += 1,
                    Err(error) => reads.failed.push(error.to_string()),
                }
            }
        };
        tokio::select! {
            () = self.deployed() => Ok(reads),
            never = reading => never,
        }
    }

    /// Runs the errand, and returns what it printed.
    pub async fn run_errand(&self, name: &str) -> Result<String> {
        let client = self.cluster.client();
        let errand =
            Api::<CronJob>::default_namespaced(client.clone()).get("store-smoke-tests").await?;
        let job =
            json!({"metadata": {"name": name}, "spec": json!(errand.spec)["jobTemplate"]["spec"]});
        let jobs = Api::<Job>::default_namespaced(client.clone());
        jobs.create(&Default::default(), &serde_json::from_value(job)?).await?;
        let count = |job: &Job, result: &str| json!(job.status)[result] == 1;
        let job = until(&jobs, name, |job| count(job, "succeeded") || count(job, "failed")).await;
        let of_job = ListParams::default().labels(&format!("job-name={name}"));
        let pods = Api::<Pod>::default_namespaced(client).list(&of_job).await?;
        let Some(pod) = pods.items.first() else { bail!("the errand has no Pod") };
        let log = self.cluster.node().logs("default", &pod.name_any(), "smoke-tests");
        ensure!(count(&job, "succeeded"), "the errand failed: {log}");
        Ok(log)
    }

    /// The generated password and CA, for the Service of the ready instances.
    pub async fn login(&self) -> Result<Login> {
        let secrets = Api::<Secret>::default_namespaced(self.cluster.client());
        let read = async |name: &str, key: &str| {
            let bytes = secrets.get(name).await?.data.and_then(|mut data| data.remove(key));
            anyhow::Ok(String::from_utf8(bytes.context("the key is missing")?.0)?)
        };
        Ok(Login {
            address: self
                .cluster
                .node()
                .service_address("default", "store-valkey-ready", 6379)
                .await?,
            ca: read("store.var-ca", "certificate").await?,
            password: read("store.var-password", "password").await?,
        })
    }

    fn deployments(&self) -> Api<BOSHDeployment> {
        Api::default_namespaced(self.cluster.client())
    }

    /// Stores a file in a ConfigMap that is named as its key.
    async fn file(&self, key: &str, text: &str) -> Result<Reference> {
        let map = serde_json::from_value(json!({"metadata": {"name": key}, "data": {key: text}}))?;
        Api::<ConfigMap>::default_namespaced(self.cluster.client())
            .create(&Default::default(), &map)
            .await?;
        Ok(Reference::new("configmap", key))
    }

    async fn deployed(&self) {
        eventually_within(PATIENCE, "the state Deployed", || async {
            let store = self.deployments().get("store").await?;
            let status = store.status.unwrap_or_default();
            let is_current = status.common.observed_generation == store.metadata.generation;
            ensure!(is_current && status.state == Some(State::Deployed), "{status:#?}");
            Ok(())
        })
        .await;
    }
}

/// All that a client needs.
pub struct Login {
    address: SocketAddr,
    ca: String,
    pub password: String,
}

impl Login {
    /// Trusts only the generated CA.
    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        let stream = tls_stream(self.address, &self.ca, "store.example").await?;
        let settings = RedisConnectionInfo::default().set_password(&self.password);
        let patient =
            redis::AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(10)));
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&settings, stream, patient).await?;
        tokio::spawn(driver);
        Ok(connection)
    }

    /// The server's limit on clients.
    pub async fn max_clients(&self) -> Result<u32> {
        let mut get = redis::cmd("CONFIG");
        let (_, limit): (String, u32) =
            get.arg("GET").arg("maxclients").query_async(&mut self.connect().await?).await?;
        Ok(limit)
    }
}
