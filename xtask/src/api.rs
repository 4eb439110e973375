//! Compares each published library's public API with its record in `xtask/api/record`.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo, metadata};

/// Rustdoc's JSON differs between releases of Rust, so the record is tied to one.
pub(crate) const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub(crate) fn run(args: &[&str]) -> Result<()> {
    let bless = match args {
        [] => false,
        ["--bless"] => true,
        _ => bail!("usage: cargo xtask api [--bless]"),
    };
    ensure!(is_readable()?, "the API is recorded with Rust {RUST}; run `cargo +{RUST} xtask api`");
    cargo::run(
        rustdoc()
            .env("RUSTDOC", cargo::root().join("xtask/api/rustdoc"))
            .env("RUSTDOCFLAGS", "-Dwarnings -Zunstable-options --output-format=json"),
    )?;

    let workspace = metadata::workspace()?;
    let libraries: Vec<_> = workspace.packages.iter().filter(|it| it.is_library()).collect();
    let listing = |name: &str| workspace.target_directory.join("doc").join(name.replace('-', "_"));
    cargo::run(
        cargo::command(&["run", "--quiet", "--locked", "--manifest-path=xtask/api/Cargo.toml"])
            .arg("--target-dir")
            .arg(workspace.target_directory.join("list-api"))
            .args(libraries.iter().map(|it| listing(&it.name).with_extension("json"))),
    )?;

    let mut changes = Vec::new();
    for library in libraries {
        let present = fs::read_to_string(listing(&library.name).with_extension("txt"))?;
        let record = cargo::root().join(format!("xtask/api/record/{}.txt", library.name));
        if bless {
            fs::write(&record, present)?;
        } else {
            changes.extend(difference(&fs::read_to_string(&record).unwrap_or_default(), &present));
        }
    }
    ensure!(
        changes.is_empty(),
        "the public API differs from its record:\n{}\n\nA line that goes may break users. If \
         CONTRIBUTING.md allows the change, record it with `cargo xtask api --bless`.",
        changes.join("\n")
    );
    Ok(())
}

/// Whether this toolchain is the one that the record is made with.
pub(crate) fn is_readable() -> Result<bool> {
    let output = Command::new("rustdoc").arg("--version").output().context("cannot run rustdoc")?;
    Ok(output.stdout.starts_with(format!("rustdoc {RUST}.").as_bytes()))
}

/// Documents the workspace, and fails on any warning.
pub(crate) fn rustdoc() -> Command {
    // With `--examples`, dependencies get the features that they have for Clippy, and are reused.
    let mut command = cargo::command(&["doc", "--no-deps", "--lib", "--examples"]);
    command.args(["--workspace", "--all-features", "--locked"]).env("RUSTDOCFLAGS", "-Dwarnings");
    command
}

fn difference(recorded: &str, present: &str) -> Vec<String> {
    let [recorded, present] = [recorded, present].map(|it| it.lines().collect::<BTreeSet<_>>());
    let gone = recorded.difference(&present).map(|line| format!("- {line}"));
    gone.chain(present.difference(&recorded).map(|line| format!("+ {line}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::difference;

    #[test]
    fn a_changed_signature_is_one_line_gone_and_one_new() {
        let changes = difference("fn a()\nfn b()\n", "fn b(u8)\nfn a()\n");
        assert_eq!(changes, ["- fn b()", "+ fn b(u8)"]);
    }
}
