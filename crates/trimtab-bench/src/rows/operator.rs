//! The operators' rows. One side takes them all in turn on one control plane.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::{
    options::{Options, Row, SCALE},
    report::Report,
    rig::{ControlPlane, Fleet, Meter, Operator, Role},
    sample::{Side, Work, median, percentile},
};

/// One garbage collection in the API server can double the time of something this short.
const RESTARTS: usize = 3;
const IDLE_EDITS: usize = 200;
/// Between one parent's being `Ready` again and the next edit, so that the operator is idle.
const IDLE_PAUSE: Duration = Duration::from_millis(15);
/// Each edit causes seven writes or more, so a denser series would measure itself.
const BUSY_EDITS: usize = 10;
const BUSY_PERIOD: Duration = Duration::from_millis(100);

struct Turn<'a> {
    side: Side,
    role: Role,
    // Dropped before the control plane that it watches.
    fleet: Fleet,
    plane: ControlPlane,
    report: &'a mut Report,
}

pub(super) async fn run(options: &Options, side: Side, report: &mut Report) -> Result<()> {
    let mut turn = Turn::new(options, side, options.parents, report).await?;
    turn.create(Work::Create).await?;
    if side == Side::Floor {
        return Ok(());
    }
    if options.has(&[Row::Restart, Row::Memory]) {
        turn.restarts(Work::Restart).await?;
    }
    if options.has(&[Row::Latency]) {
        turn.edits().await?;
    }
    if options.has(&[Row::Memory]) && side == Side::Trimtab {
        turn.fleet.add_unrelated(options.parents * SCALE).await?;
        for _ in 0..RESTARTS {
            turn.restart(Work::CrowdedRestart).await?;
        }
    }
    Ok(())
}

pub(super) async fn at_scale(options: &Options, side: Side, report: &mut Report) -> Result<()> {
    let mut turn = Turn::new(options, side, options.parents * SCALE, report).await?;
    turn.create(Work::LargeCreate).await?;
    if side == Side::Trimtab {
        turn.restarts(Work::LargeRestart).await?;
    }
    Ok(())
}

impl<'a> Turn<'a> {
    async fn new(
        options: &Options,
        side: Side,
        parents: usize,
        report: &'a mut Report,
    ) -> Result<Self> {
        let role = match side {
            Side::Trimtab => Role::Trimtab,
            Side::Floor => Role::Writes { concurrency: options.floor_concurrency },
            _ => Role::KubeRs,
        };
        let plane = ControlPlane::start().await?;
        Ok(Self { side, role, fleet: Fleet::create(&plane, parents).await?, plane, report })
    }

    async fn create(&mut self, work: Work) -> Result<()> {
        let meter = Meter::start(&self.plane).await?;
        let operator = Operator::start(&self.plane, self.role)?;
        let seconds = operator.until(self.fleet.ready()).await?;
        self.plane.until_silent().await;
        self.report.add(work, self.side, seconds, Some(meter.stop(operator.usage()?)?));
        Ok(())
    }

    /// trimtab's restarts take turns with the bare lists of the very same objects.
    async fn restarts(&mut self, work: Work) -> Result<()> {
        if self.side != Side::Trimtab {
            return self.restart(work).await;
        }
        for _ in 0..RESTARTS {
            self.restart(work).await?;
            self.lists(work).await?;
        }
        Ok(())
    }

    async fn restart(&mut self, work: Work) -> Result<()> {
        let meter = Meter::start(&self.plane).await?;
        let operator = Operator::start(&self.plane, self.role)?;
        let seconds = operator.until_checked(self.fleet.size).await?;
        self.plane.until_silent().await;
        self.report.add(work, self.side, seconds, Some(meter.stop(operator.usage()?)?));
        let passes = operator.checked().await?;
        ensure!(
            passes == self.fleet.size,
            "{passes} passes for {} parents, so their count does not say when each was checked",
            self.fleet.size
        );
        Ok(())
    }

    async fn lists(&mut self, work: Work) -> Result<()> {
        let meter = Meter::start(&self.plane).await?;
        let lister = Operator::start(&self.plane, Role::Lists)?;
        let seconds = lister.until_checked(1).await?;
        self.report.add(work, Side::Floor, seconds, Some(meter.stop(lister.usage()?)?));
        Ok(())
    }

    async fn edits(&mut self) -> Result<()> {
        let (fleet, _following) = (&self.fleet, self.fleet.follow_edits());
        // A stride that is prime scatters the edits over the order of the list.
        let edit = |series: &str, nth: usize| {
            fleet.edit((nth + 1) * 7919 % fleet.size, format!("{series}-{nth}"))
        };
        self.plane.until_idle().await?;

        let operator = Operator::start(&self.plane, self.role)?;
        let busy = try_join_all((0..BUSY_EDITS.min(fleet.size)).map(async |nth| {
            sleep(BUSY_PERIOD * nth as u32).await;
            edit("busy", nth).await
        }));
        let (mut during, mut idle) = (Vec::new(), Vec::new());
        let both = async {
            during = busy.await?;
            operator.until_checked(fleet.size).await?;
            self.plane.until_silent().await;
            for nth in 0..IDLE_EDITS {
                idle.push(edit("idle", nth).await?);
                sleep(IDLE_PAUSE).await;
            }
            Ok(())
        };
        operator.until(both).await?;
        self.plane.until_silent().await;

        for (work, seconds) in [
            (Work::IdleEditP99, percentile(&idle, 0.99)),
            (Work::IdleEditMedian, median(&idle)),
            (Work::BusyEditP99, percentile(&during, 0.99)),
            (Work::BusyEditMedian, median(&during)),
        ] {
            seconds.into_iter().for_each(|seconds| self.report.add(work, self.side, seconds, None));
        }
        Ok(())
    }
}
