use crate::{Cached, Error};

/// One item of a [followed](super::follow) target. The namespaces of a scope are listed as one.
#[derive(Clone)]
pub(crate) enum Update {
    /// A list begins. What it does not name before `Complete` is gone.
    Listing,
    Listed(Cached),
    Complete,
    Changed(Cached),
    Gone(Cached),
    /// The kind is not served, so it has no objects. A list follows once it is.
    Unserved,
    /// For information: the watch goes on.
    Failed(Error),
}

impl Update {
    /// The object that the update is about.
    pub(crate) fn object(&self) -> Option<&Cached> {
        match self {
            Self::Listed(object) | Self::Changed(object) | Self::Gone(object) => Some(object),
            Self::Listing | Self::Complete | Self::Unserved | Self::Failed(_) => None,
        }
    }

    /// The update as the server would send it to a watch with the selector `matches`.
    pub(crate) fn filtered(self, matches: impl Fn(&Cached) -> bool) -> Option<Self> {
        match self {
            Self::Listed(object) if !matches(&object) => None,
            Self::Changed(object) if !matches(&object) => Some(Self::Gone(object)),
            update => Some(update),
        }
    }
}
