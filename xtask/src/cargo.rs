//! Running Cargo on the workspace.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args).current_dir(root());
    // `cargo run` describes this package in the environment. Build scripts such as ring's watch
    // those variables, and would run again whenever a task and a plain `cargo` take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs an example with the features that the tests have, so that they share one build.
pub(crate) fn example(name: &str) -> Command {
    command(&["run", "--all-features", "--example", name, "--"])
}

/// Cargo on another workspace, which shares this one's intermediate artifacts but not its programs.
pub(crate) fn in_folder(folder: &Path, build_directory: &Path, subcommand: &str) -> Command {
    let mut command = command(&[subcommand]);
    command.current_dir(folder).env("CARGO_BUILD_BUILD_DIR", build_directory);
    command.env("CARGO_TARGET_DIR", folder.with_extension("target"));
    command
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let line = line(command);
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// Runs a `cargo build`, and returns where it put the program `name`.
pub(crate) fn build(command: &mut Command, name: &str) -> Result<PathBuf> {
    eprintln!("$ {}", line(command));
    let messages =
        output(command.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()))?;
    (serde_json::Deserializer::from_str(&messages).into_iter::<Value>())
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| Some(message["executable"].as_str()?.into()))
        .with_context(|| format!("Cargo did not say where {name} is"))
}

/// Makes an empty folder for a generated workspace, in place of any from an earlier run.
pub(crate) fn empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

/// What the command prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let line = line(command);
    let output = command.output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn line(command: &Command) -> String {
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    format!("cargo {}", args.join(" "))
}
