//! The testkit, tested against the control planes that it starts.

mod cluster;
mod fixtures;
mod node;
