//! The rows of the `webapp` operator. One side takes them all in turn on one control plane.

use anyhow::Result;

use super::{REPEATS, turn::Turn};
use crate::{
    options::{Options, Row, SCALE},
    report::Report,
    rig::{Role, Shape},
    sample::{Side, Work},
};

pub(super) async fn run(options: &Options, side: Side, report: &mut Report) -> Result<()> {
    let mut turn = begin(options, side, options.parents, report).await?;
    turn.create(Work::Create).await?;
    match side {
        Side::Floor => return Ok(()),
        Side::Naive if options.has(&[Row::Restart]) => return turn.restart(Work::Restart).await,
        Side::Naive => return Ok(()),
        _ => {}
    }
    if options.has(&[Row::Restart, Row::Memory]) {
        restarts(&mut turn, side, Work::Restart).await?;
    }
    if options.has(&[Row::Latency]) {
        turn.edits().await?;
    }
    if options.has(&[Row::Memory]) && side == Side::Trimtab {
        turn.fleet.add_unrelated(options.parents * SCALE).await?;
        turn.restart(Work::CrowdedRestart).await?;
    }
    if options.has(&[Row::Delete]) && side == Side::Trimtab {
        turn.delete(Work::Delete).await?;
    }
    Ok(())
}

pub(super) async fn at_scale(options: &Options, side: Side, report: &mut Report) -> Result<()> {
    let mut turn = begin(options, side, options.parents * SCALE, report).await?;
    turn.create(Work::LargeCreate).await?;
    restarts(&mut turn, side, Work::LargeRestart).await?;
    if side == Side::Trimtab {
        turn.delete(Work::LargeDelete).await?;
    }
    Ok(())
}

async fn begin<'a>(
    options: &Options,
    side: Side,
    count: usize,
    report: &'a mut Report,
) -> Result<Turn<'a>> {
    let role = match side {
        Side::Trimtab => Role::Trimtab,
        Side::Floor => Role::Writes { concurrency: options.floor_concurrency },
        Side::Naive => Role::Naive,
        Side::Careful | Side::Kubectl => Role::Careful,
    };
    Turn::new(side, role, Shape::Parents { count, namespaces: 1 }, report).await
}

/// trimtab's restarts are followed by the bare lists.
async fn restarts(turn: &mut Turn<'_>, side: Side, work: Work) -> Result<()> {
    for _ in 0..REPEATS {
        turn.restart(work).await?;
    }
    if side == Side::Trimtab {
        for _ in 0..REPEATS {
            turn.lists(work).await?;
        }
    }
    Ok(())
}
