//! The operator, on a real API server and under the RBAC that it prints.

#[cfg(target_os = "linux")]
mod builtin;
mod corpus;
mod credentials;
mod disks;
mod failures;
mod owner;
mod rollout;
mod sweep;
mod urls;
mod world;
