//! One side on one control plane, and the pieces of work that it is timed on.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::{
    report::Report,
    rig::{ControlPlane, Fleet, Meter, Operator, Role, Shape},
    sample::{Side, Work, median, percentile},
};

const IDLE_EDITS: usize = 200;
/// Between one parent's being `Ready` again and the next edit, so that the operator is idle.
const IDLE_PAUSE: Duration = Duration::from_millis(15);
/// Each edit causes seven writes or more, so a denser series would measure itself.
const BUSY_EDITS: usize = 10;
const BUSY_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Turn<'a> {
    side: Side,
    role: Role,
    // Dropped before the control plane that it watches.
    pub(super) fleet: Fleet,
    pub(super) plane: ControlPlane,
    report: &'a mut Report,
}

impl<'a> Turn<'a> {
    pub(super) async fn new(
        side: Side,
        role: Role,
        shape: Shape,
        report: &'a mut Report,
    ) -> Result<Self> {
        let plane = ControlPlane::start().await?;
        Ok(Self { side, role, fleet: Fleet::create(&plane, shape).await?, plane, report })
    }

    pub(super) async fn create(&mut self, work: Work) -> Result<()> {
        let meter = Meter::start(&self.plane).await?;
        let operator = Operator::start(&self.plane, self.role)?;
        let seconds = operator.until(self.fleet.ready()).await?;
        self.plane.until_silent().await;
        self.report.add(work, self.side, seconds, Some(meter.stop(operator.usage()?)?));
        Ok(())
    }

    pub(super) async fn restart(&mut self, work: Work) -> Result<()> {
        self.start(work, self.side, self.role, self.fleet.size()).await
    }

    /// The bare lists of the very same objects.
    pub(super) async fn lists(&mut self, work: Work) -> Result<()> {
        self.start(work, Side::Floor, Role::Lists, 1).await
    }

    async fn start(&mut self, work: Work, side: Side, role: Role, checks: usize) -> Result<()> {
        let meter = Meter::start(&self.plane).await?;
        let operator = Operator::start(&self.plane, role)?;
        let seconds = operator.until_checked(checks).await?;
        self.plane.until_silent().await;
        self.report.add(work, side, seconds, Some(meter.stop(operator.usage()?)?));
        Ok(())
    }

    pub(super) async fn delete(&mut self, work: Work) -> Result<()> {
        let operator = Operator::start(&self.plane, self.role)?;
        operator.until_checked(self.fleet.size()).await?;
        let meter = Meter::start(&self.plane).await?;
        let (before, start) = (operator.usage()?, Instant::now());
        operator.until(self.fleet.delete()).await?;
        let seconds = start.elapsed().as_secs_f64();
        self.plane.until_silent().await;
        let mut usage = operator.usage()?;
        usage.cpu_seconds -= before.cpu_seconds;
        self.report.add(work, self.side, seconds, Some(meter.stop(usage)?));
        Ok(())
    }

    pub(super) async fn edits(&mut self) -> Result<()> {
        let (fleet, _following) = (&self.fleet, self.fleet.follow_edits());
        self.plane.until_idle().await?;

        let operator = Operator::start(&self.plane, self.role)?;
        let busy = try_join_all((0..BUSY_EDITS.min(fleet.size())).map(async |nth| {
            sleep(BUSY_PERIOD * nth as u32).await;
            fleet.edit(nth, "busy").await
        }));
        let (mut during, mut idle) = (Vec::new(), Vec::new());
        let both = async {
            during = busy.await?;
            operator.until_checked(fleet.size()).await?;
            self.plane.until_silent().await;
            for nth in 0..IDLE_EDITS {
                idle.push(fleet.edit(nth, "idle").await?);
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
