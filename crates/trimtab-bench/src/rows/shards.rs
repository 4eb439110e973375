//! Steady edits over three processes, split by namespace, of which one is killed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::{
    report::Report,
    rig::{ControlPlane, Fleet, Metrics, Operator, Role, Shape},
    sample::{Side, Work},
};

pub(crate) const SHARDS: usize = 3;
/// Each shard has this many times `--parents`.
pub(crate) const SHARD_SCALE: usize = 3;

const EDITS: usize = 900;
const PERIOD: Duration = Duration::from_millis(50);
const KILL_AFTER: Duration = Duration::from_secs(10);
/// An edit that has not arrived by then is lost.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) async fn run(parents: usize, runs: usize, report: &mut Report) -> Result<()> {
    let (plane, each) = (ControlPlane::start().await?, parents * SHARD_SCALE);
    let shape = Shape::Parents { count: each * SHARDS, namespaces: SHARDS };
    let fleet = Fleet::create(&plane, shape).await?;
    let start = |shard| Operator::start(&plane, Role::Shard(shard));
    let mut leaders = (0..SHARDS).map(start).collect::<Result<Vec<_>>>()?;
    leaders[0].until(fleet.ready()).await?;
    let _following = fleet.follow_edits();

    for run in 0..runs {
        let standby = start(0)?;
        standby.until_ready().await?;
        plane.until_idle().await?;
        let edits = try_join_all((0..EDITS.min(fleet.size())).map(async |nth| {
            sleep(PERIOD * nth as u32).await;
            let edit = timeout(PATIENCE, fleet.edit(nth, &format!("run-{run}"))).await;
            edit.with_context(|| format!("edit {nth} is lost"))?
        }));
        let mut spans = Vec::new();
        let mut before = try_join_all(leaders.iter().map(Operator::metrics)).await?;
        let takeover = async {
            sleep(KILL_AFTER).await;
            let last = leaders[0].metrics().await?;
            leaders[0] = standby;
            let killed = Instant::now();
            leaders[0].until_checked(each).await?;
            spans.push((std::mem::replace(&mut before[0], leaders[0].metrics().await?), last));
            Ok(killed.elapsed().as_secs_f64())
        };
        let (edits, takeover) = tokio::try_join!(edits, takeover)?;
        let after = try_join_all(leaders.iter().map(Operator::metrics)).await?;
        spans.extend(before.into_iter().zip(after));

        let queued = queue_p99(&spans).context("no time in the queue was measured")?;
        report.add(Work::ShardQueueP99, Side::Trimtab, queued, None);
        report.add(Work::ShardTakeover, Side::Trimtab, takeover, None);
        let slowest = edits.into_iter().fold(0.0, f64::max);
        report.add(Work::ShardSlowestEdit, Side::Trimtab, slowest, None);
    }
    Ok(())
}

/// The bound of the first bucket that holds 99% of the waits between each pair of readings.
fn queue_p99(spans: &[(Metrics, Metrics)]) -> Option<f64> {
    let mut buckets = Vec::from_iter(spans.first()?.0.queue_waits().map(|(bound, _)| (bound, 0)));
    for (before, after) in spans {
        let counts = before.queue_waits().zip(after.queue_waits());
        buckets.iter_mut().zip(counts).for_each(|(sum, (then, now))| sum.1 += now.1 - then.1);
    }
    let all = buckets.last().map(|(_, count)| *count).filter(|all| *all > 0)?;
    buckets.into_iter().find(|(_, count)| count * 100 >= all * 99).map(|(bound, _)| bound)
}
