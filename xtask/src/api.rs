//! Compares each published library's public API with the release, and with its record in
//! `xtask/api/record`.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, Result, bail, ensure};

use crate::{cargo, metadata, release};

/// Rustdoc's JSON differs between releases of Rust, so the record is tied to one.
pub(crate) const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub(crate) fn run(args: &[&str]) -> Result<()> {
    let bless = match args {
        [] => false,
        ["--bless"] => true,
        _ => bail!("usage: cargo xtask api [--bless]"),
    };
    ensure!(is_readable()?, "the API is recorded with Rust {RUST}; run `cargo +{RUST} xtask api`");
    let released = release::api()?;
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

    let present = (libraries.iter())
        .map(|library| fs::read_to_string(listing(&library.name).with_extension("txt")))
        .collect::<Result<Vec<_>, _>>()?;
    let broken = broken(&released, &present.concat());
    ensure!(
        broken.is_empty(),
        "these released items are gone or altered:\n{}\n\nKeep them as they are, and add new \
         items beside them. `--bless` records only additions to a release.",
        broken.join("\n")
    );

    let mut changes = Vec::new();
    for (library, present) in libraries.iter().zip(present) {
        let record = cargo::root().join(format!("xtask/api/record/{}.txt", library.name));
        if bless {
            fs::write(&record, present)?;
        } else {
            changes.extend(difference(&fs::read_to_string(&record).unwrap_or_default(), &present));
        }
    }
    ensure!(
        changes.is_empty(),
        "the public API differs from its record:\n{}\n\nIf CONTRIBUTING.md allows the \
         change, record it with `cargo xtask api --bless`.",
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

/// The lines of `released` that `present` does not have.
fn broken<'a>(released: &'a str, present: &str) -> Vec<&'a str> {
    let present: BTreeSet<_> = without_private_modules(present).collect();
    let lines = released.lines().zip(without_private_modules(released));
    lines.filter(|(_, item)| !present.contains(item)).map(|(line, _)| line).collect()
}

/// A signature names a type by the module that defines it. Users cannot name a private module, so
/// a move from one to another breaks nothing.
fn without_private_modules(api: &str) -> impl Iterator<Item = String> {
    let public: BTreeSet<_> = api.lines().filter_map(|it| it.strip_prefix("pub mod ")).collect();
    let shorten = move |word: &str| {
        let mut parts: Vec<_> = word.split("::").collect();
        if word.starts_with("trimtab")
            && let Some(item) = parts.iter().position(|it| it.starts_with(char::is_uppercase))
            && let Some(end) = (1..=item).rfind(|end| public.contains(&*parts[..*end].join("::")))
        {
            parts.drain(end..item);
        }
        parts.join("::")
    };
    let ends_a_path = |it: char| !(it.is_alphanumeric() || it == '_' || it == ':');
    api.lines().map(move |line| line.split_inclusive(ends_a_path).map(&shorten).collect())
}

fn difference(recorded: &str, present: &str) -> Vec<String> {
    let [recorded, present] = [recorded, present].map(|it| it.lines().collect::<BTreeSet<_>>());
    let gone = recorded.difference(&present).map(|line| format!("- {line}"));
    gone.chain(present.difference(&recorded).map(|line| format!("+ {line}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::{broken, difference};

    const RELEASED: &str = "pub mod trimtab_core\npub mod trimtab_core::yaml\n\
                            pub fn trimtab_core::read(&str) -> trimtab_core::error::Error\n";

    #[test]
    fn a_released_item_that_is_dropped_or_altered_is_broken() {
        for (from, to) in [
            ("pub fn trimtab_core::read(&str) -> trimtab_core::error::Error\n", ""),
            ("&str", "&[u8]"),
            ("::read", "::yaml::read"),
            ("::error::Error", "::yaml::error::Error"),
        ] {
            let broken = broken(RELEASED, &RELEASED.replace(from, to));
            assert_eq!(broken, Vec::from_iter(RELEASED.lines().last()), "{from} to {to}");
        }
    }

    #[test]
    fn an_addition_or_a_move_between_private_modules_breaks_nothing() {
        let present = RELEASED.replace("::error::", "::read::failure::") + "pub fn trimtab::new()";
        assert_eq!(broken(RELEASED, &present), [""; 0]);
    }

    #[test]
    fn a_changed_signature_is_one_line_gone_and_one_new() {
        let changes = difference("fn a()\nfn b()\n", "fn b(u8)\nfn a()\n");
        assert_eq!(changes, ["- fn b()", "+ fn b(u8)"]);
    }
}
