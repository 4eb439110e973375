//! What is measured, and in which order.

mod command;
mod operator;
mod proof;
pub(crate) mod shards;
mod turn;
pub(crate) mod variants;
mod webhook;

use anyhow::{Result, ensure};

use crate::{
    options::{Options, Row},
    report::Report,
    sample::Side,
};

/// How often a restart or a no-op is measured in each run, back to back. The API server collects its
/// garbage in about every other one, which can double its time. So the number is even, and two
/// kinds of work must not take turns: one of them would get all the collections.
const REPEATS: usize = 4;

pub(crate) async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let manifests = options.corpus.join("kube-prometheus/manifests");
    let mut has_commands = options.has(&[Row::First, Row::Noop]);
    if has_commands && !manifests.is_dir() {
        let lack = format!("{} is missing; set TRIMTAB_CORPUS", manifests.display());
        ensure!(options.only.is_empty(), lack);
        eprintln!("leaving out kube-prometheus: {lack}");
        has_commands = false;
    }

    if options.has(&[Row::Create, Row::Restart, Row::Latency, Row::Memory, Row::Delete]) {
        let sides = [Side::Naive, Side::Careful, Side::Trimtab, Side::Floor];
        for side in options.turns(options.runs, &sides) {
            if side != Side::Floor || options.has(&[Row::Create]) {
                operator::run(options, side, report).await?;
            }
        }
    }
    if has_commands {
        for side in options.turns(options.runs, &[Side::Trimtab, Side::Kubectl]) {
            command::run(options, side, &manifests, report).await?;
        }
    }
    let has_own = |row| options.has(&[row]) && options.has_side(Side::Trimtab);
    if has_own(Row::Proof) {
        proof::run(options.runs, report).await?;
    }
    if has_own(Row::Webhook) {
        webhook::run(options.runs, report).await?;
    }
    if has_own(Row::Children) {
        for _ in 0..options.runs {
            variants::children(report).await?;
        }
    }
    if has_own(Row::External) {
        variants::external(options.parents, options.runs, report).await?;
    }
    if options.has(&[Row::Scale]) {
        for side in options.turns(options.large_runs(), &[Side::Trimtab, Side::Careful]) {
            operator::at_scale(options, side, report).await?;
        }
    }
    if has_own(Row::Shards) {
        shards::run(options.parents, options.large_runs(), report).await?;
    }
    Ok(())
}
