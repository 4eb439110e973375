//! The operator, on a real API server and under the RBAC that it prints.

mod corpus;
mod credentials;
mod failures;
mod owner;
mod rollout;
mod sweep;
mod world;
