use std::{fmt, sync::Arc};

use trimtab_core::{Object, ObjectKey, Owner, names};

use super::Name;
use crate::{Kind, read::with_kind};

/// An object as JSON text, which takes a tenth of the memory of its tree, and what is needed to
/// find and order it without parsing.
#[derive(Clone)]
pub(crate) struct Packed {
    name: Name,
    uid: Option<Box<str>>,
    version: Option<u64>,
    generation: Option<i64>,
    outdated: bool,
    terminating: bool,
    owner: Option<Arc<str>>,
    parent: Option<ObjectKey>,
    json: Box<[u8]>,
}

impl Packed {
    pub(crate) fn new(object: Object) -> Self {
        Self {
            name: Name::of(object.key()),
            uid: object.uid().map(Into::into),
            version: object.resource_version().and_then(|version| version.parse().ok()),
            generation: object.generation(),
            outdated: object.generation()
                != object.value()["status"]["observedGeneration"].as_i64(),
            terminating: object.is_terminating(),
            owner: object.label(names::OWNER).or(object.label(names::SET_MEMBER)).map(Into::into),
            parent: Owner::named_parent(&object),
            json: serde_json::to_vec(&object).unwrap_or_default().into(),
        }
    }

    pub(crate) fn of_kind(self, kind: &Kind) -> Cached {
        Cached { kind: kind.clone(), packed: Arc::new(self) }
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// An object in a cache. Everything but [`object`](Self::object) is cheap.
#[derive(Clone, Debug)]
pub struct Cached {
    kind: Kind,
    packed: Arc<Packed>,
}

impl Cached {
    pub(crate) fn new(kind: &Kind, object: &Object) -> Self {
        Packed::new(object.clone()).of_kind(kind)
    }

    /// Unpacks it.
    pub fn object(&self) -> Object {
        let value =
            serde_json::from_slice(&self.packed.json).expect("it was JSON when it was packed");
        with_kind(&self.kind, value).expect("it had an identity when it was packed")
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
    pub fn is_outdated(&self) -> bool {
        self.packed.outdated
    }

    /// Whether it has been deleted and waits for its finalizers.
    pub fn is_terminating(&self) -> bool {
        self.packed.terminating
    }

    /// The parent that its annotation names.
    pub fn named_parent(&self) -> Option<&ObjectKey> {
        self.packed.parent.as_ref()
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
        matches!((self.packed.version, other.packed.version), (Some(this), Some(other)) if this <= other)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match self.packed.version {
            Some(version) => other.packed.version == Some(version) && self.uid() == other.uid(),
            None => self.packed.json == other.packed.json,
        }
    }

    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        self.is_covered_by(other) && !other.is_covered_by(self)
    }
}
