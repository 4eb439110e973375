//! Runs operators end to end, on a private control plane: the demos, the soak, and the rig that
//! the demos share with the tests of `bosh`, `ingress`, `tenants` and `valkey`.
#![allow(missing_docs, reason = "items are public only for the program and the tests")]

pub mod demo;
pub mod rig;
pub mod soak;
