use std::{fmt, marker::PhantomData};

use crate::graph::StepId;

/// A step that was added, with the type of its children. A step can name only earlier ones, so
/// there is no way to write a cycle.
pub struct Handle<K> {
    pub(crate) id: StepId,
    child: PhantomData<fn() -> K>,
}

impl<K> Handle<K> {
    pub(crate) fn new(id: StepId) -> Self {
        Self { id, child: PhantomData }
    }
}

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Handle<K> {}

impl<K> fmt::Debug for Handle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({})", self.id.index)
    }
}
