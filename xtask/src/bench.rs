//! The benchmark, with release builds of everything that it starts.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;

const BENCH: &str = "trimtab-bench";

/// `cargo run` takes one package, and would build the dependencies again with other features.
pub(crate) fn run(args: &[&str]) -> Result<()> {
    let mut build = cargo::command(&["build", "--release", "-p", BENCH, "-p", "trimtab-cli"]);
    let program = cargo::build(&mut build, BENCH)?;
    let status = Command::new(program).args(args).current_dir(cargo::root()).status()?;
    ensure!(status.success(), "the benchmark failed ({status})");
    Ok(())
}
