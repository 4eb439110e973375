//! A namespace with the operator in it, and a small deployment.

use std::{collections::BTreeMap, fmt::Debug, net::SocketAddr, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::StatefulSet,
        core::v1::{ConfigMap, Secret},
        events::v1::Event,
    },
};
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt, api::Patch};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::OnceCell};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};
use trimtab_controller::{Install, Operator};
use trimtab_testkit::{Cluster, Tap, eventually, eventually_within, until};

pub(super) const SHOP: &str = "
name: shop
releases: [{name: r, version: 1}]
instance_groups:
- name: db
  instances: 1
  persistent_disk: 1024
  jobs: [{name: pg, release: r, provides: {sql: {as: main}}, properties: {pass: ((db_pass))}}]
- name: web_ui
  instances: 1
  azs: [z1, z2]
  jobs:
  - name: app
    release: r
    consumes: {db: {from: main}}
    properties: {tls: ((tls.certificate)), domain: ((domain))}
- {name: smoke, lifecycle: errand, instances: 1, persistent_disk: 10, jobs: [{name: check, release: r}]}
variables:
- {name: db_pass, type: password}
- {name: ca, type: certificate, options: {is_ca: true, common_name: ca, key_length: 2048}}
- {name: tls, type: certificate, options: {ca: ca, common_name: ((domain)), key_length: 2048}}
";

pub(super) trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

pub(super) async fn cluster() -> Cluster {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let cluster = Cluster::shared().await.unwrap();
    let install = async || {
        cluster.install_crd(BOSHDeployment::crd()).await.unwrap();
        cluster.refresh_garbage_collector().await.unwrap();
    };
    INSTALLED.get_or_init(install).await;
    cluster
}

pub(super) fn operator(client: Client, bosh: Bosh) -> Operator {
    let operator = Operator::new("bosh").namespaces([client.default_namespace()]);
    operator.client(client).leader_election(false).with(bosh)
}

/// What a user does, in the client's namespace, to the deployment `shop`.
pub(super) struct User(pub(super) Client);

impl User {
    pub(super) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::default_namespaced(self.0.clone())
    }

    pub(super) async fn create<K: Namespaced>(&self, name: &str, mut body: Value) {
        body["metadata"]["name"] = name.into();
        let object: K = serde_json::from_value(body).unwrap();
        self.api().create(&Default::default(), &object).await.unwrap();
    }

    pub(super) async fn edit<K: Namespaced>(&self, name: &str, patch: Value) {
        self.api::<K>().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub(super) async fn delete<K: Namespaced>(&self, name: &str) {
        self.api::<K>().delete(name, &Default::default()).await.unwrap();
    }

    pub(super) async fn get<K: Namespaced>(&self, name: &str) -> Value {
        json!(self.api::<K>().get(name).await.unwrap())
    }

    pub(super) async fn all<K: Namespaced>(&self) -> Vec<K> {
        self.api().list(&Default::default()).await.unwrap().items
    }

    pub(super) async fn names<K: Namespaced>(&self) -> Vec<String> {
        self.all::<K>().await.iter().map(ResourceExt::name_any).collect()
    }

    pub(super) async fn set(&self, secret: &str, value: &str) {
        self.create::<Secret>(secret, json!({"stringData": {"value": value}})).await;
    }

    /// The manifest, an empty ops file and the variable `domain`.
    pub(super) async fn files(&self, manifest: &str) {
        self.create::<ConfigMap>("manifest", json!({"data": {"manifest": manifest}})).await;
        self.create::<Secret>("ops", json!({"stringData": {"ops": ""}})).await;
        self.set("shop.var-implicit-domain", "shop.example").await;
    }

    pub(super) async fn deploy(&self) {
        self.deploy_with(json!({})).await;
    }

    /// With more fields in the spec.
    pub(super) async fn deploy_with(&self, mut spec: Value) {
        spec["manifest"] = json!({"type": "configmap", "ref": "manifest"});
        spec["ops"] = json!([{"type": "secret", "ref": "ops"}]);
        let body =
            json!({"apiVersion": "bosh.trimtab.dev/v1", "kind": "BOSHDeployment", "spec": spec});
        self.create::<BOSHDeployment>("shop", body).await;
    }

    pub(super) async fn ops(&self, ops: &str) {
        self.edit::<Secret>("ops", json!({"stringData": {"ops": ops}})).await;
    }

    /// Waits for this state, with `text` in the message of `Ready`.
    pub(super) async fn reaches(&self, state: State, text: &str) -> BOSHDeployment {
        until(&self.api(), "shop", |it: &BOSHDeployment| {
            it.status.as_ref().is_some_and(|status| {
                let ready = status.common.condition("Ready");
                status.state == Some(state) && ready.is_some_and(|it| it.message.contains(text))
            })
        })
        .await
    }

    /// Waits for a stall with `text` in its message, and returns the message.
    pub(super) async fn stalls(&self, text: &str) -> String {
        eventually(&format!("a stall with {text:?}"), || async {
            let status = self.api::<BOSHDeployment>().get("shop").await.unwrap().status;
            let stalled = status.as_ref().and_then(|it| it.common.condition("Stalled"));
            let stalled = stalled.filter(|it| it.status == "True" && it.message.contains(text));
            stalled.map(|it| it.message.clone()).ok_or_else(|| format!("{status:#?}"))
        })
        .await
    }

    pub(super) async fn secret(&self, name: &str) -> BTreeMap<String, String> {
        let data = self.api::<Secret>().get(name).await.unwrap().data.into_iter().flatten();
        data.map(|(key, bytes)| (key, String::from_utf8(bytes.0).unwrap())).collect()
    }

    /// The data that the workload of `group` names.
    pub(super) async fn data(&self, group: &str) -> Value {
        let name = format!("shop-{group}");
        let set = json!(self.api::<StatefulSet>().get_opt(&name).await.unwrap());
        let secret = set["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"].as_str();
        let secret = self.secret(secret.unwrap_or(&format!("{name}.instance-group"))).await;
        serde_json::from_str(&secret["group.json"]).unwrap()
    }

    /// Waits until the StatefulSets, by name, have these generations.
    pub(super) async fn rolled(&self, expected: &[i64]) {
        eventually(&format!("the generations {expected:?}"), || async {
            let all = self.all::<StatefulSet>().await;
            let seen: Vec<_> = all.iter().filter_map(|it| it.metadata.generation).collect();
            if seen == expected { Ok(()) } else { Err(format!("{seen:?}")) }
        })
        .await;
    }

    pub(super) async fn states(&self) -> Vec<String> {
        let events = self.all::<Event>().await.into_iter();
        let events = events.filter(|event| event.reason.as_deref() == Some("StateChanged"));
        events.filter_map(|event| event.note).collect()
    }
}

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) namespace: String,
    pub(super) user: User,
    /// The operator's requests.
    pub(super) tap: Tap,
}

impl World {
    pub(super) async fn new() -> Self {
        let cluster = cluster().await;
        let namespace = cluster.namespace().await.unwrap();
        let user = User(cluster.tap().client_in(&namespace));
        let install = operator(user.0.clone(), Bosh::new()).manifests(&Install::new(&namespace));
        let mut account = String::new();
        for object in install.unwrap() {
            use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
            let (key, body) = (object.key(), object.value().clone());
            match key.kind.as_str() {
                "Role" => user.create::<Role>(&key.name, body).await,
                "RoleBinding" => user.create::<RoleBinding>(&key.name, body).await,
                "ServiceAccount" => account.clone_from(&key.name),
                _ => {}
            }
        }
        let tap = cluster.service_account(&namespace, &account).await.unwrap().tap();
        Self { cluster, namespace, user, tap }
    }

    /// With [`SHOP`] deployed.
    pub(super) async fn deployed() -> (Self, Running) {
        let world = Self::new().await;
        world.user.files(SHOP).await;
        world.user.deploy().await;
        let running = world.start(Bosh::new()).await;
        world.settled(&running).await;
        (world, running)
    }

    pub(super) async fn settled(&self, running: &Running) {
        running.idle().await;
        self.user.reaches(State::Deployed, "").await;
        running.idle().await;
    }

    pub(super) fn operator(&self, bosh: Bosh) -> Operator {
        operator(self.tap.client_in(&self.namespace), bosh)
    }

    pub(super) async fn start(&self, bosh: Bosh) -> Running {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, stop) = (listener.local_addr().unwrap(), CancellationToken::new());
        let run = self.operator(bosh).serve(listener).run(stop.clone().cancelled_owned());
        Running { task: AbortOnDropHandle::new(tokio::spawn(run)), stop, address }
    }

    pub(super) async fn assert_quiet_restart(&self, running: Running) {
        running.stop().await;
        self.tap.clear();
        self.start(Bosh::new()).await.idle().await;
        self.tap.assert_quiet();
    }

    /// The children that the operator has written since the tap was cleared.
    pub(super) fn written(&self) -> Vec<String> {
        let writes = self.tap.writes().into_iter().filter(|it| !it.dry_run);
        let writes = writes.filter(|it| !["events", "boshdeployments"].contains(&&*it.resource));
        let mut names: Vec<_> = writes.filter_map(|it| it.name).collect();
        names.sort();
        names
    }

    /// Asserts that `values` are in no object but Secrets.
    pub(super) fn assert_hidden(&self, values: &[&str]) {
        let kinds =
            "bdpl,events,statefulsets,cronjobs,services,pods,controllerrevisions,configmaps";
        let mut kubectl = self.cluster.kubectl();
        let output =
            kubectl.args(["get", kinds, "-oyaml", "-n", &self.namespace]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && text.contains("kind: BOSHDeployment"));
        assert_eq!(values.iter().position(|value| text.contains(value)), None);
    }
}

pub(super) struct Running {
    task: AbortOnDropHandle<trimtab_controller::Result<()>>,
    stop: CancellationToken,
    address: SocketAddr,
}

impl Running {
    pub(super) async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }

    /// Waits until it has made a pass, and none is running or due.
    pub(super) async fn idle(&self) {
        eventually_within(Duration::from_secs(600), "the operator to be idle", || async {
            let (_, text) = trimtab_testkit::probe(self.address, "/metrics").await?;
            let any = |series| text.lines().any(|it| it.starts_with(series) && !it.ends_with(" 0"));
            let is_busy = any("controller_runtime_active_workers") || any("workqueue_depth");
            let is_idle = any("controller_runtime_reconcile_total") && !is_busy;
            if is_idle { Ok(()) } else { Err(std::io::Error::other("it is busy")) }
        })
        .await;
    }
}
