//! Which tenant an object belongs to, and the environment in which a tenant's controllers run.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube::core::Expression;
use tokio_util::task::TaskTracker;
use trimtab_core::{Object, ObjectKey};
use trimtab_runtime::{Kind, Kubernetes, Store};

use crate::{Env, Result};

/// One tenant's share of the parents, for [`Env::for_tenant`]. Clones are the same tenancy.
///
/// An object belongs to the tenant that is recorded on it, or else to the one that its label
/// names. The record is an annotation, `TENANT:FINALIZER,…`, which is written together with those
/// finalizers and counts only while one of them is there.
#[derive(Clone, Debug)]
pub struct Tenancy(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    label: String,
    annotation: String,
    closed: AtomicBool,
}

impl Tenancy {
    /// The tenancy of the objects whose `label` is `name`, recorded in `annotation`.
    pub fn new(name: &str, label: &str, annotation: &str) -> Self {
        let (name, label, annotation) = (name.into(), label.into(), annotation.into());
        Self(Arc::new(Inner { name, label, annotation, closed: false.into() }))
    }

    /// From now on its controllers take on no new objects.
    pub fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
    }

    /// The objects of `kind` that hold its finalizers: as far as the cache knows, or with `ask`,
    /// also those of which only the server knows yet.
    ///
    /// # Errors
    ///
    /// If they cannot be listed.
    pub async fn users(&self, env: &Env, kind: &Kind, ask: bool) -> Result<Vec<ObjectKey>> {
        let view = self.view(&env.cache.store(kind, &env.selector));
        view.synced().await?;
        let mut objects = view.all();
        if ask {
            let mut selector = env.selector.clone();
            selector.extend([Expression::Equal(self.0.label.clone(), self.0.name.clone())]);
            objects
                .extend(Store::list(&env.cluster, kind, env.cache.scope(), &selector).await?.all());
        }
        let mut users: Vec<_> =
            objects.iter().filter(|it| self.holds(&it.object())).map(|it| it.key()).collect();
        users.sort();
        users.dedup();
        Ok(users)
    }

    /// Its part of a store of parents.
    pub fn view(&self, store: &Store) -> Store {
        let (label, annotation) = (self.0.label.clone(), self.0.annotation.clone());
        store.part(&format!("{label} {annotation}"), &self.0.name, move |object| {
            let recorded = record(object, &annotation).map(|(tenant, _)| tenant);
            recorded.or(object.label(&label)).map(str::to_owned)
        })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.load(Ordering::SeqCst)
    }

    pub(crate) fn holds(&self, object: &Object) -> bool {
        record(object, &self.0.annotation).is_some_and(|(tenant, _)| tenant == self.0.name)
    }

    pub(crate) fn is_named_by(&self, object: &Object) -> bool {
        object.label(&self.0.label) == Some(&self.0.name)
    }

    /// The record that `object` has once this tenant has added or removed `finalizer`.
    fn record_after(&self, object: &Object, finalizer: &str, present: bool) -> Option<String> {
        let mut held = record(object, &self.0.annotation).map(|it| it.1).unwrap_or_default();
        held.retain(|held| *held != finalizer);
        held.extend(present.then_some(finalizer));
        held.sort_unstable();
        (!held.is_empty()).then(|| format!("{}:{}", self.0.name, held.join(",")))
    }
}

/// The recorded tenant, and those of its finalizers that are still there.
fn record<'a>(object: &'a Object, annotation: &str) -> Option<(&'a str, Vec<&'a str>)> {
    let (tenant, listed) = object.annotation(annotation)?.split_once(':')?;
    let held: Vec<_> =
        listed.split(',').filter(|name| object.finalizers().any(|held| held == *name)).collect();
    (!held.is_empty()).then_some((tenant, held))
}

/// The write that adds or removes a finalizer, with the tenant's record; `None` if it is not needed.
pub(crate) fn finalizer_write<'a>(
    cluster: &'a Kubernetes,
    tenancy: Option<&'a Tenancy>,
    object: &'a Object,
    manager: &'a str,
    (finalizer, present): (&'a str, bool),
) -> Option<impl Future<Output = trimtab_runtime::Result<Object>> + 'a> {
    let record =
        tenancy.map(|it| (it.0.annotation.as_str(), it.record_after(object, finalizer, present)));
    let is_unrecorded = present
        && record.as_ref().is_some_and(|(name, value)| object.annotation(name) != value.as_deref());
    let mut finalizers: Vec<_> = object.finalizers().collect();
    match (finalizers.contains(&finalizer), present) {
        (true, false) => finalizers.retain(|held| *held != finalizer),
        (false, true) => finalizers.push(finalizer),
        _ if is_unrecorded => {}
        _ => return None,
    }
    Some(async move {
        match record {
            Some((name, value)) => {
                let annotation = (name, value.as_deref());
                cluster
                    .set_finalizers_and_annotation(object, manager, &finalizers, annotation)
                    .await
            }
            None => cluster.set_finalizers(object, manager, &finalizers).await,
        }
    })
}

/// Makes an object whose label has moved on look deleted, so that a controller which knows nothing
/// of tenants cleans up and lets go of it.
pub(crate) fn as_deleted(object: Object) -> Object {
    let mut value = object.value().clone();
    value["metadata"]["deletionTimestamp"] = value["metadata"]["creationTimestamp"].clone();
    Object::new(value).unwrap_or(object)
}

impl Env {
    /// An environment in which components see only this tenant's parents. It shares this one's
    /// watches, and stops with it or by [`stop`](Self::stop).
    #[must_use]
    #[doc(hidden)]
    pub fn for_tenant(&self, tenancy: &Tenancy) -> Self {
        Self {
            tenancy: Some(tenancy.clone()),
            stopping: self.stopping.child_token(),
            tasks: TaskTracker::new(),
            ready: Arc::default(),
            ..self.clone()
        }
    }

    /// The tenant's name, in an environment that was made for one.
    pub fn tenant(&self) -> Option<&str> {
        self.tenancy.as_ref().map(|tenancy| tenancy.0.name.as_str())
    }

    /// Tells the components in this environment to finish and return.
    #[doc(hidden)]
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// Once the components have returned or been dropped, waits until the last of their passes has
    /// ended too. Code that blocks outlives its cancellation.
    #[doc(hidden)]
    pub async fn drained(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_record_lasts_as_long_as_the_finalizers_that_it_lists() {
        let north = Tenancy::new("north", "tenant", "record");
        let object = |finalizers: &[&str]| {
            let metadata = json!({"name": "x", "finalizers": finalizers, "annotations": {"record": "north:a,c"}});
            Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap()
        };
        let after =
            |held, finalizer, present| north.record_after(&object(held), finalizer, present);
        assert_eq!(after(&["a", "c", "theirs"], "b", true).as_deref(), Some("north:a,b,c"));
        assert_eq!(after(&["a", "c"], "a", false).as_deref(), Some("north:c"));
        assert_eq!(after(&["a", "theirs"], "a", false), None);
        assert!(north.holds(&object(&["c"])) && !north.holds(&object(&["theirs"])));
    }
}
