use std::time::Duration;

use trimtab_core::{Lifetime, Mode};

/// How much a plan finds out before anything is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// Nobody looks at the plan, so a doubt is an update and applying it settles the matter.
    #[default]
    Quick,
    /// Someone reviews the plan: doubts are dry-run, and each would-be create is read, to tell it
    /// from an adoption or a conflict.
    Review,
    /// As `Review`, and creates are dry-run too, so that the plan fails where the apply would.
    Preview,
    /// As `Review`, for credentials that may not dry-run: a doubt is an update with a local diff.
    Local,
}

/// What a [`Convergence`](super::Convergence) may do. The default adopts and replaces nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// How an existing object is told from a changed one.
    pub mode: Mode,
    /// How much a plan finds out.
    pub depth: Depth,
    /// Whether an existing object that belongs to nobody is taken over. A set then also prunes
    /// those that have its marks.
    pub adopt: bool,
    /// Field managers whose fields become ours. An object that belongs to nobody is adopted if
    /// one of them has written to it.
    pub former_managers: Vec<String>,
    /// Whether an object is deleted and created again when an immutable field changes.
    pub replace: bool,
    /// JSON pointers to fields that are left to another manager.
    pub left: Vec<String>,
    /// Whether an existing object keeps its content.
    pub create_once: bool,
    /// Whether an update fails as [`Error::Stale`](crate::Error::Stale), in place of being planned
    /// anew, if the object has changed since the plan was made.
    pub update_if_unchanged: bool,
    /// Whether the objects go with their parent.
    pub lifetime: Lifetime,
    /// Labels for every object.
    pub labels: Vec<(String, String)>,
    /// The namespace of objects that name none.
    pub namespace: Option<String>,
    /// How long to wait for an object that is being deleted. Without it, one that stands in the
    /// way of a create is [`Error::Lingering`](crate::Error::Lingering).
    pub patience: Option<Duration>,
}
