//! Streams of some objects and of those related to them.

mod built_in;
mod jobs;
mod mirror;
mod relation;
mod sighting;
mod tree;

use std::collections::{HashMap, HashSet};

use trimtab_core::{Object, ObjectKey};

use self::mirror::{Source, mirror};
pub use self::{
    relation::Relation,
    sighting::{Sighting, Watch},
    tree::{Row, Tree},
};
pub(crate) use self::{relation::related, tree::until_ready};
use crate::{Kind, Kubernetes, Scope, follow::Target};

/// Watches the objects at these keys, with one watch for each kind and namespace.
pub(crate) fn named(cluster: &Kubernetes, objects: Vec<(Kind, ObjectKey)>) -> Watch {
    let mut groups = HashMap::<_, HashSet<_>>::new();
    for (kind, key) in &objects {
        groups.entry((kind.clone(), key.namespace.clone())).or_default().insert(key.name.clone());
    }
    let (mut sources, mut related) = (Vec::new(), HashSet::new());
    for ((kind, namespace), names) in groups {
        let scope = match kind.resource().kind.as_str() {
            "Namespace" => Scope::namespaces(&names),
            _ => Scope::namespaces(namespace.clone()),
        };
        related.extend(built_in::kinds_below(&kind, &scope));
        let name = names.iter().next().filter(|_| names.len() == 1).cloned();
        let target = Target { name, ..Target::all(kind, Scope::namespaces(namespace)) };
        sources.push(Source::roots(target, move |it| names.contains(&it.key().name)));
    }
    sources.extend(related.into_iter().map(Source::dependents));
    mirror(cluster, sources, objects.into_iter().map(|(_, key)| key).collect())
}

/// Watches the objects of `targets` that `is_root` accepts, now or later.
pub(crate) fn matching(
    cluster: &Kubernetes,
    targets: Vec<Target>,
    is_root: impl Fn(&Object) -> bool + Clone + Send + 'static,
) -> Watch {
    let related: HashSet<_> =
        targets.iter().flat_map(|it| built_in::kinds_below(&it.kind, &it.scope)).collect();
    let roots = targets.into_iter().map(|target| Source::roots(target, is_root.clone()));
    mirror(cluster, roots.chain(related.into_iter().map(Source::dependents)).collect(), Vec::new())
}
