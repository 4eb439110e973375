use futures::stream::BoxStream;
use trimtab_core::{Object, ObjectKey};

use crate::{Error, Result};

/// What a watch says: first the present state, then each change. It reconnects by itself, and ends
/// only after an error, which is a missing permission or a missed deadline.
///
/// It says how things are, so of several quick changes to one object it may give only the last.
pub type Watch = BoxStream<'static, Result<Sighting>>;

/// One item of a [`Watch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sighting {
    /// The object is new to the watch, or has changed.
    #[non_exhaustive]
    Present {
        /// Its state.
        object: Object,
        /// The object that a built-in relation leads from; `None` for one that was asked for.
        parent: Option<ObjectKey>,
    },
    /// The object was deleted, or is no longer related.
    Gone(ObjectKey),
    /// The items so far are a consistent whole. This follows the present state and each change.
    #[non_exhaustive]
    CaughtUp {
        /// The objects that were asked for by name and do not exist.
        missing: Vec<ObjectKey>,
    },
    /// For information: a request failed, and the watch goes on.
    Interrupted(Error),
}
