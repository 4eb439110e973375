//! An operator for a primary and replicas of Valkey: failover, upgrades with a switchover, scaling
//! and growing volumes.
//!
//! Every server starts as a replica of nothing, so none takes a write unless the operator says so.
//! The Service selects one Pod by name, and is the record of which server is the primary. The
//! operator moves the Service first, and then makes the servers agree with it.

mod objects;
mod rules;
mod server;
mod steps;

pub use self::{
    objects::{PORT, Valkey, ValkeySpec, ValkeyStatus},
    rules::webhooks,
    steps::{Group, reconciler},
};
