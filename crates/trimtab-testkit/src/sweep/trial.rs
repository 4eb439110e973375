//! Plays the scenario once, with at most one crash.

use std::{
    any::Any,
    future::pending,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use tokio::task::JoinHandle;

use super::{
    baseline::{Baseline, END, Record},
    crash_point::{CrashPoint, Cut},
    run::{Run, Settings},
};
use crate::{BoxError, Error, Result, Tap, background::Background};

pub(super) async fn trial<F>(
    sweep: &Arc<Settings>,
    scenario: &impl Fn(Run) -> F,
    crash: Option<(&CrashPoint, &Arc<Baseline>)>,
) -> Result<Record>
where
    F: Future<Output = Result<(), BoxError>>,
{
    let (point, baseline) = crash.unzip();
    let run = Run::new(sweep.clone(), baseline.cloned()).await?;
    let problem = match AssertUnwindSafe(play(sweep, &run, scenario, point)).catch_unwind().await {
        Ok(Ok(record)) => return Ok(record),
        Ok(Err(error)) => with_cause(&*error),
        Err(panic) => format!("the scenario panicked: {}", message(&*panic)),
    };
    let crash =
        point.map_or("without a crash".to_owned(), |point| format!("with the operator {point}"));
    let replay = sweep.sample.map(|(_, seed)| format!(", TRIMTAB_SEED={}", seed.0));
    let run = format!("{crash} (namespace {}{})", run.namespace(), replay.unwrap_or_default());
    Err(Error::Sweep { run, problem })
}

async fn play<F>(
    sweep: &Settings,
    run: &Run,
    scenario: &impl Fn(Run) -> F,
    point: Option<&CrashPoint>,
) -> Result<Record, BoxError>
where
    F: Future<Output = Result<(), BoxError>>,
{
    let tap = run.next_tap();
    let writes = || tap.writes().into_iter().filter(|write| !write.dry_run);
    let calls =
        || tap.outside_calls().into_iter().filter(|it| it.name.as_deref() != Some("observe"));
    let trigger = point.map(CrashPoint::fault).map(|(write, fault)| tap.inject(write, fault));
    let crash = async {
        match trigger.as_ref().zip(point) {
            Some((trigger, point)) if point.cut != Cut::LostAnswer => trigger.first_hit().await,
            _ => pending().await,
        }
    };
    let before_deletion = OnceLock::new();
    let mut playback = Box::pin(async {
        scenario(run.clone()).await?;
        run.checkpoint(END).await?;
        if sweep.parents.is_some() {
            before_deletion.get_or_init(|| (writes().count(), calls().count()));
            run.finish_deletion().await?;
        }
        Ok(())
    });

    let mut operator = Operator::start(sweep, run, &tap)?;
    let crashed = tokio::select! {
        biased;
        () = crash => true,
        ended = operator.during(&mut playback) => ended.map(|()| false)?,
    };
    if crashed {
        let tap = run.next_tap();
        operator.runtime.stop().await;
        if point.is_some_and(|point| point.delete_while_down) {
            drop(playback);
            run.delete_early().await?;
            Operator::start(sweep, run, &tap)?.during(run.finish_deletion()).await?;
        } else {
            Operator::start(sweep, run, &tap)?.during(playback).await?;
        }
    }
    Ok(Record {
        crashed: trigger.as_ref().is_some_and(|trigger| !trigger.hits().is_empty()),
        writes: writes().collect(),
        writes_before_deletion: before_deletion.get().map(|counts| counts.0),
        outside_calls: calls().collect(),
        calls_before_deletion: before_deletion.get().map(|counts| counts.1),
        written: run.written(),
        states: run.states(),
    })
}

/// One start of the operator. A runtime of its own lets a crash end the tasks that it spawned too.
struct Operator {
    runtime: Background,
    main: JoinHandle<()>,
}

impl Operator {
    fn start(sweep: &Settings, run: &Run, tap: &Tap) -> std::io::Result<Self> {
        let runtime = Background::new("operator")?;
        let main = {
            let _inside = runtime.handle().enter();
            tokio::spawn((sweep.operator)(tap.client_in(run.namespace())))
        };
        Ok(Self { runtime, main })
    }

    /// Awaits `playback`, unless the operator panics first. It may well return, as a one-shot does.
    async fn during(
        &mut self,
        playback: impl Future<Output = Result<(), BoxError>>,
    ) -> Result<(), BoxError> {
        tokio::select! {
            Err(error) = &mut self.main => Err(format!("the operator failed: {error}").into()),
            ended = playback => ended,
        }
    }
}

fn with_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
