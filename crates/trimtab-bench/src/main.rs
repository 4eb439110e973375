//! Measures trimtab beside hand-written kube-rs and kubectl. `docs/src/performance.md` has the
//! method. Run it as `cargo xtask bench`, which builds the programs that it starts.

mod report;
mod rig;
mod rows;
mod sample;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;

use self::{report::Report, rows::Row, sample::Side};

/// Measures trimtab beside hand-written kube-rs and kubectl, on private control planes.
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
struct Options {
    /// How many parents; the row `scale` has ten times as many
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = positive)]
    parents: usize,
    /// How often each side runs; the row `scale` runs once
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = positive)]
    runs: usize,
    /// Measure only these rows
    #[arg(long, value_name = "ROW", num_args = 1.., value_delimiter = ',')]
    only: Vec<Row>,
    /// Measure only these sides
    #[arg(long, value_name = "SIDE", num_args = 1.., value_delimiter = ',')]
    sides: Vec<Side>,
    /// How many parents the floor writes at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = positive)]
    floor_concurrency: usize,
    /// The folder that holds kube-prometheus/manifests
    #[arg(long, value_name = "DIR", env = "TRIMTAB_CORPUS", default_value = "../shared/corpus")]
    corpus: PathBuf,
    /// Print every sample as JSON, in place of the tables
    #[arg(long)]
    json: bool,
    /// Measure nothing, and report what --json printed earlier
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    /// Also draw the result as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn positive(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZero<usize>>()?.get())
}

fn main() -> Result<()> {
    if env::args_os().nth(1).is_some_and(|word| word == rig::timed::WORD) {
        return rig::timed::serve(env::args_os().skip(2));
    }
    let options = Options::parse();
    let (report, outcome) = if options.from.is_empty() {
        let mut report = Report::new(options.parents)?;
        let outcome = tokio::runtime::Runtime::new()?.block_on(rows::run(&options, &mut report));
        (report, outcome)
    } else {
        (Report::load(&options.from)?, Ok(()))
    };
    // What was measured before a failure is still worth having.
    if options.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print!("{}", report.tables());
    }
    if let Some(path) = &options.chart {
        fs::write(path, report.chart())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    outcome
}
