use std::time::Duration;

use anyhow::{Result, ensure};
use redis::{RedisResult, aio::MultiplexedConnection};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval},
};
use tokio_util::task::AbortOnDropHandle;
use trimtab_testkit::eventually;

use super::group::{Group, connect};

/// How often the client writes, or tries to.
const PERIOD: Duration = Duration::from_millis(10);

/// A client that writes numbered keys through the Service, and reconnects after any error.
pub struct Writer {
    group: Group,
    written: watch::Sender<Written>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The numbers of the writes that succeeded.
    pub acknowledged: Vec<u64>,
    /// The longest time between two of them.
    pub longest_pause: Duration,
}

impl Writer {
    /// With `confirmed`, a write counts only once a replica has it too.
    pub async fn start(group: &Group, confirmed: bool) -> Result<Self> {
        let (service, written) = (group.service().await?, watch::Sender::default());
        let task = tokio::spawn(write(service, confirmed, written.clone()));
        let writer = Self { group: group.clone(), written, _task: AbortOnDropHandle::new(task) };
        writer.check().await?;
        Ok(writer)
    }

    /// Waits for more writes, and fails unless every acknowledged one is there. The longest pause
    /// is that since the last check.
    pub async fn check(&self) -> Result<Written> {
        let count = || self.written.borrow().acknowledged.len();
        let before = count();
        eventually("more writes", || async { (count() > before + 3).then_some(()).ok_or("none") })
            .await;
        let mut written = Written::default();
        self.written.send_modify(|it| {
            written = it.clone();
            it.longest_pause = Duration::ZERO;
        });

        let mut connection = connect(&self.group.service().await?).await?;
        let values: Vec<Option<u64>> =
            redis::cmd("MGET").arg(&written.acknowledged).query_async(&mut connection).await?;
        let pairs = written.acknowledged.iter().zip(values);
        let lost =
            Vec::from_iter(pairs.filter(|(key, value)| *value != Some(**key)).map(|it| it.0));
        ensure!(lost.is_empty(), "acknowledged writes are lost: {lost:?}");
        Ok(written)
    }
}

async fn write(service: redis::Client, confirmed: bool, written: watch::Sender<Written>) {
    let (mut connection, mut last, mut ticks) = (None, Instant::now(), interval(PERIOD));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for number in 0.. {
        ticks.tick().await;
        if connection.is_none() {
            connection = connect(&service).await.ok();
        }
        let Some(open) = &mut connection else { continue };
        match set(open, number, confirmed).await {
            Ok(true) => written.send_modify(|written| {
                written.acknowledged.push(number);
                written.longest_pause = written.longest_pause.max(last.elapsed());
                last = Instant::now();
            }),
            Ok(false) => {}
            Err(_) => connection = None,
        }
    }
}

async fn set(
    connection: &mut MultiplexedConnection,
    number: u64,
    confirmed: bool,
) -> RedisResult<bool> {
    redis::cmd("SET").arg(number).arg(number).exec_async(connection).await?;
    if !confirmed {
        return Ok(true);
    }
    Ok(redis::cmd("WAIT").arg(1).arg(500).query_async::<u32>(connection).await? > 0)
}
