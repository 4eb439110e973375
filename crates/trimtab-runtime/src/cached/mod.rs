//! The form in which caches hold an object.

mod name;
mod packed;
mod spare;
mod text;

use std::sync::Arc;

use serde_json::Value;
use trimtab_core::{
    Object, ObjectKey,
    internal::objects::{Source, on_demand},
};

pub(crate) use self::{name::Name, packed::Packed, text::Compressor};
use crate::{Error, Kind, Result};

/// An object in a cache. Everything but [`object`](Self::object) is cheap.
#[derive(Clone, Debug)]
pub struct Cached {
    kind: Kind,
    packed: Arc<Packed>,
}

impl Cached {
    pub(crate) fn new(kind: &Kind, object: &Object) -> Self {
        Self::from_packed(kind, Packed::new(object))
    }

    pub(crate) fn from_packed(kind: &Kind, packed: Packed) -> Self {
        Self { kind: kind.clone(), packed: Arc::new(packed) }
    }

    pub(crate) fn compressed(mut self, compressor: &Compressor) -> Self {
        compressor.compress(&mut Arc::make_mut(&mut self.packed).json);
        self
    }

    /// Unpacks the object. Of an object that is nested more than 128 levels deep, only some metadata is left.
    pub fn object(&self) -> Object {
        on_demand(self.key(), Arc::new(Unpacker(self.clone())))
    }

    /// Unpacks the object for a reader who would take a missing part for an empty one.
    pub(crate) fn whole(&self) -> Result<Object> {
        self.packed.unpack_whole(&self.kind).and_then(|it| Object::new(it).ok()).ok_or_else(|| {
            Error::Usage(format!(
                "cannot read {}: it is nested more than 128 levels deep; flatten or delete it",
                self.key()
            ))
        })
    }

    pub(crate) fn metadata(&self) -> Object {
        Object::new(self.packed.unpack_head(&self.kind))
            .expect("it had an identity when it was packed")
    }

    /// Its identity.
    pub fn key(&self) -> ObjectKey {
        self.kind.key(self.name().namespace(), self.name().name())
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> Option<&str> {
        self.packed.uid.as_deref()
    }

    /// `metadata.generation`.
    pub fn generation(&self) -> Option<i64> {
        self.packed.generation
    }

    /// Whether `status.observedGeneration` differs from its generation.
    pub(crate) fn is_outdated(&self) -> bool {
        self.packed.outdated
    }

    /// Whether it has been deleted and waits for its finalizers.
    pub fn is_terminating(&self) -> bool {
        self.packed.terminating
    }

    pub(crate) fn name(&self) -> &Name {
        &self.packed.name
    }

    pub(crate) fn owner_label(&self) -> Option<&Arc<str>> {
        self.packed.owner.as_ref()
    }

    /// Whether this state is known to be no later than `other`. Versions of one resource are
    /// increasing integers, except on some aggregated servers.
    pub(crate) fn is_covered_by(&self, other: &Self) -> bool {
        matches!((self.version(), other.version()), (Some(this), Some(other)) if this <= other)
    }

    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        self.is_covered_by(other) && !other.is_covered_by(self)
    }

    /// Whether both are known to be the same state of the same object.
    pub(crate) fn is_same_version_as(&self, other: &Self) -> bool {
        self.version().is_some() && self.version() == other.version() && self.uid() == other.uid()
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.is_same_version_as(other)
            || (self.version().is_none() && self.object() == other.object())
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        self.packed.resource_version.as_deref()
    }

    fn version(&self) -> Option<u64> {
        self.resource_version()?.parse().ok()
    }
}

/// Keeps [`Source`] out of the public API of [`Cached`].
struct Unpacker(Cached);

impl Source for Unpacker {
    fn is_terminating(&self) -> bool {
        self.0.is_terminating()
    }

    fn read(&self) -> Value {
        self.0.packed.unpack(&self.0.kind)
    }

    fn take_back(&self, tree: Value) {
        self.0.packed.json.take_back(tree);
    }
}
