//! Every test, with whatever it needs.

use std::{env, path::PathBuf};

use anyhow::Result;

use crate::{cargo, metadata};

const PACKAGE_OPTIONS: [&str; 3] = ["-p", "--package", "--workspace"];
const TARGET_OPTIONS: [&str; 8] =
    ["--lib", "--bin", "--example", "--test", "--bench", "--doc", "--all-targets", "--exclude"];

pub(crate) fn run(args: &[&str]) -> Result<()> {
    // One clear message if there is no control plane to be had, in place of one for each test.
    cargo::run(cargo::example("cluster").arg("--check"))?;

    let corpus = corpus();
    if corpus.is_none() {
        eprintln!("TRIMTAB_CORPUS is not set, so the tests that need it are listed as ignored.");
    }
    let packages = metadata::packages()?;
    let untested_examples: Vec<_> = (packages.iter().flat_map(|package| &package.targets))
        .filter(|target| target.kind == ["example"] && !target.test)
        .map(|target| target.name.as_str())
        .collect();
    for line in command_lines(args, &untested_examples, corpus.is_some()) {
        cargo::run(cargo::command(&line).envs(corpus.iter().map(|path| ("TRIMTAB_CORPUS", path))))?;
    }
    Ok(())
}

fn corpus() -> Option<PathBuf> {
    match env::var_os("TRIMTAB_CORPUS") {
        Some(path) if path.is_empty() => None,
        Some(path) => std::path::absolute(path).ok(),
        None => cargo::root().join("../shared/corpus").canonicalize().ok(),
    }
}

/// A plain `cargo test` builds examples but leaves out the tests in them, hence a second line.
fn command_lines<'a>(args: &[&'a str], examples: &[&'a str], corpus: bool) -> Vec<Vec<&'a str>> {
    let mut parts = args.splitn(2, |arg| *arg == "--");
    let (options, harness) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let has = |names: &[&str]| options.iter().any(|arg| names.iter().any(|n| arg.starts_with(n)));
    let chooses_ignored =
        harness.iter().any(|arg| ["--ignored", "--include-ignored"].contains(arg));

    let line = |targets: &[&'a str]| {
        let mut line = vec!["test", "--all-features"];
        line.extend((!has(&PACKAGE_OPTIONS)).then_some("--workspace"));
        line.extend([targets, options, &["--"], harness].concat());
        line.extend((corpus && !chooses_ignored).then_some("--include-ignored"));
        line
    };
    let mut lines = vec![line(&[])];
    if !has(&PACKAGE_OPTIONS) && !has(&TARGET_OPTIONS) && !examples.is_empty() {
        lines.push(line(&examples.iter().flat_map(|name| ["--example", name]).collect::<Vec<_>>()));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::command_lines;

    fn lines(args: &str, corpus: bool) -> Vec<String> {
        let args: Vec<_> = args.split_whitespace().collect();
        command_lines(&args, &["webapp"], corpus).iter().map(|line| line.join(" ")).collect()
    }

    #[test]
    fn the_tests_inside_examples_run_too() {
        let expected = [
            "test --all-features --workspace prune --",
            "test --all-features --workspace --example webapp prune --",
        ];
        assert_eq!(lines("prune", false), expected);
    }

    #[test]
    fn a_choice_of_packages_or_targets_is_respected() {
        assert_eq!(lines("-p xtask", false), ["test --all-features -p xtask --"]);
        assert_eq!(lines("--doc", false), ["test --all-features --workspace --doc --"]);
    }

    #[test]
    fn a_corpus_brings_in_the_ignored_tests() {
        assert!(lines("-- --nocapture", true)[0].ends_with(" -- --nocapture --include-ignored"));
        assert!(lines("-- --ignored", true)[0].ends_with(" -- --ignored"));
    }
}
