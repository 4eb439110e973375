//! Operators to read and to copy. Run one with `cargo run --example NAME`.
//!
//! Each folder is one whole operator, with its `main.rs`; `tenants` also needs `ingress`. All but
//! the `main.rs` form this library, so that the tests, the demos and the benchmark run the same
//! code. To start from an operator, copy its folder to your `src/`, rename `mod.rs` to `lib.rs`,
//! and import from your own crate in `main.rs`.
//!
//! `manual.rs` holds code that the manual shows, and is not in the library. Nor is `tutorial`, the
//! template of `trimtab new`.
#![allow(missing_docs, reason = "items are public only for the programs and the tests")]

pub mod database;
pub mod ingress;
pub mod postgres;
pub mod tenants;
pub mod valkey;
pub mod versions;
pub mod webapp;
