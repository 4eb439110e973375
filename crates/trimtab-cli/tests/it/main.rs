//! The binary, run as its users run it.

mod adopting;
mod agreeing;
mod bosh;
mod bosh_render;
mod commands;
mod connecting;
mod corpus;
mod empty;
mod failing_on;
mod input;
mod new;
mod pruning;
mod repairing;
mod replacing;
mod requests;
mod secrets;
mod shell;
mod waiting;
