//! The JSON tree of an [`Object`], which takes ten times the memory of its text, and so may be
//! built only when it is needed.

use std::{
    panic::RefUnwindSafe,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use crate::{Object, ObjectKey};

#[derive(Clone)]
pub(crate) enum Tree {
    Built(Value),
    OnDemand { value: OnceLock<Value>, is_terminating: bool, read: Arc<Read> },
}

type Read = dyn Fn() -> Value + Send + Sync + RefUnwindSafe;

impl Tree {
    pub(crate) fn get(&self) -> &Value {
        match self {
            Self::Built(value) => value,
            Self::OnDemand { value, read, .. } => value.get_or_init(&**read),
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut Value {
        match self {
            Self::Built(value) => value,
            Self::OnDemand { value, read, .. } => {
                *self = Self::Built(value.take().unwrap_or_else(&**read));
                self.get_mut()
            }
        }
    }

    pub(crate) fn is_terminating(&self) -> bool {
        match self {
            Self::Built(value) => !value["metadata"]["deletionTimestamp"].is_null(),
            Self::OnDemand { is_terminating, .. } => *is_terminating,
        }
    }
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

/// The object that `read` returns, which is called when more is needed than is given here.
pub fn on_demand(
    key: ObjectKey,
    is_terminating: bool,
    read: impl Fn() -> Value + Send + Sync + RefUnwindSafe + 'static,
) -> Object {
    Object::with_tree(
        key,
        Tree::OnDemand { value: OnceLock::new(), is_terminating, read: Arc::new(read) },
    )
}

/// The same object without its tree, if it was made [`on_demand`] and is unedited.
pub fn unread(object: Object) -> Object {
    let Tree::OnDemand { is_terminating, read, .. } = object.tree() else { return object };
    let (is_terminating, read) = (*is_terminating, read.clone());
    Object::with_tree(
        object.key().clone(),
        Tree::OnDemand { value: OnceLock::new(), is_terminating, read },
    )
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use serde_json::json;

    use super::*;

    #[test]
    fn a_tree_is_read_when_it_is_needed_and_an_edit_is_never_dropped() {
        static READS: AtomicUsize = AtomicUsize::new(0);
        let pod = || json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        let built = Object::new(pod()).unwrap();
        let object = on_demand(built.key().clone(), false, move || {
            READS.fetch_add(1, Relaxed);
            pod()
        });
        assert_eq!(
            (object.key(), object.is_terminating(), READS.load(Relaxed)),
            (built.key(), false, 0)
        );
        assert_eq!((object == built, object.uid(), READS.load(Relaxed)), (true, None, 1));

        let mut object = unread(object);
        object.set_label("a", "b");
        assert_eq!((unread(object).label("a"), READS.load(Relaxed)), (Some("b"), 2));
    }
}
