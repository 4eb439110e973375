//! What the tests and the demos set up around the controller, all of it on loopback.
#![allow(clippy::unwrap_used, reason = "a sweep reports the panic")]
#![allow(dead_code, unused_imports, reason = "each example uses a part")]

mod objects;
mod portrait;
mod proxy;
mod web;

pub(crate) use objects::{Objects, backend, path, rule};
pub(crate) use portrait::SharedProxy;
pub(crate) use proxy::{Proxy, free_address, to_loopback};
pub(crate) use web::{Backend, Visitor, get, get_tls, send};
