//! Operators built from the facade, on a real API server.
#![allow(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod actions;
mod controller;
mod corpus;
mod database;
mod default_hooks;
mod embedded;
mod etcd_restore;
mod explaining;
mod external;
mod faults;
mod gates;
mod generated;
mod helm;
mod hooks;
mod inputs;
mod isolation;
mod leadership;
mod operating;
mod optional;
mod ownership;
mod preview;
mod program;
mod readiness;
mod relabelling;
mod replacing;
mod reporting;
mod restore;
mod secrets;
mod stateful;
mod status;
mod sweep;
mod teardown;
mod throttling;
mod webapp;
mod world;
