//! A namespace with an operator in it, and a custom resource to try things on.

use std::{fmt::Debug, net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{core::v1::ConfigMap, events::v1::Event},
};
use kube::{
    Api, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use trimtab::{Object, Operator, Reconciler, Trigger, reconciler::Parent, step};
use trimtab_testkit::{Cluster, Tap, eventually, until};

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test.trimtab.dev",
    version = "v1",
    kind = "Kiln",
    namespaced,
    status = "KilnStatus"
)]
#[serde(default)]
pub(crate) struct KilnSpec {
    pub(crate) maps: Vec<String>,
    pub(crate) note: String,
    /// The schema takes any string.
    #[schemars(with = "Option<String>")]
    pub(crate) address: Option<std::net::IpAddr>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct KilnStatus {
    #[serde(flatten)]
    pub(crate) common: trimtab::Status,
    pub(crate) parts: Option<Vec<String>>,
    pub(crate) theirs: Option<String>,
}

/// A custom resource that no operator serves, so that a test can play its controller.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test.trimtab.dev",
    version = "v1",
    kind = "Burner",
    namespaced,
    status = "trimtab::Status"
)]
pub(crate) struct BurnerSpec {
    pub(crate) note: String,
}

pub(crate) fn typed<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn map(name: &str, note: &str) -> ConfigMap {
    typed(json!({"metadata": {"name": name}, "data": {"note": note}}))
}

pub(crate) fn maps(kiln: &Kiln) -> Vec<ConfigMap> {
    kiln.spec.maps.iter().map(|name| map(name, &kiln.spec.note)).collect()
}

/// One step that makes the ConfigMaps which the spec names.
pub(crate) fn kilns() -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    kilns.add(step("maps", maps));
    kilns
}

pub(crate) fn note(map: &ConfigMap) -> &str {
    map.data.as_ref().and_then(|data| data.get("note")).map_or("", String::as_str)
}

/// A condition for the current generation, as `STATUS REASON: message`.
pub(crate) fn condition(parent: &impl Serialize, type_: &str) -> String {
    let parent = Object::from_typed(parent).unwrap();
    let current = parent
        .condition(type_)
        .filter(|it| it["observedGeneration"].as_i64() == parent.generation());
    let text = |it: &Value, field: &str| it[field].as_str().unwrap().to_owned();
    current
        .map(|it| format!("{} {}: {}", text(it, "status"), text(it, "reason"), text(it, "message")))
        .unwrap_or_default()
}

pub(crate) trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
> Namespaced for K
{
}

/// What hooks write down, for the test to read.
#[derive(Clone, Default)]
pub(crate) struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    pub(crate) fn add(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    pub(crate) fn read(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    pub(crate) async fn reaches(&self, lines: usize) {
        let check = || async {
            if self.read().len() >= lines { Ok(()) } else { Err(format!("{:?}", self.read())) }
        };
        eventually(&format!("{lines} lines in the diary"), check).await;
    }
}

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
    /// The operator's requests.
    pub(crate) tap: Tap,
}

impl World {
    pub(crate) async fn new() -> Self {
        static INSTALLED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
        let cluster = Cluster::shared().await.unwrap();
        let install = async || {
            for crd in [
                Kiln::crd(),
                Burner::crd(),
                trimtab_examples::webapp::WebApp::crd(),
                trimtab_examples::database::Database::crd(),
            ] {
                cluster.install_crd(crd).await.unwrap();
            }
            cluster.refresh_garbage_collector().await.unwrap();
        };
        INSTALLED.get_or_init(install).await;
        Self::on(cluster).await
    }

    pub(crate) async fn on(cluster: Cluster) -> Self {
        Self { namespace: cluster.namespace().await.unwrap(), tap: cluster.tap(), cluster }
    }

    pub(crate) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client(), &self.namespace)
    }

    /// Named after the namespace, so that what it does to cluster-scoped objects is its own too.
    pub(crate) fn operator(&self) -> Operator {
        let operator = Operator::new(&self.namespace).client(self.tap.client_in(&self.namespace));
        operator.namespaces([&self.namespace]).leader_election(false)
    }

    pub(crate) async fn start<P: Parent, D: Default + Send + 'static>(
        &self,
        reconciler: Reconciler<P, D>,
    ) -> Running {
        Running::start(self.operator(), reconciler).await
    }

    /// What `plan` would have the reconciler perform, and why a step stops.
    pub(crate) async fn operations(&self, reconciler: Reconciler<Kiln>) -> Vec<String> {
        let previews = self.operator().with(reconciler).plan(None).await.unwrap().into_iter();
        let lines = previews
            .flat_map(|it| it.operations.into_iter().chain(it.stop.map(|it| it.to_string())));
        lines.map(|line| line.replace(&format!("{}/", self.namespace), "")).collect()
    }

    pub(crate) async fn set_note(&self, note: &str) {
        self.edit::<Kiln>("k", json!({"spec": {"note": note}})).await;
    }

    pub(crate) async fn create<K: Namespaced>(&self, object: &K) -> K {
        self.api().create(&Default::default(), object).await.unwrap()
    }

    pub(crate) async fn kiln(&self, name: &str, maps: &[&str]) -> Kiln {
        self.create(&Kiln::new(name, typed(json!({"maps": maps})))).await
    }

    pub(crate) async fn get<K: Namespaced>(&self, name: &str) -> K {
        self.api().get(name).await.unwrap()
    }

    pub(crate) async fn has<K: Namespaced>(&self, name: &str) -> bool {
        self.api::<K>().get_opt(name).await.unwrap().is_some()
    }

    pub(crate) async fn uid<K: Namespaced>(&self, name: &str) -> String {
        self.get::<K>(name).await.uid().unwrap()
    }

    pub(crate) async fn edit<K: Namespaced>(&self, name: &str, patch: Value) -> K {
        let params =
            PatchParams { field_manager: Some("someone".into()), ..PatchParams::default() };
        self.api().patch(name, &params, &Patch::Merge(patch)).await.unwrap()
    }

    pub(crate) async fn delete<K: Namespaced>(&self, name: &str) {
        self.api::<K>().delete(name, &Default::default()).await.unwrap();
    }

    pub(crate) async fn until<K: Namespaced>(&self, name: &str, holds: impl Fn(&K) -> bool) -> K {
        until(&self.api(), name, holds).await
    }

    pub(crate) async fn gone<K: Namespaced>(&self, name: &str) {
        trimtab_testkit::until_gone(&self.api::<K>(), name).await;
    }

    /// Waits for a condition that contains `text`, and returns it.
    pub(crate) async fn reports<K: Namespaced>(
        &self,
        name: &str,
        type_: &str,
        text: &str,
    ) -> String {
        condition(&self.until::<K>(name, |it| condition(it, type_).contains(text)).await, type_)
    }

    pub(crate) async fn ready<K: Namespaced>(&self, name: &str) -> K {
        self.until(name, |it| condition(it, "Ready").starts_with("True")).await
    }

    pub(crate) async fn all_ready<K: Namespaced>(&self, count: usize) {
        let check = || async {
            let all = self.api::<K>().list(&Default::default()).await.unwrap();
            let ready = all.iter().filter(|it| condition(it, "Ready").starts_with("True")).count();
            if ready == count { Ok(()) } else { Err(format!("{ready} are")) }
        };
        trimtab_testkit::eventually_within(Duration::from_secs(300), "all to be ready", check)
            .await;
    }

    /// The operator's events, as `TYPE REASON: note`.
    pub(crate) async fn events(&self) -> Vec<String> {
        let all = self.api::<Event>().list(&Default::default()).await.unwrap().into_iter();
        let ours = all.filter(|event| event.reporting_controller.as_ref() == Some(&self.namespace));
        ours.map(|it| format!("{} {}: {}", it.type_.unwrap(), it.reason.unwrap(), it.note.unwrap()))
            .collect()
    }

    /// The operator's writes to one resource, as `VERB NAME`.
    pub(crate) fn writes(&self, resource: &str) -> Vec<String> {
        let writes = self
            .tap
            .writes()
            .into_iter()
            .filter(|it| it.resource == resource && it.subresource.is_none());
        let verb = |it: &trimtab_testkit::Request| {
            if it.dry_run { "dry-run".into() } else { format!("{:?}", it.verb).to_lowercase() }
        };
        writes.map(|it| format!("{} {}", verb(&it), it.name.clone().unwrap_or_default())).collect()
    }

    /// Asserts that neither a further pass nor a restart writes anything.
    pub(crate) async fn assert_quiet<P: Parent, D: Default + Send + 'static>(
        &self,
        running: Running,
        parents: u64,
        reconciler: Reconciler<P, D>,
    ) -> Running {
        running.recheck(parents).await;
        self.tap.clear();
        running.recheck(parents).await;
        running.stop().await;
        let running = self.start(reconciler).await;
        running.idle_after(parents).await;
        self.tap.assert_quiet();
        running
    }
}

/// An operator in this process. Dropping it is a crash.
pub(crate) struct Running {
    pub(crate) task: AbortOnDropHandle<trimtab::Result<()>>,
    pub(crate) trigger: Trigger,
    pub(crate) stop: CancellationToken,
    pub(crate) probes: Probes,
}

impl Running {
    pub(crate) async fn start<P: Parent, D: Default + Send + 'static>(
        operator: Operator,
        reconciler: Reconciler<P, D>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (probes, trigger, stop) = (
            Probes(listener.local_addr().unwrap()),
            reconciler.trigger(),
            CancellationToken::new(),
        );
        let run = operator.with(reconciler).serve(listener).run(stop.clone().cancelled_owned());
        Self { task: AbortOnDropHandle::new(tokio::spawn(run)), trigger, stop, probes }
    }

    pub(crate) async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }

    pub(crate) async fn passes(&self) -> u64 {
        self.probes.sum("controller_runtime_reconcile_total").await
    }

    pub(crate) async fn idle_after(&self, passes: u64) {
        self.probes.idle_after(passes).await;
    }

    /// Has every parent reconciled once more.
    pub(crate) async fn recheck(&self, parents: u64) {
        self.idle_after(0).await;
        let before = self.passes().await;
        self.trigger.queue_all();
        self.idle_after(before + parents).await;
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Probes(pub(crate) SocketAddr);

impl Probes {
    /// The status and the body.
    pub(crate) async fn get(self, path: &str) -> (u16, String) {
        trimtab_testkit::probe(self.0, path).await.unwrap()
    }

    pub(crate) async fn answers(self, path: &str, status: u16) {
        let check = || async {
            Some(self.get(path).await).filter(|it| it.0 != status).map_or(Ok(()), |it| Err(it.1))
        };
        eventually(&format!("{path} to answer {status}"), check).await;
    }

    /// The sum of the series that start with `prefix`.
    pub(crate) async fn sum(self, prefix: &str) -> u64 {
        sum(&self.get("/metrics").await.1, prefix)
    }

    pub(crate) async fn idle_after(self, passes: u64) {
        let check = || async {
            let text = self.get("/metrics").await.1;
            let [done, active, due] = [
                "controller_runtime_reconcile_total",
                "controller_runtime_active_workers",
                "workqueue_depth",
            ]
            .map(|it| sum(&text, it));
            let served = sum(&text, "controller_runtime_max_concurrent_reconciles") > 0;
            if served && done >= passes && active + due == 0 {
                Ok(())
            } else {
                Err(format!("{done} done, {active} active, {due} due"))
            }
        };
        trimtab_testkit::eventually_within(
            Duration::from_secs(300),
            &format!("rest after {passes} passes"),
            check,
        )
        .await;
    }
}

fn sum(metrics: &str, prefix: &str) -> u64 {
    let values = metrics
        .lines()
        .filter(|line| line.starts_with(prefix))
        .map(|line| line.rsplit(' ').next().unwrap());
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}
