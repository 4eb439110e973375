//! A stand-in for the scheduler, the kubelet and a volume provisioner.

mod pod;
mod volume;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::ready, stream};
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::{self, Action},
        watcher,
    },
};
use serde_json::json;
use tokio::sync::watch;

use crate::{Result, background::Background, cluster::Credentials, error::Action as _};

const NAME: &str = "testkit";
const OUTCOME: &str = "testkit.trimtab.dev/outcome";

/// Decides what becomes of Pods. No container runs.
///
/// By default a Pod becomes Running and Ready, the Pod of a Job succeeds, a terminating Pod goes
/// away, and a PersistentVolumeClaim is bound. The real controllers do the rest, so Deployments,
/// StatefulSets and DaemonSets roll out, and Jobs complete.
///
/// The annotation `testkit.trimtab.dev/outcome` on a Pod, with the value `hold` or `fail`, has the
/// effect of the method of that name. The methods take precedence, and the latest call wins.
///
/// # Caveats
///
/// Pods get no IP address, so that nothing is ever dialled, and Services have no endpoints.
/// Selectors, resources and missing volumes keep no Pod from running. On a cluster
/// [`without_node`](crate::ClusterBuilder::without_node) the methods have no effect.
///
/// ```no_run
/// # fn test(cluster: trimtab_testkit::Cluster, namespace: &str) {
/// cluster.node().hold(namespace, "migrate");
/// // Check that the operator waits for the migration, and then:
/// cluster.node().release(namespace, "migrate");
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Node {
    rules: watch::Sender<Vec<Rule>>,
}

#[derive(Debug)]
struct Rule {
    namespace: String,
    prefix: String,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Run,
    Hold,
    Fail,
}

struct Context {
    client: Client,
    node: Node,
}

impl Node {
    /// Keeps Pods whose name starts with `name_prefix` pending. Those that have started stay so.
    pub fn hold(&self, namespace: &str, name_prefix: &str) {
        self.set(namespace, name_prefix, Outcome::Hold);
    }

    /// Makes present and future Pods whose name starts with `name_prefix` fail.
    ///
    /// A Pod that restarts `Always` goes into `CrashLoopBackOff`, and any other to the phase
    /// `Failed`. A Job fails when its `backoffLimit` is spent, which is at once only if that is 0.
    pub fn fail(&self, namespace: &str, name_prefix: &str) {
        self.set(namespace, name_prefix, Outcome::Fail);
    }

    /// Lets Pods whose name starts with `name_prefix` run, whatever held them or made them fail.
    pub fn release(&self, namespace: &str, name_prefix: &str) {
        self.set(namespace, name_prefix, Outcome::Run);
    }

    fn set(&self, namespace: &str, prefix: &str, outcome: Outcome) {
        self.rules.send_modify(|rules| {
            rules.retain(|rule| rule.namespace != namespace || !rule.prefix.starts_with(prefix));
            rules.push(Rule { namespace: namespace.into(), prefix: prefix.into(), outcome });
        });
    }

    fn outcome(&self, pod: &Pod) -> Outcome {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let rules = self.rules.borrow();
        let rule = rules.iter().rfind(|r| r.namespace == namespace && name.starts_with(&r.prefix));
        match (rule, pod.annotations().get(OUTCOME).map(String::as_str)) {
            (Some(rule), _) => rule.outcome,
            (None, Some("hold")) => Outcome::Hold,
            (None, Some("fail")) => Outcome::Fail,
            (None, _) => Outcome::Run,
        }
    }

    pub(crate) fn new() -> Self {
        Self { rules: watch::Sender::default() }
    }

    /// Registers the node, and serves it until the result is dropped.
    pub(crate) async fn start(&self, credentials: &Credentials) -> Result<Background> {
        register(credentials.client()).await.action("register the stand-in node")?;
        let background = Background::new("testkit-node").action("start the stand-in node")?;
        let (node, credentials) = (self.clone(), credentials.clone());
        background.handle().spawn(async move { node.serve(credentials.client()).await });
        Ok(background)
    }

    async fn serve(self, client: Client) {
        let rule_changes = stream::unfold(self.rules.subscribe(), |mut rules| async {
            rules.changed().await.ok().map(|()| ((), rules))
        });
        let config = controller::Config::default().concurrency(16);
        let cx = Arc::new(Context { client: client.clone(), node: self });
        let all = watcher::Config::default;

        let pods = Controller::new(Api::<Pod>::all(client.clone()), all())
            .with_config(config.clone())
            .reconcile_all_on(rule_changes)
            .run(pod::reconcile, retry, cx.clone());
        let claims = Controller::new(Api::<PersistentVolumeClaim>::all(client.clone()), all())
            .with_config(config)
            .run(volume::provision, retry, cx.clone());
        let volumes = Controller::new(Api::<PersistentVolume>::all(client), all());
        let volumes = volumes.run(volume::reclaim, retry, cx);
        tokio::join!(
            pods.for_each(|_| ready(())),
            claims.for_each(|_| ready(())),
            volumes.for_each(|_| ready(())),
        );
    }
}

fn retry<K>(_: Arc<K>, _: &kube::Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_millis(250))
}

async fn register(client: Client) -> kube::Result<()> {
    let nodes = Api::<core::Node>::all(client);
    let params = PatchParams::apply("trimtab-testkit");
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": NAME,
            "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"},
        },
    });
    nodes.patch(NAME, &params, &Patch::Apply(node)).await?;
    // Admission taints every new node as not ready.
    nodes.patch(NAME, &params, &Patch::Merge(json!({"spec": {"taints": null}}))).await?;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    nodes.patch_status(NAME, &params, &Patch::Merge(ready)).await?;
    Ok(())
}
