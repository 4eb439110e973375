//! Runs the control loop of a Kubernetes operator.
//!
//! A [`Controller`] calls a [`Reconcile`] for each object of one kind, with a queue, backoff,
//! finalizers, status and events. An [`Operator`] runs controllers, with leadership, shutdown,
//! metrics, probes and a command line.

mod backoff;
mod component;
mod controller;
mod env;
mod error;
mod events;
mod explain;
mod finalizer;
mod gate;
mod given;
// For trimtab's other crates, which pin this one's exact version.
#[doc(hidden)]
pub mod internal;
mod lease_marks;
mod metrics;
mod needs;
mod operator;
mod outline;
mod outside;
mod own_events;
mod parents;
mod pass;
mod pass_ext;
mod preview;
mod queue;
mod reader;
mod reconcile;
mod report;
mod rollout;
mod server;
mod spans;
mod status;
mod tasks;
mod trigger;

pub use component::{Component, IntoComponent};
pub use controller::Controller;
pub use error::{Error, Result};
pub use explain::Explanation;
pub use metrics::Metric;
pub use needs::Needs;
#[cfg(feature = "cli")]
pub use operator::OperatorArgs;
pub use operator::{Install, Operator};
pub use pass::Pass;
pub use preview::Preview;
pub use reader::Typed;
pub use reconcile::Reconcile;
pub use status::Status;
pub use trigger::Trigger;
