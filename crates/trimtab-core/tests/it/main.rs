//! Tests of the public API.
#![allow(clippy::unwrap_used)]

mod corpus;
mod dialect;
mod limits;
mod manifest;
mod readiness;
mod round_trip;
mod secrets;
