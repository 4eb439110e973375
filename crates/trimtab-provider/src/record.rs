//! Which tenant an object belongs to: the one that is recorded on it, or else the one that its
//! label names. The record is an annotation, `TENANT:FINALIZER,…`, which is written together with
//! those finalizers and counts only while one of them is there.

use trimtab_core::Object;

/// The names of the label and of the annotation.
#[derive(Clone)]
pub(crate) struct TenantKeys {
    pub(crate) label: String,
    pub(crate) annotation: String,
}

impl TenantKeys {
    pub(crate) fn tenant_of<'a>(&self, object: &'a Object) -> Option<&'a str> {
        self.recorded_tenant(object).or(object.label(&self.label))
    }

    pub(crate) fn recorded_tenant<'a>(&self, object: &'a Object) -> Option<&'a str> {
        self.record(object).map(|(tenant, _)| tenant)
    }

    /// The record that `object` has once `tenant` has added or removed `finalizer`.
    pub(crate) fn record_after(
        &self,
        tenant: &str,
        object: &Object,
        finalizer: &str,
        present: bool,
    ) -> Option<String> {
        let mut held = self.record(object).map(|(_, held)| held).unwrap_or_default();
        held.retain(|held| *held != finalizer);
        held.extend(present.then_some(finalizer));
        held.sort_unstable();
        (!held.is_empty()).then(|| format!("{tenant}:{}", held.join(",")))
    }

    /// The recorded tenant, and those of its finalizers that are still there.
    fn record<'a>(&self, object: &'a Object) -> Option<(&'a str, Vec<&'a str>)> {
        let (tenant, listed) = object.annotation(&self.annotation)?.split_once(':')?;
        let is_held = |name: &&str| object.finalizers().any(|held| held == *name);
        let held: Vec<_> = listed.split(',').filter(is_held).collect();
        (!held.is_empty()).then_some((tenant, held))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_record_lasts_as_long_as_the_finalizers_that_it_lists() {
        let keys = TenantKeys { label: "tenant".into(), annotation: "record".into() };
        let object = |finalizers: &[&str]| {
            let metadata = json!({"name": "x", "finalizers": finalizers, "annotations": {"record": "north:a,c"}});
            Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap()
        };
        let after = |held, finalizer, present| {
            keys.record_after("north", &object(held), finalizer, present)
        };
        assert_eq!(after(&["a", "c", "theirs"], "b", true).as_deref(), Some("north:a,b,c"));
        assert_eq!(after(&["a", "c"], "a", false).as_deref(), Some("north:c"));
        assert_eq!(after(&["a", "theirs"], "a", false), None);
        assert_eq!(keys.recorded_tenant(&object(&["c"])), Some("north"));
        assert_eq!(keys.recorded_tenant(&object(&["theirs"])), None);
    }
}
