//! Checks today's code against the release: builds both, and has `trimtab-compat` compare them.

mod examples;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo, metadata, release};

const DRIVER: &str = "trimtab-compat";
const OPERATORS: [&str; 5] = ["webapp", "database", "ingress", "tenants", "tutorial"];

pub(crate) fn run(args: &[&str]) -> Result<()> {
    if !matches!(args, [] | ["--record"]) {
        bail!("usage: cargo xtask compat [--record]");
    }
    let today = metadata::workspace()?;
    let scratch = today.target_directory.join("compat");
    let release = release::unpack(&scratch)?;
    release::check_api_copy(&release)?;
    move_crates(&release)?;

    let released_programs =
        build(cargo::in_folder(&release, &today.build_directory, "build"), &[])?;
    let todays_programs = build(cargo::command(&["build"]), &["--bin", DRIVER])?;
    let compiled = examples::check(&release, &scratch.join("examples"), &today);
    let mut driver = Command::new(todays_programs.join(DRIVER));
    let compared = driver.arg(released_programs).arg(todays_programs).args(args).status()?;
    compiled.context("code that was written for the release no longer compiles")?;
    ensure!(compared.success(), "today's programs break a promise of the release; see above");
    println!("Compatible with {}.", release::COMMIT);
    Ok(())
}

/// Cargo names a member's artifacts after its path within the workspace. Under a path of their own,
/// the released crates share the compiled dependencies with today's, and nothing else.
fn move_crates(release: &Path) -> Result<()> {
    let crates = format!("crates-{:.7}", release::COMMIT);
    fs::rename(release.join("crates"), release.join(&crates))?;
    let manifest = release.join("Cargo.toml");
    let moved = fs::read_to_string(&manifest)?.replace("\"crates/", &format!("\"{crates}/"));
    Ok(fs::write(manifest, moved)?)
}

/// Builds the command and the operators with the features of the tests, and returns their folder.
fn build(mut command: Command, more: &[&str]) -> Result<PathBuf> {
    command.args(["--workspace", "--all-features", "--locked", "--bin", "trimtab"]).args(more);
    command.args(OPERATORS.map(|name| format!("--example={name}")));
    let mut program = cargo::build(&mut command, "trimtab")?;
    program.pop();
    Ok(program)
}
