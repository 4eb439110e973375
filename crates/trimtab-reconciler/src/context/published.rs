use std::{
    any::Any,
    collections::{HashMap, HashSet},
};

use trimtab_core::{Object, ObjectKey, Plan};

/// What the steps of one pass must see of each other while they run. Entries are only added.
#[derive(Default)]
pub(crate) struct Published {
    /// Which step desires each object. It is entered before any write, so two steps never fight.
    claims: HashMap<ObjectKey, usize>,
    /// The live children of the steps that have been applied or are switched off.
    /// `None` is the step that a [`Fixture`](crate::Fixture) stands in for.
    children: HashMap<Option<usize>, Vec<Object>>,
    /// What the external steps have observed.
    outputs: HashMap<Option<usize>, Box<dyn Any + Send>>,
    /// The children of which some change is not applied yet.
    pub(crate) held: HashSet<ObjectKey>,
    /// In a preview: what each step would apply.
    pub(crate) plans: HashMap<usize, Plan>,
}

impl Published {
    /// Claims an object for `step`, or returns the step that has claimed it before.
    pub(super) fn claim(&mut self, key: &ObjectKey, step: usize) -> Option<usize> {
        let earlier = self.claims.get(key).copied();
        earlier.or_else(|| self.claims.insert(key.clone(), step))
    }

    pub(crate) fn is_claimed(&self, key: &ObjectKey) -> bool {
        self.claims.contains_key(key)
    }

    pub(crate) fn set_children(&mut self, step: Option<usize>, children: Vec<Object>) {
        self.children.insert(step, children);
    }

    pub(crate) fn set_outputs(&mut self, step: Option<usize>, outputs: Box<dyn Any + Send>) {
        self.outputs.insert(step, outputs);
    }

    pub(crate) fn outputs<O: Any + Clone>(&self, step: Option<usize>) -> Option<O> {
        self.outputs.get(&step)?.downcast_ref().cloned()
    }

    pub(super) fn children(&self, step: Option<usize>) -> Option<Vec<Object>> {
        self.children.get(&step).cloned()
    }
}
