//! The crash sweeps in full, where the tests try only a sample.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::cargo;

/// Each sweep's name, and the filters that select its tests.
const SWEEPS: [(&str, &str); 11] = [
    ("webapp", "sweep::webapp"),
    ("database", "sweep::database"),
    ("growth", "stateful::growing::growth_resumes"),
    ("rollout", "upgrading::budget::the_budget_holds_through"),
    ("valkey", "valkey::sweep"),
    ("postgres", "postgres::sweep"),
    ("ingress", "ingress::sweep"),
    ("tenants", "tenants::sweep"),
    ("bosh", "operator::sweep operator::builtin::sweep"),
    ("webhooks", "sweep::the_first_start"),
    ("apply", "set_faults::sweep"),
];

pub(crate) fn run(names: &[&str]) -> Result<()> {
    let known = SWEEPS.map(|(name, _)| name);
    for name in names {
        ensure!(known.contains(name), "`{name}` is not a sweep; choose from {}", known.join(", "));
    }
    let (mut summary, mut failed) = (String::new(), Vec::new());
    for (name, tests) in SWEEPS.iter().filter(|(name, _)| names.is_empty() || names.contains(name))
    {
        let start = Instant::now();
        let outcome = match sweep(tests) {
            Ok(Count { crashes, missed }) => {
                let seconds = start.elapsed().as_secs();
                format!("recovered from {crashes} crashes ({missed} missed) in {seconds} s")
            }
            Err(error) => {
                failed.push(*name);
                format!("FAILED: {error:#}")
            }
        };
        summary += &format!("{name:<9} {outcome}\n");
    }
    print!("\n{summary}");
    ensure!(failed.is_empty(), "these sweeps failed: {}", failed.join(", "));
    Ok(())
}

fn sweep(tests: &str) -> Result<Count> {
    // A choice of packages would build the dependencies again, with other features.
    let line = format!("test --workspace --all-features --test it -- --show-output {tests}");
    eprintln!("$ cargo {line}");
    let mut command = cargo::command(&line.split(' ').collect::<Vec<_>>());
    command.env("TRIMTAB_CRASHES", u32::MAX.to_string()).stdout(Stdio::piped());
    let mut cargo = command.spawn().context("cannot run cargo")?;
    let mut output = Vec::new();
    for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).lines() {
        let line = line?;
        println!("{line}");
        output.push(line);
    }
    let status = cargo.wait()?;
    ensure!(status.success(), "`cargo {line}` failed ({status})");
    count(&output.join("\n"))
}

#[derive(Debug, Default, PartialEq)]
struct Count {
    crashes: usize,
    missed: usize,
}

/// Sums the reports that the testkit prints.
fn count(output: &str) -> Result<Count> {
    let mut count = Count::default();
    for report in output.lines().filter_map(|line| line.strip_prefix("sweep: recovered from ")) {
        let numbers: Vec<usize> =
            report.split([' ', '(']).filter_map(|word| word.parse().ok()).collect();
        let [crashes, missed, untried] =
            numbers.try_into().ok().with_context(|| format!("cannot read {report:?}"))?;
        ensure!(untried == 0, "{untried} crashes were not tried");
        count.crashes += crashes;
        count.missed += missed;
    }
    ensure!(count.crashes > 0, "no test that crashes an operator matches the filter");
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_add_up() {
        let output = "sweep: recovered from 40 crashes (2 missed, 0 untried)\nok\n\
                      sweep: recovered from 7 crashes (1 missed, 0 untried)";
        assert_eq!(count(output).unwrap(), Count { crashes: 47, missed: 3 });
    }

    #[test]
    fn no_test_or_a_sample_does_not_pass() {
        assert!(count("test result: ok. 0 passed; 0 failed").is_err());
        assert!(count("sweep: recovered from 8 crashes (0 missed, 90 untried)").is_err());
    }
}
