//! What is measured, and in which order.

mod command;
mod operator;
mod proof;

use anyhow::{Result, ensure};

use crate::{Options, Report, sample::Side};

/// The row `scale` has this many times the parents, and `memory` as many unrelated objects.
pub(crate) const SCALE: usize = 10;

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
    /// Create and restart with ten times the parents, for trimtab and the floor
    Scale,
    /// The first apply of kube-prometheus
    First,
    /// Apply and plan of kube-prometheus where nothing changed
    Noop,
    /// The proof for one Deployment, and its dry-run
    Proof,
}

impl Options {
    fn has(&self, rows: &[Row]) -> bool {
        self.only.is_empty() || rows.iter().any(|row| self.only.contains(row))
    }

    fn has_side(&self, side: Side) -> bool {
        self.sides.is_empty() || self.sides.contains(&side)
    }

    /// The chosen ones among `sides`, for all runs. Every other run is in reverse order.
    fn turns(&self, sides: &[Side]) -> Vec<Side> {
        let mut order: Vec<_> = sides.iter().copied().filter(|side| self.has_side(*side)).collect();
        let mut turns = Vec::new();
        for _ in 0..self.runs {
            turns.extend(&order);
            order.reverse();
        }
        turns
    }
}

pub(crate) async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let manifests = options.corpus.join("kube-prometheus/manifests");
    let mut has_commands = options.has(&[Row::First, Row::Noop]);
    if has_commands && !manifests.is_dir() {
        let lack = format!("{} is missing; set TRIMTAB_CORPUS", manifests.display());
        ensure!(options.only.is_empty(), lack);
        eprintln!("leaving out kube-prometheus: {lack}");
        has_commands = false;
    }

    if options.has(&[Row::Create, Row::Restart, Row::Latency, Row::Memory]) {
        for side in options.turns(&[Side::Trimtab, Side::KubeRs, Side::Floor]) {
            if side != Side::Floor || options.has(&[Row::Create]) {
                operator::run(options, side, report).await?;
            }
        }
    }
    if has_commands {
        for side in options.turns(&[Side::Trimtab, Side::Kubectl]) {
            command::run(options, side, &manifests, report).await?;
        }
    }
    if options.has(&[Row::Proof]) && options.has_side(Side::Trimtab) {
        proof::run(options.runs, report).await?;
    }
    for side in [Side::Trimtab, Side::Floor] {
        if options.has(&[Row::Scale]) && options.has_side(side) {
            operator::at_scale(options, side, report).await?;
        }
    }
    Ok(())
}
