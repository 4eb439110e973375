//! The binary, run as its users run it.

mod bosh;
mod commands;
mod connecting;
mod corpus;
mod empty;
mod input;
mod requests;
mod secrets;
mod shell;
mod waiting;
