//! Streams of some objects and of those related to them.

mod jobs;
mod mirror;
mod relation;
mod tree;

use std::collections::{HashMap, HashSet};

use futures::stream::BoxStream;
use trimtab_core::{Object, ObjectKey};

use self::mirror::{Place, Source};
pub use self::{
    relation::Relation,
    tree::{Row, Tree},
};
use crate::{Error, Kind, Kubernetes, Result, Scope, follow::Target};

/// What a watch says: first the present state, then each change. It reconnects by itself, and ends
/// only after an error, which is a missing permission or a missed deadline.
///
/// It says how things are, so of several quick changes to one object it may give only the last.
pub type Watch = BoxStream<'static, Result<Sighting>>;

/// One item of a [`Watch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sighting {
    /// The object is new to the watch, or has changed.
    #[non_exhaustive]
    Present {
        /// Its state.
        object: Object,
        /// The object that a built-in relation leads from; `None` for one that was asked for.
        parent: Option<ObjectKey>,
    },
    /// The object was deleted, or is no longer related.
    Gone(ObjectKey),
    /// The items so far make a whole picture. It follows the present state and each change.
    #[non_exhaustive]
    CaughtUp {
        /// The objects that were asked for by name and do not exist.
        missing: Vec<ObjectKey>,
    },
    /// For information: a request failed, and the watch goes on.
    Interrupted(Error),
}

impl Kubernetes {
    /// Watches the objects at these keys, with one watch for each kind and namespace.
    pub(crate) fn watch_named(&self, objects: Vec<(Kind, ObjectKey)>) -> Watch {
        let mut groups = HashMap::<_, HashSet<_>>::new();
        for (kind, key) in &objects {
            groups
                .entry((kind.clone(), key.namespace.clone()))
                .or_default()
                .insert(key.name.clone());
        }
        let (mut sources, mut related) = (Vec::new(), HashSet::new());
        for ((kind, namespace), names) in groups {
            let scope = match kind.resource().kind.as_str() {
                "Namespace" => Scope::namespaces(&names),
                _ => Scope::namespaces(namespace.clone()),
            };
            related.extend(relation::below(&kind).into_iter().map(|kind| (kind, scope.clone())));
            let name = names.iter().next().filter(|_| names.len() == 1).cloned();
            let target = Target { name, ..Target::all(kind, Scope::namespaces(namespace)) };
            sources.push(Source::roots(target, move |it| names.contains(&it.key().name)));
        }
        sources.extend(related.into_iter().map(|(kind, scope)| related_source(kind, scope)));
        self.mirror(sources, objects.into_iter().map(|(_, key)| key).collect())
    }

    /// Watches the objects of `targets` that `is_root` accepts, now or later.
    pub(crate) fn watch_where(
        &self,
        targets: Vec<Target>,
        is_root: impl Fn(&Object) -> bool + Clone + Send + 'static,
    ) -> Watch {
        let below = |target: &Target| {
            Vec::from_iter(
                relation::below(&target.kind).into_iter().map(|it| (it, target.scope.clone())),
            )
        };
        let related: HashSet<_> = targets.iter().flat_map(below).collect();
        let roots = targets.into_iter().map(|target| Source::roots(target, is_root.clone()));
        let related = related.into_iter().map(|(kind, scope)| related_source(kind, scope));
        self.mirror(roots.chain(related).collect(), Vec::new())
    }
}

fn related_source(kind: Kind, scope: Scope) -> Source {
    Source::related(Target::all(kind, scope), |object| {
        Place::Below(relation::hooks_of_parents(object))
    })
}
