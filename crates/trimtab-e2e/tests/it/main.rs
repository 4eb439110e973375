//! The operators that manage a program, between a real API server and a real Caddy, Valkey or PostgreSQL.
#![allow(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod bosh;
mod ingress;
mod postgres;
mod tenants;
mod upgrade;
mod valkey;
mod versions;
