//! The checks of the code that need nothing but Rust, with the quick ones first.

use anyhow::Result;

use crate::{api, cargo, layers, metadata, sources, test, tree};

pub(crate) fn run() -> Result<()> {
    let whole = ["--workspace", "--all-features", "--locked"];
    cargo::run(&mut cargo::command(&["fmt", "--all", "--check"]))?;
    sources::check()?;
    let packages = metadata::packages()?;
    layers::check(&packages)?;
    tree::check(&packages)?;
    cargo::run(
        cargo::command(&["clippy", "--all-targets"]).args(whole).args(["--", "-Dwarnings"]),
    )?;
    if api::is_readable()? {
        api::run(&[])?;
    } else {
        eprintln!("This is not Rust {}, so the API is not compared with its record.", api::RUST);
        cargo::run(&mut api::rustdoc())?;
    }
    test::run(&["--locked", "--no-fail-fast"])
}
