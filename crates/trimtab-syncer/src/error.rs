use std::{error::Error, fmt};

/// A method of a [`SyncController`](crate::SyncController).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// `sync_backends`
    Backends,
    /// `sync_load_balancer`
    LoadBalancer,
    /// `post_process`
    PostProcess,
    /// `gc_load_balancers`
    GcLoadBalancers,
    /// `gc_backends`
    GcBackends,
    /// `preview`
    Preview,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Backends => "syncing backends",
            Self::LoadBalancer => "syncing the load balancer",
            Self::PostProcess => "post-processing",
            Self::GcLoadBalancers => "collecting load balancers",
            Self::GcBackends => "collecting backends",
            Self::Preview => "previewing",
        })
    }
}

/// The failure of one stage.
#[derive(Debug)]
#[non_exhaustive]
pub struct StageError<E> {
    /// Where it failed.
    pub stage: Stage,
    /// What that stage returned.
    pub source: E,
}

impl<E: fmt::Display> fmt::Display for StageError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.stage, self.source)
    }
}

/// The failures of a collection: of one stage, or of both.
#[derive(Debug)]
pub struct GcError<E>(pub(crate) Vec<StageError<E>>);

impl<E> GcError<E> {
    /// The stages that failed, in the order in which they ran.
    pub fn failures(&self) -> &[StageError<E>] {
        &self.0
    }
}

impl<E: fmt::Display> fmt::Display for GcError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl<E: Error + 'static> Error for StageError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.source)
    }
}

impl<E: Error + 'static> Error for GcError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.first().and_then(Error::source)
    }
}
