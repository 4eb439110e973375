//! A parent's children as a graph of steps.
//!
//! A [`Reconciler`] is built from [`step`]s. Each says which objects should exist; the reconciler
//! applies what differs, waits for readiness, prunes what no step wants any more, and reports.

mod callbacks;
mod child;
mod context;
mod decide;
mod default_hook;
mod embedded;
mod external;
mod fixture;
mod graph;
mod handle;
mod hooks;
mod pass;
mod pod_hooks;
mod reconciler;
mod roll;
mod spec;
mod step;

pub use child::{Child, Children, Parent};
pub use context::Context;
pub use embedded::{Embedded, EmbeddedError};
pub use external::{External, FoundBy, Hidden, Limits, Observed, Outputs, Thing};
pub use fixture::Fixture;
pub use handle::Handle;
pub use hooks::Hooks;
pub use pod_hooks::PodHooks;
pub use reconciler::Reconciler;
pub use roll::{roll_on_config, roll_on_secret};
pub use spec::{StepSpec, action, external, restart_pods, step};
pub use step::{IntoStep, Step};
