//! The JSON tree of an [`Object`], which takes ten times the memory of its text, and so may be
//! built only when it is needed.

use std::{
    panic::RefUnwindSafe,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use crate::{Object, ObjectKey};

/// Has an object in some other form than a tree.
pub trait Source: Send + Sync + RefUnwindSafe {
    /// Whether it has a `deletionTimestamp`.
    fn is_terminating(&self) -> bool;

    /// Builds its tree.
    fn read(&self) -> Value;

    /// Takes back a tree that it has built, which is no longer needed.
    fn take_back(&self, tree: Value);
}

#[derive(Clone)]
pub(crate) enum Tree {
    Built(Value),
    OnDemand(OnceLock<Value>, Arc<dyn Source>),
}

impl Tree {
    pub(crate) fn get(&self) -> &Value {
        match self {
            Self::Built(value) => value,
            Self::OnDemand(value, source) => value.get_or_init(|| source.read()),
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut Value {
        match self {
            Self::Built(value) => value,
            Self::OnDemand(value, source) => {
                *self = Self::Built(value.take().unwrap_or_else(|| source.read()));
                self.get_mut()
            }
        }
    }

    pub(crate) fn is_terminating(&self) -> bool {
        match self {
            Self::Built(value) => !value["metadata"]["deletionTimestamp"].is_null(),
            Self::OnDemand(_, source) => source.is_terminating(),
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Self::OnDemand(value, source) = self
            && let Some(tree) = value.take()
        {
            source.take_back(tree);
        }
    }
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

/// The object with this identity, which is read from `source` when more of it is needed.
pub fn on_demand(key: ObjectKey, source: Arc<dyn Source>) -> Object {
    Object::with_tree(key, Tree::OnDemand(OnceLock::new(), source))
}

/// The same object without its tree, if it was made [`on_demand`] and is unedited.
pub fn unread(object: Object) -> Object {
    match object.tree() {
        Tree::OnDemand(_, source) => on_demand(object.key().clone(), source.clone()),
        Tree::Built(_) => object,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use serde_json::json;

    use super::*;

    /// Counts the trees that it has built, and those that it has taken back.
    #[derive(Default)]
    struct Pod([AtomicUsize; 2]);

    impl Source for Pod {
        fn is_terminating(&self) -> bool {
            false
        }

        fn read(&self) -> Value {
            self.0[0].fetch_add(1, Relaxed);
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}})
        }

        fn take_back(&self, _: Value) {
            self.0[1].fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_tree_is_read_when_it_is_needed_and_an_edit_is_never_dropped() {
        let (built, source) =
            (Object::new(Pod::default().read()).unwrap(), Arc::new(Pod::default()));
        let counts = || source.0.each_ref().map(|count| count.load(Relaxed));
        let object = on_demand(built.key().clone(), source.clone());
        assert_eq!((object.key(), object.is_terminating(), counts()), (built.key(), false, [0, 0]));
        assert_eq!((object == built, object.uid(), counts()), (true, None, [1, 0]));

        let mut object = unread(object);
        object.set_label("a", "b");
        assert_eq!(unread(object).label("a"), Some("b"));
        assert_eq!(counts(), [2, 1]);
    }
}
