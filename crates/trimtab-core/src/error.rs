use crate::ObjectKey;

/// An object that cannot be used as it is. Trying again does not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The value lacks what identifies a Kubernetes object.
    #[error("{what} {problem}")]
    #[non_exhaustive]
    Unidentified {
        /// As much of the identity as there is.
        what: String,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// The object has a field that no server would accept.
    #[error("{key}: {problem}")]
    #[non_exhaustive]
    Malformed {
        /// The object.
        key: Box<ObjectKey>,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// Two desired objects have one identity.
    #[error("{0} is desired twice; rename or remove one of the two")]
    Duplicate(ObjectKey),
    /// The object does not fit the Rust type that it was read as.
    #[error("cannot decode {key}: {problem}; correct the object or the Rust type")]
    #[non_exhaustive]
    Decode {
        /// The object.
        key: Box<ObjectKey>,
        /// The decoder's complaint.
        problem: String,
    },
}
