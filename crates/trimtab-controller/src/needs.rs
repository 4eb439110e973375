use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use trimtab_runtime::Kind;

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
    /// The kinds that it reconciles, each with its field manager if that is not the operator's
    /// name. A [`Controller`](crate::Controller) fills this in.
    #[doc(hidden)]
    pub parents: Vec<(Kind, Option<String>)>,
    /// Those of them whose conditions it writes.
    #[doc(hidden)]
    pub reported: Vec<Kind>,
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

impl Needs {
    /// Adds what another component needs.
    #[doc(hidden)]
    pub fn merge(&mut self, other: Self) {
        fn unite<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
            for item in more {
                if !all.contains(&item) {
                    all.push(item);
                }
            }
        }
        unite(&mut self.parents, other.parents);
        unite(&mut self.children, other.children);
        unite(&mut self.retired, other.retired);
        unite(&mut self.inputs, other.inputs);
        unite(&mut self.rules, other.rules);
        unite(&mut self.reported, other.reported);
        unite(&mut self.cluster_rules, other.cluster_rules);
        unite(&mut self.crds, other.crds);
    }

    /// Every kind whose objects can be children, once.
    #[doc(hidden)]
    pub fn child_kinds(&self) -> Vec<Kind> {
        let all = || self.children.iter().chain(&self.retired);
        all()
            .enumerate()
            .filter(|(at, kind)| !all().take(*at).any(|it| it == *kind))
            .map(|(_, it)| it.clone())
            .collect()
    }
}
