//! An operator in a namespace of its own, and what its users do.

use std::{fs, net::SocketAddr, sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::{
    ByteString, api::core::v1::Secret,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab_core::Object;
use trimtab_testkit::{Cluster, Tap, eventually, probe};
use trimtab_webhook::{Error, Install, Operator, Webhooks};

use crate::kiln::{Kiln, OldKiln};

pub(crate) const DELAY: Duration = Duration::from_millis(500);

/// What all operators have logged. The first call starts the capture.
pub(crate) fn log() -> String {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| {
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        tracing_subscriber::fmt()
            .with_env_filter("trimtab=trace")
            .with_writer(file.reopen().unwrap())
            .init();
        file
    });
    String::from_utf8_lossy(&fs::read(FILE.path()).unwrap()).into()
}

pub(crate) fn operator(namespace: &str, webhooks: &Webhooks) -> Operator {
    let operator = Operator::new("kilns").namespaces([namespace]).leader_election(false);
    operator.with(webhooks.clone().propagation_delay(DELAY))
}

pub(crate) async fn own_cluster() -> Result<Cluster> {
    Ok(Cluster::builder().without_node().start().await?)
}

#[derive(Clone)]
pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
    pub(crate) client: Client,
    pub(crate) manifests: Vec<Object>,
}

pub(crate) struct Running {
    pub(crate) tap: Tap,
    pub(crate) probes: SocketAddr,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<(), Error>>,
}

impl World {
    pub(crate) async fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self::within(cluster, &cluster.namespace().await?))
    }

    pub(crate) fn within(cluster: &Cluster, namespace: &str) -> Self {
        log();
        let client = cluster.tap().client_in(namespace);
        Self {
            cluster: cluster.clone(),
            namespace: namespace.into(),
            client,
            manifests: Vec::new(),
        }
    }

    /// On the shared cluster, where `Kiln` has one version.
    pub(crate) async fn serving(webhooks: Webhooks) -> Result<(Self, Running)> {
        let mut world = Self::new(&Cluster::shared().await?).await?;
        world.cluster.install_crd(Kiln::crd()).await?;
        let running = world.deploy(operator(&world.namespace, &webhooks.on_loopback()?)).await?;
        Ok((world, running))
    }

    pub(crate) async fn install(&mut self, operator: &Operator) -> Result<()> {
        self.manifests = operator.manifests(&Install::new(&self.namespace)).unwrap();
        Ok(self.cluster.install(&self.manifests).await?)
    }

    /// Installs and starts it, and waits until its webhooks are in effect.
    pub(crate) async fn deploy(&mut self, operator: Operator) -> Result<Running> {
        self.install(&operator).await?;
        let running = self.start(operator).await?;
        self.cluster.until_webhooks_ready(&self.manifests).await?;
        Ok(running)
    }

    /// Starts it with the installed account, and waits until it is ready.
    pub(crate) async fn start(&self, operator: Operator) -> Result<Running> {
        let tap = self
            .cluster
            .service_account(&self.namespace, self.name_of("ServiceAccount"))
            .await?
            .tap();
        let (listener, stop) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await?, CancellationToken::new());
        let probes = listener.local_addr()?;
        let run = operator.client(tap.client()).serve(listener).run(stop.clone().cancelled_owned());
        let running =
            Running { tap, probes, stop, task: AbortOnDropHandle::new(tokio::spawn(run)) };
        eventually("the operator to be ready", || async {
            running.is_ready().await.then_some(()).ok_or("it is not")
        })
        .await;
        Ok(running)
    }

    pub(crate) fn name_of(&self, kind: &str) -> &str {
        &self.manifests.iter().find(|it| it.key().kind == kind).unwrap().key().name
    }

    pub(crate) fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::default_namespaced_with(self.client.clone(), &ApiResource::erase::<K>(&()))
    }

    pub(crate) async fn get<K: Resource<DynamicType = ()>>(&self, name: &str) -> Result<Value> {
        Ok(json!(self.api::<K>().get(name).await?))
    }

    pub(crate) async fn apply<K: Resource<DynamicType = ()>>(
        &self,
        name: &str,
        manager: &str,
        mut object: Value,
    ) -> kube::Result<Value> {
        object["metadata"]["name"] = name.into();
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        Ok(json!(
            self.api::<K>()
                .patch(name, &PatchParams::apply(manager), &Patch::Apply(object))
                .await?
        ))
    }

    pub(crate) async fn merge(&self, name: &str, patch: Value) -> kube::Result<Value> {
        Ok(json!(self.api::<Kiln>().patch(name, &Default::default(), &Patch::Merge(patch)).await?))
    }

    /// Leaves a CRD that has only `v1alpha1`, with these Kilns.
    pub(crate) async fn store_old(&self, names: &[&str]) -> Result<()> {
        self.cluster.install_crd(OldKiln::crd()).await?;
        for name in names {
            let spec =
                json!({"degrees": 900, "note": "main", "shelves": [{"name": "top", "kilos": 5}]});
            self.apply::<OldKiln>(name, "main", json!({"spec": spec})).await?;
            self.apply::<OldKiln>(
                name,
                "other",
                json!({"spec": {"fuel": "wood", "shelves": [{"name": "low"}, {"name": "top"}]}}),
            )
            .await?;
        }
        Ok(())
    }

    pub(crate) fn crds(&self) -> Api<CustomResourceDefinition> {
        Api::all(self.client.clone())
    }

    pub(crate) async fn until_migrated(&self) {
        eventually("the migration", || async {
            let stored =
                json!(self.crds().get(Kiln::crd_name()).await?)["status"]["storedVersions"].take();
            ensure!(stored == json!(["v1"]), "{stored}");
            Ok(())
        })
        .await;
    }

    pub(crate) fn configurations(&self, kind: &str) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind);
        Api::all_with(self.client.clone(), &ApiResource::from_gvk(&kind))
    }

    pub(crate) fn secret_name(&self) -> String {
        format!("{}-webhook", self.name_of("ServiceAccount"))
    }

    /// Waits until no rotation is under way and every `caBundle` is the Secret's CA. Returns that.
    pub(crate) async fn until_settled(&self) -> Value {
        eventually("the certificates to settle", || async {
            let secret = self.get::<Secret>(&self.secret_name()).await?;
            let data = &secret["data"];
            let asked = secret["metadata"]["annotations"]["trimtab.dev/rotation"].as_str();
            ensure!(
                asked.is_none_or(|it| data["rotation"] == json!(ByteString(it.into()))),
                "no rotation has begun"
            );
            ensure!(
                data["next-ca.crt"].is_null() && data["previous-ca.crt"].is_null(),
                "it rotates"
            );
            let mut webhooks = Vec::new();
            for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
                let configuration = self.configurations(kind).get(self.name_of(kind)).await?;
                webhooks
                    .extend(configuration.data["webhooks"].as_array().cloned().unwrap_or_default());
            }
            webhooks.extend(
                json!(self.crds().get(Kiln::crd_name()).await?.spec.conversion)
                    .get("webhook")
                    .cloned(),
            );
            ensure!(
                webhooks.iter().all(|it| it["clientConfig"]["caBundle"] == data["ca.crt"]),
                "a bundle differs"
            );
            Ok(data["ca.crt"].clone())
        })
        .await
    }

    pub(crate) async fn rotate(&self) -> Result<()> {
        let annotation =
            Patch::Merge(json!({"metadata": {"annotations": {"trimtab.dev/rotation": "1"}}}));
        self.api::<Secret>().patch(&self.secret_name(), &Default::default(), &annotation).await?;
        Ok(())
    }
}

impl Running {
    pub(crate) async fn is_ready(&self) -> bool {
        matches!(probe(self.probes, "/readyz").await, Ok((200, _)))
    }

    /// Waits for a line of `/metrics` that has all the `parts` and this value.
    pub(crate) async fn until_metric(&self, parts: &[&str], value: u64) {
        eventually(&format!("{parts:?} to be {value}"), || async {
            let (_, text) = probe(self.probes, "/metrics").await?;
            let lines = Vec::from_iter(
                text.lines().filter(|line| parts.iter().all(|part| line.contains(part))),
            );
            ensure!(lines.iter().any(|line| line.ends_with(&format!(" {value}"))), "{lines:?}");
            Ok(())
        })
        .await;
    }

    /// As SIGTERM does.
    pub(crate) async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }
}

/// The message of a refusal.
pub(crate) fn refusal(result: kube::Result<Value>) -> String {
    match result {
        Err(kube::Error::Api(status)) => status.message,
        other => panic!("it was not refused: {other:?}"),
    }
}

pub(crate) fn heat(celsius: i64) -> Value {
    json!({"spec": {"heat": {"celsius": celsius}}})
}
