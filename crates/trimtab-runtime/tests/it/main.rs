//! The runtime against a real API server.

mod adoption;
mod cache;
mod classify;
mod converge;
mod fixtures;
mod proof;
mod refusals;
mod server;
mod subscriptions;
