//! What the tests and the demos set up around the controller, all of it on loopback.
#![allow(dead_code, unused_imports, reason = "each example uses a part")]

mod objects;
mod proxy;
mod web;

pub(crate) use objects::{Objects, backend, path, rule};
pub(crate) use proxy::{Proxy, free_address, to_loopback};
pub(crate) use web::{Backend, Visitor, get, get_tls, send};
