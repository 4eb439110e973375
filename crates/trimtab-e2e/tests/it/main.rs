//! The examples `ingress` and `tenants`, between a real API server and a real Caddy.
#![allow(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod ingress;
mod tenants;
