use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, timeout};
use trimtab_core::Object;

use super::{
    mirror::{Source, mirror},
    sighting::{Sighting, Watch},
};
use crate::{Error, Kind, Kubernetes, Scope, follow::Target};

type Predicate = dyn Fn(&Object, &Object) -> bool + Send + Sync;

/// Which objects [`Runtime::watch_related`](crate::Runtime::watch_related) yields.
#[derive(Clone)]
pub struct Relation {
    kind: Kind,
    holds: Arc<Predicate>,
    scope: Option<Scope>,
    expected: Option<(usize, Duration)>,
}

impl Relation {
    /// The objects of `kind` for which `holds(object, candidate)` is true.
    pub fn new(
        kind: Kind,
        holds: impl Fn(&Object, &Object) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { kind, holds: Arc::new(holds), scope: None, expected: None }
    }

    /// The objects of `kind` with an owner reference to the object's uid.
    pub fn owned(kind: Kind) -> Self {
        Self::new(kind, |owner, candidate| {
            owner.uid().is_some_and(|uid| candidate.is_owned_by(uid))
        })
    }

    /// Where to look. The default is the object's namespace, or everywhere if it has none.
    #[must_use]
    pub fn within(self, scope: Scope) -> Self {
        Self { scope: Some(scope), ..self }
    }

    /// Ends the watch with [`Error::Timeout`] unless `count` objects match at once within
    /// `deadline`. Once they have, it goes on as any other.
    #[must_use]
    pub fn expect(self, count: usize, deadline: Duration) -> Self {
        Self { expected: Some((count, deadline)), ..self }
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relation({})", self.kind)
    }
}

/// Watches the objects that stand in `relation` to `object`.
pub(crate) fn related(cluster: &Kubernetes, object: &Object, relation: Relation) -> Watch {
    let Relation { kind, holds, scope, expected } = relation;
    let (key, object) = (object.key().clone(), object.clone());
    let scope = scope.unwrap_or_else(|| Scope::namespaces(key.namespace.clone()));
    let source = Source::roots(Target::all(kind.clone(), scope), move |it| holds(&object, it));
    let mut watch = mirror(cluster, vec![source], Vec::new());
    let Some((count, deadline)) = expected else { return watch };

    let start = Instant::now();
    Box::pin(async_stream::try_stream! {
        let mut matches = HashSet::new();
        while matches.len() < count {
            let next = timeout(deadline.saturating_sub(start.elapsed()), watch.next()).await;
            let late = |_| Error::Timeout(format!("{count} of {kind} related to {key}; there are {}", matches.len()));
            let Some(sighting) = next.map_err(late)?.transpose()? else { return };
            match &sighting {
                Sighting::Present { object, .. } => drop(matches.insert(object.key().clone())),
                Sighting::Gone(key) => drop(matches.remove(key)),
                _ => {}
            }
            yield sighting;
        }
        while let Some(sighting) = watch.next().await {
            yield sighting?;
        }
    })
}
