//! The command line, which chooses what is measured.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::sample::Side;

/// The row `scale` has this many times the parents, and `memory` as many unrelated objects.
pub(crate) const SCALE: usize = 10;

/// Measures trimtab beside hand-written kube-rs and kubectl, on private control planes.
#[derive(Parser)]
#[command(name = "cargo xtask bench")]
pub(crate) struct Options {
    /// How many parents; the row `scale` has ten times as many
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = positive)]
    pub(crate) parents: usize,
    /// How often each side runs; the rows `scale` and `shards` run twice at most
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = positive)]
    pub(crate) runs: usize,
    /// Measure only these rows
    #[arg(long, value_name = "ROW", num_args = 1.., value_delimiter = ',')]
    pub(crate) only: Vec<Row>,
    /// Measure only these sides
    #[arg(long, value_name = "SIDE", num_args = 1.., value_delimiter = ',')]
    pub(crate) sides: Vec<Side>,
    /// How many parents the floor writes at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = positive)]
    pub(crate) floor_concurrency: usize,
    /// The folder that holds kube-prometheus/manifests
    #[arg(long, value_name = "DIR", env = "TRIMTAB_CORPUS", default_value = "../shared/corpus")]
    pub(crate) corpus: PathBuf,
    /// Print every sample as JSON, in place of the tables
    #[arg(long)]
    pub(crate) json: bool,
    /// Measure nothing, and report what --json printed earlier
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub(crate) from: Vec<PathBuf>,
    /// Also draw the result as SVG
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
}

fn positive(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZero<usize>>()?.get())
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Row {
    /// From new parents until all are Ready
    Create,
    /// A restart on converged parents
    Restart,
    /// From an edit to its child's write, idle and during a restart
    Latency,
    /// A restart with and without unrelated ConfigMaps and Secrets
    Memory,
    /// Deleting the parents and their children
    Delete,
    /// Create, restart and delete with ten times the parents
    Scale,
    /// Create, restart and delete of one parent with 100 children, and with 1,000
    Children,
    /// A restart with an external step and a webhook
    External,
    /// Steady edits of nine times the parents over three processes, one of which is killed
    Shards,
    /// The first apply of kube-prometheus
    First,
    /// Apply and plan of kube-prometheus where nothing changed
    Noop,
    /// The proof for one Deployment, and its dry-run
    Proof,
    /// An update with and without webhooks
    Webhook,
}

impl Options {
    pub(crate) fn has(&self, rows: &[Row]) -> bool {
        self.only.is_empty() || rows.iter().any(|row| self.only.contains(row))
    }

    pub(crate) fn has_side(&self, side: Side) -> bool {
        self.sides.is_empty() || self.sides.contains(&side)
    }

    /// How often the rows run that take minutes.
    pub(crate) fn large_runs(&self) -> usize {
        self.runs.min(2)
    }

    /// The chosen ones among `sides`, for each run. Every other run is in reverse order.
    pub(crate) fn turns(&self, runs: usize, sides: &[Side]) -> Vec<Side> {
        let mut order: Vec<_> = sides.iter().copied().filter(|side| self.has_side(*side)).collect();
        let mut turns = Vec::new();
        for _ in 0..runs {
            turns.extend(&order);
            order.reverse();
        }
        turns
    }
}
