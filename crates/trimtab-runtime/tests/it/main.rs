//! The runtime against a real API server.

mod adoption;
mod agreement;
mod cache;
mod classify;
mod converge;
mod discovery;
mod fixtures;
mod impact;
mod jobs;
mod manifests;
mod objects;
mod outages;
mod proof;
mod refusals;
mod requests;
mod server;
mod set_faults;
mod sets;
mod subscriptions;
mod watch;
