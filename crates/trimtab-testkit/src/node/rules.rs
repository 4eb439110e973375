//! What a test has chosen to happen to its Pods.

use futures::{Stream, stream};
use kube::ResourceExt;
use tokio::sync::watch;

const OUTCOME: &str = "testkit.trimtab.dev/outcome";

#[derive(Clone, Debug, Default)]
pub(super) struct Rules(watch::Sender<Vec<Rule>>);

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

impl Rules {
    pub(super) fn set(&self, namespace: &str, prefix: &str, outcome: Outcome) {
        self.0.send_modify(|rules| {
            rules.retain(|rule| rule.namespace != namespace || !rule.prefix.starts_with(prefix));
            rules.push(Rule { namespace: namespace.into(), prefix: prefix.into(), outcome });
        });
    }

    pub(super) fn outcome(&self, object: &impl ResourceExt) -> Outcome {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let rules = self.0.borrow();
        let rule = rules.iter().rfind(|r| r.namespace == namespace && name.starts_with(&r.prefix));
        match (rule, object.annotations().get(OUTCOME).map(String::as_str)) {
            (Some(rule), _) => rule.outcome,
            (None, Some("hold")) => Outcome::Hold,
            (None, Some("fail")) => Outcome::Fail,
            (None, _) => Outcome::Run,
        }
    }

    pub(super) fn changes(&self) -> impl Stream<Item = ()> + use<> {
        stream::unfold(self.0.subscribe(), |mut rules| async {
            rules.changed().await.ok().map(|()| ((), rules))
        })
    }
}
