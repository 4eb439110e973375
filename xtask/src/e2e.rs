//! The demos and the soak, which are subcommands of `trimtab-e2e`.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;

const PROGRAM: &str = "trimtab-e2e";

pub(crate) fn run(args: &[&str]) -> Result<()> {
    // The first demo starts `webapp`. With an example in the build, the dependencies also get the
    // features that they have in the tests, and are reused.
    let mut build = cargo::command(&["build", "--workspace", "--all-features", "--example=webapp"]);
    let program = cargo::build(build.args(["--bin", PROGRAM]), PROGRAM)?;
    let status = Command::new(program).args(args).status()?;
    ensure!(status.success(), "`cargo xtask {}` failed ({status})", args.join(" "));
    Ok(())
}
