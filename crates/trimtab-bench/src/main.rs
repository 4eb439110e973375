//! Measures trimtab beside hand-written kube-rs and kubectl. `docs/src/performance.md` has the
//! method. Run it as `cargo xtask bench`, which builds the programs that it starts.

mod options;
mod report;
mod rig;
mod rows;
mod sample;

use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;

use self::{options::Options, report::Report};

fn main() -> Result<()> {
    if env::args_os().nth(1).is_some_and(|word| word == rig::timed::FLAG) {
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
