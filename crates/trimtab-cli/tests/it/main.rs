//! The binary, run as its users run it.

mod commands;
mod corpus;
mod input;
mod shell;
