//! What is measured, and in which order.

mod command;
mod operator;
mod proof;
mod webhook;

use anyhow::{Result, ensure};

use crate::{
    options::{Options, Row},
    report::Report,
    sample::Side,
};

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
    if options.has(&[Row::Webhook]) && options.has_side(Side::Trimtab) {
        webhook::run(options.runs, report).await?;
    }
    for side in [Side::Trimtab, Side::Floor] {
        if options.has(&[Row::Scale]) && options.has_side(side) {
            operator::at_scale(options, side, report).await?;
        }
    }
    Ok(())
}
