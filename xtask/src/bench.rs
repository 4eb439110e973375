//! The benchmark, with release builds of everything that it starts.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;

const BENCH: &str = "trimtab-bench";

/// `cargo run` takes one package, and would build the dependencies again with other features.
pub(crate) fn run(args: &[&str]) -> Result<()> {
    let build = cargo::command(&["build", "--release", "-p", BENCH, "-p", "trimtab-cli"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run `cargo build`")?;
    ensure!(build.status.success(), "the release build failed");
    let program = (serde_json::Deserializer::from_slice(&build.stdout).into_iter::<Value>())
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == BENCH)
        .find_map(|message| Some(message["executable"].as_str()?.to_owned()))
        .context("Cargo did not say where the benchmark is")?;

    let status = Command::new(program).args(args).current_dir(cargo::root()).status()?;
    ensure!(status.success(), "the benchmark failed ({status})");
    Ok(())
}
