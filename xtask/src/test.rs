//! Every test, with whatever it needs.

use std::{env, path::PathBuf};

use anyhow::Result;

use crate::cargo;

const OPERATORS: [&str; 3] = ["webapp", "database", "valkey"];
const PACKAGE_OPTIONS: [&str; 3] = ["-p", "--package", "--workspace"];

pub(crate) fn run(args: &[&str]) -> Result<()> {
    // One clear message if there is no control plane to be had, in place of one for each test.
    cargo::run(cargo::example("cluster").arg("--check"))?;

    let corpus = corpus();
    if corpus.is_none() {
        eprintln!("TRIMTAB_CORPUS is not set, so the tests that need it are listed as ignored.");
    }
    // Some tests start the examples, which a choice of packages or targets would leave unbuilt.
    let mut build = cargo::command(&["build", "--workspace", "--all-features"]);
    cargo::run(build.args(OPERATORS.map(|name| format!("--example={name}"))))?;
    let mut test = cargo::command(&command_line(args, corpus.is_some()));
    cargo::run(test.envs(corpus.iter().map(|path| ("TRIMTAB_CORPUS", path))))
}

fn corpus() -> Option<PathBuf> {
    match env::var_os("TRIMTAB_CORPUS") {
        Some(path) if path.is_empty() => None,
        Some(path) => std::path::absolute(path).ok(),
        None => cargo::root().join("../shared/corpus").canonicalize().ok(),
    }
}

fn command_line<'a>(args: &[&'a str], corpus: bool) -> Vec<&'a str> {
    let mut parts = args.splitn(2, |arg| *arg == "--");
    let (options, harness) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let chooses_packages =
        options.iter().any(|arg| PACKAGE_OPTIONS.iter().any(|option| arg.starts_with(option)));
    let chooses_ignored =
        harness.iter().any(|arg| ["--ignored", "--include-ignored"].contains(arg));

    let mut line = vec!["test", "--all-features"];
    line.extend((!chooses_packages).then_some("--workspace"));
    line.extend([options, &["--"], harness].concat());
    line.extend((corpus && !chooses_ignored).then_some("--include-ignored"));
    line
}

#[cfg(test)]
mod tests {
    fn line(args: &str, corpus: bool) -> String {
        super::command_line(&Vec::from_iter(args.split_whitespace()), corpus).join(" ")
    }

    #[test]
    fn a_choice_of_packages_or_targets_is_respected() {
        assert_eq!(line("-p xtask", false), "test --all-features -p xtask --");
        assert_eq!(line("--doc", false), "test --all-features --workspace --doc --");
    }

    #[test]
    fn a_corpus_brings_in_the_ignored_tests() {
        assert!(line("-- --nocapture", true).ends_with(" -- --nocapture --include-ignored"));
        assert!(line("-- --ignored", true).ends_with(" -- --ignored"));
    }
}
