use std::{sync::Arc, time::Duration};

use trimtab_core::{ObjectKey, internal::text::printable};

use crate::Kind;

/// The result of talking to a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the cluster could not be read or changed. No variant holds a Secret's value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An object cannot be used as it is.
    #[error(transparent)]
    Object(#[from] trimtab_core::Error),

    /// An argument cannot be used as it is; the text has the remedy.
    #[error("{0}")]
    Usage(String),

    /// There is no usable kubeconfig or service account.
    #[error("no cluster is configured: {0}; set KUBECONFIG, or run in a Pod")]
    Unconfigured(String),

    /// The credentials, the proxy, TLS or a limit of this process kept a request from being sent.
    /// The text has the remedy.
    #[error("{0}")]
    Connect(String),

    /// The API server gave no usable answer. A write may still have happened.
    #[error(
        "cannot reach {server}: {cause}; check that it is running and that the kubeconfig's context is the right one"
    )]
    #[non_exhaustive]
    Unreachable {
        /// The server, as far as it is known.
        server: String,
        /// The innermost cause.
        cause: String,
        /// The client's error.
        #[source]
        source: Option<Arc<kube::Error>>,
    },

    /// The cluster does not serve the kind.
    #[error(
        "the cluster does not serve {0}; install its CustomResourceDefinition, or correct the kind and apiVersion"
    )]
    NotServed(Kind),

    /// RBAC does not allow the request.
    #[error("not allowed to {request}; add the RBAC rule {rule}")]
    #[non_exhaustive]
    Forbidden {
        /// What was asked.
        request: String,
        /// The rule that would allow it, as YAML.
        rule: String,
    },

    /// Validation or admission turned the request down.
    #[error("cannot {request}: {message}")]
    #[non_exhaustive]
    Invalid {
        /// What was asked.
        request: String,
        /// The server's reason.
        message: String,
        /// The fields at fault, where the server named them.
        fields: Vec<String>,
    },

    /// The change needs a replacement, which is not allowed.
    #[error("cannot update {key}: {} cannot change{}", printable(&fields.join(", ")), match obstacle {
        Some(obstacle) => format!(", and it cannot be replaced: {obstacle}"),
        None => "; undo that change, or allow replacement".into(),
    })]
    #[non_exhaustive]
    Immutable {
        /// The object.
        key: Box<ObjectKey>,
        /// The fields that cannot change.
        fields: Vec<String>,
        /// Why allowing replacement does not help, and the remedy.
        obstacle: Option<String>,
    },

    /// A change has an impact that the [set](crate::Set::fail_on) was told to fail on.
    #[error("refusing to {change}")]
    #[non_exhaustive]
    Impact {
        /// The change, on one line.
        change: String,
    },

    /// The object belongs to someone else.
    #[error("{key} belongs to {owner}; choose another name, or have that owner release it")]
    #[non_exhaustive]
    Foreign {
        /// The object.
        key: Box<ObjectKey>,
        /// Its owner.
        owner: String,
    },

    /// The object exists and belongs to nobody.
    #[error(
        "{0} already exists and is not managed here; allow its adoption, or choose another name"
    )]
    Unowned(ObjectKey),

    /// An earlier object of this name is still being deleted.
    #[error("an earlier {0} is still being deleted")]
    Lingering(ObjectKey),

    /// The object is the child of a deleted parent of the same name. Kubernetes' garbage collector
    /// can miss a parent that is created again while its own watch is down.
    #[error(
        "{0} belongs to an earlier parent of this name, and waits for the garbage collector; delete it if it stays"
    )]
    Uncollected(ObjectKey),

    /// Nothing can be created in the object's namespace any more.
    #[error(
        "the namespace of {0} is being deleted, with everything in it; create that again once it is gone"
    )]
    NamespaceTerminating(ObjectKey),

    /// The object was created, changed or deleted since it was read. Reading it again helps.
    #[error("cannot {0}: the object changed after it was read; try again")]
    Stale(String),

    /// The object was not patched, since the server would have dropped its `managedFields`.
    #[error(
        "not updating {0} while the conversion webhook of its CRD fails, since that would erase its managedFields; check that the webhook runs"
    )]
    ConversionDown(ObjectKey),

    /// Another run has changed the set while this one was under way.
    #[error("another run is changing the {0}; wait for it to end, then run again")]
    Overlap(String),

    /// An object that was waited for will not become ready without a change.
    #[error("{key} {state}")]
    #[non_exhaustive]
    Failed {
        /// The object.
        key: Box<ObjectKey>,
        /// The word "failed", and why.
        state: String,
    },

    /// A wait ran out; the text says for what.
    #[error("timed out waiting for {0}")]
    Timeout(String),

    /// Any other answer of the server.
    #[error("cannot {request}: {message} (HTTP {code})")]
    #[non_exhaustive]
    Refused {
        /// What was asked.
        request: String,
        /// The HTTP status.
        code: u16,
        /// The server's reason.
        message: String,
        /// How long the server asked us to wait.
        retry_after: Option<Duration>,
    },

    /// Several objects failed at once.
    #[error("{}", .0.iter().map(Error::to_string).collect::<Vec<_>>().join("; "))]
    Several(Vec<Error>),
}

impl Error {
    /// Each single error in this one.
    pub fn each(&self) -> &[Error] {
        match self {
            Self::Several(errors) => errors,
            one => std::slice::from_ref(one),
        }
    }

    /// Whether the same request will fail again until someone changes something.
    pub fn is_permanent(&self) -> bool {
        self.each().iter().all(|error| {
            matches!(
                error,
                Self::Object(_)
                    | Self::Usage(_)
                    | Self::Invalid { .. }
                    | Self::Immutable { .. }
                    | Self::Impact { .. }
            )
        })
    }

    /// How long the server asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        let asked = |error: &Error| match error {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        };
        self.each().iter().filter_map(asked).max()
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. } | Self::NotServed(_))
    }

    /// Whether the server says that the object is missing. Any other 404 is about the URL, as for
    /// a version that is no longer served, and says nothing about the object.
    pub(crate) fn is_missing(&self, key: &ObjectKey) -> bool {
        let Self::Refused { code: 404, message, .. } = self else { return false };
        key.group.is_empty() || message.ends_with("\" not found")
    }

    /// One error for all of them, in an order that does not depend on timing.
    pub(crate) fn join(mut errors: Vec<Error>) -> Result<()> {
        errors.sort_by_cached_key(Error::to_string);
        match errors.len() {
            0 => Ok(()),
            1 => Err(errors.remove(0)),
            _ => Err(Self::Several(errors)),
        }
    }
}
