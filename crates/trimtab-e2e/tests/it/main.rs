//! The operators that manage a program, between a real API server and a real Caddy or Valkey.
#![allow(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod bosh;
mod ingress;
mod tenants;
mod valkey;
mod versions;
