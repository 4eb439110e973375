//! Everything that a change must pass, with the quick checks first.

use anyhow::Result;

use crate::{cargo, layers, metadata, test};

pub(crate) fn run() -> Result<()> {
    let whole = ["--workspace", "--all-features", "--locked"];
    cargo::run(&mut cargo::command(&["fmt", "--all", "--check"]))?;
    layers::check(&metadata::packages()?)?;
    cargo::run(
        cargo::command(&["clippy", "--all-targets"]).args(whole).args(["--", "-Dwarnings"]),
    )?;
    // With `--examples`, dependencies get the features that they had for Clippy, and are reused.
    cargo::run(
        cargo::command(&["doc", "--no-deps", "--lib", "--examples"])
            .args(whole)
            .env("RUSTDOCFLAGS", "-Dwarnings"),
    )?;
    test::run(&["--locked", "--no-fail-fast"])
}
