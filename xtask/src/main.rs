//! The repository's own tasks, run as `cargo xtask`.

mod api;
mod bench;
mod cargo;
mod ci;
mod compat;
mod docs;
mod e2e;
mod layers;
mod metadata;
mod package;
mod release;
mod sources;
mod sweep;
mod test;
mod tree;

use std::env;

use anyhow::{Result, bail};

const USAGE: &str = "\
Usage: cargo xtask <task>

Tasks:
  test [args]        Install a control plane if need be, and run every test; args go to `cargo test`
  ci                 Check format, lints, docs and layers, and then run every test
  demo [name]        Run an operator on a private control plane; --keep leaves it running
  cluster [version]  Run a control plane to play with, such as `cluster 1.33`
  sweep [name…]      Crash the examples, the BOSH operator and `apply --prune` at every write
  soak               Run two replicas under faults; --minutes N, --parents N
  bench              Measure beside kube-rs and kubectl; --parents N, --json
  docs               Build the manual and check its links
  api [--bless]      Compare the public API with its record, or record additions to it
  compat [--record]  Check today's code against the release; --record renews the stored objects
  package-check      Package every crate, and build operators outside the checkout";

fn main() -> Result<()> {
    let args: Vec<_> =
        env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    match args.as_slice() {
        [] | ["help"] | ["-h" | "--help"] | [_, "-h" | "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["test", args @ ..] => test::run(args),
        ["ci"] => ci::run(),
        ["demo" | "soak", ..] => e2e::run(&args),
        ["cluster", version @ ..] if version.len() <= 1 => {
            cargo::run(cargo::example("cluster").args(version))
        }
        ["sweep", args @ ..] => sweep::run(args),
        ["bench", args @ ..] => bench::run(args),
        ["docs", args @ ..] => docs::run(args),
        ["api", args @ ..] => api::run(args),
        ["compat", args @ ..] => compat::run(args),
        ["package-check", args @ ..] => package::run(args),
        _ => bail!("`{}` is not a task\n\n{USAGE}", args.join(" ")),
    }
}
