use std::{fmt, sync::Arc};

use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use trimtab_core::Object;
use trimtab_runtime::Kind;

use crate::{Result, outline::Outline};

/// What a component asks of the cluster. Its watches, its pruning and its RBAC all follow from this.
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// # use trimtab_runtime::Kind;
/// let mut needs = trimtab_controller::Needs::default();
/// needs.children.push(Kind::of::<ConfigMap>());
/// needs.inputs.push(Kind::of::<Secret>());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// The kinds that it makes.
    pub children: Vec<Kind>,
    /// The kinds that it no longer makes, and still prunes.
    pub retired: Vec<Kind>,
    /// The kinds that it reads.
    pub inputs: Vec<Kind>,
    /// Permissions for its direct calls of the client.
    pub rules: Vec<PolicyRule>,
    /// The same, granted across the cluster even if the operator keeps to some namespaces.
    pub cluster_rules: Vec<PolicyRule>,
    /// The definitions to install with it.
    pub crds: Vec<CustomResourceDefinition>,
}

/// What a component reconciles, and what it needs for that.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// The kinds that it reconciles, each with its field manager if that is not the operator's name.
    pub parents: Vec<(Kind, Option<String>)>,
    /// Those of them whose conditions it writes.
    pub with_conditions: Vec<Kind>,
    /// What parents must pass before any component reconciles them.
    pub checks: Vec<Check>,
    /// Its controllers, where it has more to say about them than their kinds.
    pub outlines: Vec<Outline>,
    /// The rest.
    pub needs: Needs,
}

type Verdict = dyn Fn(&Object) -> Result<()> + Send + Sync;

/// Judges a parent of any kind before each pass, unless it is being deleted. It is users' code.
#[derive(Clone)]
pub struct Check(pub Arc<Verdict>);

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Check")
    }
}

impl Declaration {
    /// Adds what another component declares.
    pub fn merge(&mut self, other: Self) {
        unite(&mut self.parents, other.parents);
        unite(&mut self.with_conditions, other.with_conditions);
        unite(&mut self.outlines, other.outlines);
        self.checks.extend(other.checks);
        let (needs, other) = (&mut self.needs, other.needs);
        unite(&mut needs.children, other.children);
        unite(&mut needs.retired, other.retired);
        unite(&mut needs.inputs, other.inputs);
        unite(&mut needs.rules, other.rules);
        unite(&mut needs.cluster_rules, other.cluster_rules);
        unite(&mut needs.crds, other.crds);
    }
}

/// Every kind whose objects can be children, once.
pub fn child_kinds(needs: &Needs) -> Vec<Kind> {
    let mut kinds = Vec::new();
    unite(&mut kinds, needs.children.iter().chain(&needs.retired).cloned());
    kinds
}

/// The RBAC rule for one resource.
pub fn policy_rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
        ..PolicyRule::default()
    }
}

fn unite<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
}
