//! Runs the control loop of a Kubernetes operator.
//!
//! A [`Controller`] calls a [`Reconcile`] for each object of one kind, with a queue, backoff,
//! finalizers, status and events. An [`Operator`] runs controllers, with leadership, shutdown,
//! metrics, probes and a command line.

mod backoff;
mod component;
mod controller;
mod error;
mod events;
mod meter;
mod metrics;
mod needs;
mod operator;
mod outside;
mod pass;
mod queue;
mod report;
mod status;
mod tenancy;
mod trigger;

pub use component::{Component, IntoComponent, Preview};
pub use controller::{Controller, Reconcile};
pub use error::{Error, Result};
pub use needs::Needs;
#[cfg(feature = "cli")]
pub use operator::OperatorArgs;
pub use operator::{Install, Operator};
pub use pass::{Pass, Typed};
pub use status::Status;
pub use trigger::Trigger;
// For trimtab's other crates, which pin this one's exact version.
#[doc(hidden)]
pub use {
    backoff::backoff,
    component::{Env, Run},
    meter::Meter,
    report::is_free_condition,
    tenancy::Tenancy,
};
