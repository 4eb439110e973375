//! Plays the scenario once, with at most one crash.

use std::{
    any::Any,
    future::pending,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{Run, Sweep, baseline::Baseline, cut::Cut, run::END};
use crate::{BoxError, Error, Request, Result, Snapshot, Tap, background::Background};

/// What happened in a run that ended well.
pub(super) struct Record {
    pub(super) crashed: bool,
    /// The writes up to the crash, without dry-runs.
    pub(super) writes: Vec<Request>,
    pub(super) writes_before_deletion: Option<usize>,
    pub(super) written: Vec<(String, Value)>,
    pub(super) states: Vec<(String, Snapshot)>,
}

pub(super) async fn trial<F>(
    sweep: &Arc<Sweep>,
    scenario: &impl Fn(Run) -> F,
    crash: Option<(&Cut, &Arc<Baseline>)>,
) -> Result<Record>
where
    F: Future<Output = Result<(), BoxError>>,
{
    let (cut, baseline) = crash.unzip();
    let run = Run::new(sweep.clone(), baseline.cloned()).await?;
    let problem = match AssertUnwindSafe(play(sweep, &run, scenario, cut)).catch_unwind().await {
        Ok(Ok(record)) => return Ok(record),
        Ok(Err(error)) => with_cause(&*error),
        Err(panic) => format!("the scenario panicked: {}", message(&*panic)),
    };
    let crash = cut.map_or("without a crash".to_owned(), |cut| format!("with the operator {cut}"));
    let replay = sweep.sample.map(|(_, seed)| format!(", TRIMTAB_SEED={}", seed.0));
    let run = format!("{crash} (namespace {}{})", run.namespace(), replay.unwrap_or_default());
    Err(Error::Sweep { run, problem })
}

async fn play<F>(
    sweep: &Sweep,
    run: &Run,
    scenario: &impl Fn(Run) -> F,
    cut: Option<&Cut>,
) -> Result<Record, BoxError>
where
    F: Future<Output = Result<(), BoxError>>,
{
    let tap = run.next_tap();
    let writes = || tap.writes().into_iter().filter(|write| !write.dry_run);
    let trigger = cut.map(Cut::fault).map(|(write, fault)| tap.inject(write, fault));
    let struck = async {
        match &trigger {
            Some(trigger) => trigger.struck().await,
            None => pending().await,
        }
    };
    let writes_before_deletion = OnceLock::new();
    let mut story = Box::pin(async {
        scenario(run.clone()).await?;
        run.checkpoint(END).await?;
        if sweep.parents.is_some() {
            writes_before_deletion.get_or_init(|| writes().count());
            run.finish_deletion().await?;
        }
        Ok(())
    });

    let mut operator = Operator::start(sweep, run, &tap)?;
    let crashed = tokio::select! {
        biased;
        () = struck => true,
        ended = operator.during(&mut story) => ended.map(|()| false)?,
    };
    if crashed {
        let tap = run.next_tap();
        operator.runtime.stop().await;
        if cut.is_some_and(|cut| cut.delete_while_down) {
            drop(story);
            run.delete_early().await?;
            Operator::start(sweep, run, &tap)?.during(run.finish_deletion()).await?;
        } else {
            Operator::start(sweep, run, &tap)?.during(story).await?;
        }
    }
    Ok(Record {
        crashed,
        writes: writes().collect(),
        writes_before_deletion: writes_before_deletion.get().copied(),
        written: run.written(),
        states: run.states(),
    })
}

/// One life of the operator. A runtime of its own lets a crash end the tasks that it spawned too.
struct Operator {
    runtime: Background,
    main: JoinHandle<()>,
}

impl Operator {
    fn start(sweep: &Sweep, run: &Run, tap: &Tap) -> std::io::Result<Self> {
        let runtime = Background::new("operator")?;
        let main = {
            let _inside = runtime.handle().enter();
            tokio::spawn((sweep.operator)(tap.client_in(run.namespace())))
        };
        Ok(Self { runtime, main })
    }

    /// Awaits `story`, unless the operator panics first. It may well return, as a one-shot does.
    async fn during(
        &mut self,
        story: impl Future<Output = Result<(), BoxError>>,
    ) -> Result<(), BoxError> {
        tokio::select! {
            Err(error) = &mut self.main => Err(format!("the operator failed: {error}").into()),
            ended = story => ended,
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
