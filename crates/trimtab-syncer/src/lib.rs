//! Syncs and collects things outside a Kubernetes cluster, such as load balancers.
//!
//! A [`Syncer`] makes the things that one object needs, and removes those that no object needs.
//! [`IngressSyncer`] makes one out of the five stages of a [`SyncController`]. Neither knows
//! Kubernetes. With the feature `controller`, a `Driver` runs any syncer inside an operator.

#[cfg(feature = "controller")]
mod driver;
mod error;
mod ingress;
mod syncer;

#[cfg(feature = "controller")]
pub use driver::{Context, Driver, Failure, Keep, Source};
pub use error::{GcError, Stage, StageError};
pub use ingress::{Backends, IngressSyncer, SyncController};
pub use syncer::{Outcome, Syncer};
