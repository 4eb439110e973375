//! What the tests and the demos set up around the operators, all of it on loopback.
#![allow(clippy::unwrap_used, reason = "a sweep reports the panic")]

pub mod bosh;
mod caddy;
mod objects;
pub mod postgres;
mod shared_caddy;
mod tenants;
pub mod valkey;
mod web;

pub use self::{
    caddy::{CaddyServer, free_address, to_loopback},
    objects::{Objects, backend, path, rule},
    shared_caddy::SharedCaddy,
    tenants::{TOKEN, World},
    web::{Backend, Connection, get, get_tls, send},
};
