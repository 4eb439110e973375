//! The testkit, tested against the control planes that it starts.

mod cleanup;
mod cluster;
mod fixtures;
mod manual;
mod node;
mod programs;
mod snapshot;
mod sweep;
mod tap;
mod wait;
mod watch;
