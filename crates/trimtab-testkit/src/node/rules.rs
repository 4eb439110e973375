//! What a test has chosen to happen to its Pods.

use futures::{Stream, stream};
use kube::ResourceExt;
use tokio::sync::watch;

const OUTCOME: &str = "testkit.trimtab.dev/outcome";

/// Decides what becomes of Pods. No container runs.
///
/// By default a Pod becomes Running and Ready, the Pod of a Job succeeds, a terminating Pod goes
/// away, and a PersistentVolumeClaim is bound and expanded. The real controllers do the rest, so
/// Deployments, StatefulSets and DaemonSets roll out, and Jobs complete.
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
pub(super) enum Outcome {
    Run,
    Hold,
    Fail,
}

impl Node {
    /// Keeps Pods whose name starts with `name_prefix` pending. Those that have started stay so.
    ///
    /// A claim with such a name is still bound, but its expansion waits.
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

    pub(super) fn outcome(&self, object: &impl ResourceExt) -> Outcome {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let rules = self.rules.borrow();
        let rule = rules.iter().rfind(|r| r.namespace == namespace && name.starts_with(&r.prefix));
        match (rule, object.annotations().get(OUTCOME).map(String::as_str)) {
            (Some(rule), _) => rule.outcome,
            (None, Some("hold")) => Outcome::Hold,
            (None, Some("fail")) => Outcome::Fail,
            (None, _) => Outcome::Run,
        }
    }

    pub(crate) fn new() -> Self {
        Self { rules: watch::Sender::default() }
    }

    pub(super) fn changes(&self) -> impl Stream<Item = ()> + use<> {
        stream::unfold(self.rules.subscribe(), |mut rules| async {
            rules.changed().await.ok().map(|()| ((), rules))
        })
    }
}
