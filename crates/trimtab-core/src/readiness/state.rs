use std::fmt;

use crate::text::printable;

/// How far an object has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is what its spec asks for.
    Ready,
    /// It is on its way, with what is lacking.
    Progressing(String),
    /// It will not get there without a change, with the reason.
    Failed(String),
    /// It is being deleted.
    Terminating,
    /// It does not exist.
    Missing,
    /// It is not ready, and is stopped on purpose; with what stops it and what is lacking.
    Suspended(String),
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Progressing(reason) => f.write_str(&printable(reason)),
            Self::Failed(reason) => write!(f, "failed: {}", printable(reason)),
            Self::Terminating => f.write_str("terminating"),
            Self::Missing => f.write_str("missing"),
            Self::Suspended(reason) => write!(f, "suspended: {}", printable(reason)),
        }
    }
}

/// What [`readiness`](crate::readiness()) cannot read from the object itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// It is a custom resource with a status subresource, so an empty status is not written yet.
    pub has_status: bool,
    /// The object is a claim whose storage class waits for the first consumer.
    pub binds_late: bool,
}
