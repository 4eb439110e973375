//! The webhooks behind a real API server, under the RBAC that their manifests grant.
#![allow(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod admission;
mod bounds;
mod certificates;
mod kiln;
mod manifests;
mod sweep;
mod versions;
mod world;
