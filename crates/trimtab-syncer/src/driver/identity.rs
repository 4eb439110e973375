//! The names that a driver stores in the cluster and outside. They outlive releases.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};
use trimtab_controller::{
    Error, Result,
    internal::{Env, Parents},
};
use trimtab_core::names::is_domain;
use trimtab_runtime::Kind;

/// Leaves room for the hash within a DNS label.
const LONGEST_INSTANCE: usize = 40;

pub(super) struct Identity {
    pub(super) instance: Arc<str>,
    pub(super) finalizer: String,
    pub(super) manager: String,
    pub(super) mark: Arc<str>,
}

impl Identity {
    pub(super) fn new(env: &Env, instance: &str, parents: &dyn Parents) -> Self {
        let namespaces: Vec<_> = env.cache.scope().names().collect();
        let terms = env.selector.clone().into_iter().map(|term| term.to_string()).collect();
        Self::of(
            &env.operator,
            instance,
            parents.store().kind(),
            (&namespaces, terms),
            parents.share(),
        )
    }

    fn of(
        operator: &str,
        instance: &str,
        kind: &Kind,
        (namespaces, mut terms): (&[&str], Vec<String>),
        tenant: Option<&str>,
    ) -> Self {
        terms.sort();
        terms.dedup();
        let kind = kind.resource();
        let parts = json!([operator, instance, kind.group, kind.kind, namespaces, terms, tenant]);
        let digest = Sha256::digest(parts.to_string());
        let hash: String = digest.iter().take(10).map(|byte| format!("{byte:02x}")).collect();
        Self {
            instance: instance.into(),
            finalizer: format!("{operator}.sync.trimtab.dev/{instance}"),
            manager: format!("{operator}-{}", manager(instance)),
            mark: format!("{instance}-{hash}").into(),
        }
    }
}

/// The field manager, without the operator's name in front.
pub(super) fn manager(instance: &str) -> String {
    format!("sync-{instance}")
}

pub(super) fn check(instance: &str) -> Result<()> {
    if is_domain(instance) && !instance.contains('.') && instance.len() <= LONGEST_INSTANCE {
        return Ok(());
    }
    Err(Error::permanent(format!(
        "{instance:?} cannot name an instance; use at most {LONGEST_INSTANCE} of a-z, 0-9 and '-'"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(namespaces: &[&str], terms: &[&str], tenant: Option<&str>) -> Identity {
        let terms = terms.iter().map(|term| (*term).to_owned()).collect();
        let kind = Kind::new("networking.k8s.io/v1", "Ingress");
        Identity::of("balancers", "edge", &kind, (namespaces, terms), tenant)
    }

    #[test]
    fn what_is_stored_never_changes() {
        let identity = identity(&["shop"], &["b=2", "a=1"], Some("north"));
        assert_eq!(identity.finalizer, "balancers.sync.trimtab.dev/edge");
        assert_eq!(identity.manager, "balancers-sync-edge");
        assert_eq!(&*identity.mark, "edge-6fa082a3082a2f73dd91");
    }

    #[test]
    fn each_scope_and_tenant_has_its_own_mark() {
        let others = [
            identity(&["a"], &[], None),
            identity(&[], &["a"], None),
            identity(&[], &[], Some("a")),
        ];
        let marks: std::collections::HashSet<_> =
            others.into_iter().chain([identity(&[], &[], None)]).map(|it| it.mark).collect();
        assert_eq!(marks.len(), 4);
    }
}
