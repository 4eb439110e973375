use std::{fmt, io, path::PathBuf, time::Duration};

/// The result of setting up or inspecting a test cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a [`Sweep`](crate::Sweep)'s scenario returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a test cluster could not be set up or inspected.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The requested Kubernetes version is malformed.
    #[error("{0:?} is not a Kubernetes version; write it like 1.34 or 1.34.3")]
    Version(String),

    /// No source had the programs of a control plane.
    #[error(
        "cannot find or install the programs of Kubernetes {version}:\n  {}\n\
         Install micromamba or conda, or put etcd, kube-apiserver, kube-controller-manager and \
         kubectl in one directory and name it in KUBEBUILDER_ASSETS",
        tried.join("\n  ")
    )]
    #[non_exhaustive]
    NoBinaries {
        /// The version that was looked for.
        version: String,
        /// Each source, and why it did not do.
        tried: Vec<String>,
    },

    /// A program of the control plane stopped.
    #[error("{program} stopped; check its flags and version against the end of its log:\n{log}")]
    #[non_exhaustive]
    Exited {
        /// The program's name.
        program: &'static str,
        /// The end of its log.
        log: String,
    },

    /// Something did not happen in time.
    #[error("waited {waited:?} in vain for {what}; last seen: {last}")]
    #[non_exhaustive]
    Timeout {
        /// What was awaited.
        what: String,
        /// For how long.
        waited: Duration,
        /// The last state seen.
        last: String,
    },

    /// The audit log was asked of a cluster that keeps none.
    #[error("this cluster keeps no audit log; start it with `Cluster::builder().audit()`")]
    NoAuditLog,

    /// A [`Sweep`](crate::Sweep) found a fault, or had no clean run to compare with.
    #[error("{run}: {problem}")]
    #[non_exhaustive]
    Sweep {
        /// The run that failed: where the operator was cut off, and in which namespace.
        run: String,
        /// What went wrong, with the difference from the clean run if there is one.
        problem: String,
    },

    /// A [`RoundTrip`](crate::RoundTrip) has changed an object, or had none to try.
    #[error("{0}")]
    RoundTrip(String),

    /// An [`Upgrade`](crate::Upgrade) has restarted or deleted something, or cannot use its file.
    #[error("{}: {problem}", file.display())]
    #[non_exhaustive]
    Upgrade {
        /// The recording.
        file: PathBuf,
        /// What went wrong.
        problem: String,
    },

    /// A request to the API server failed.
    #[error("cannot {action}")]
    #[non_exhaustive]
    Kube {
        /// What the request was for.
        action: String,
        /// Why it failed.
        source: Box<kube::Error>,
    },

    /// A file, port or process of this machine could not be used.
    #[error("cannot {action}")]
    #[non_exhaustive]
    Io {
        /// What was attempted.
        action: String,
        /// Why it failed.
        source: io::Error,
    },
}

// A test that returns an error prints it with `Debug`, where a derived one would escape the logs.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        std::error::Error::source(self).map_or(Ok(()), |source| write!(f, ": {source}"))
    }
}

/// Names the action that failed, to complete "cannot …".
pub(crate) trait Action<T> {
    fn action(self, action: impl fmt::Display) -> Result<T>;
}

impl<T> Action<T> for io::Result<T> {
    fn action(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Io { action: action.to_string(), source })
    }
}

impl<T> Action<T> for kube::Result<T> {
    fn action(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|source| Error::Kube { action: action.to_string(), source: Box::new(source) })
    }
}
