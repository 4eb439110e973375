//! Starts each step when those before it are ready.

use futures::{StreamExt, stream::FuturesUnordered};
use tracing::Instrument;
use trimtab_controller::{Error, Preview, Result};

use super::step;
use crate::{Context, Parent};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pending,
    Running,
    Ready,
    Stopped,
}

/// Sets each step's condition, and returns the waits and failures in the order of the steps.
pub(super) async fn run<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<Vec<Error>> {
    let (steps, pass) = (&cx.run.graph.steps, cx.pass());
    let is_on: Vec<_> =
        steps.iter().map(|node| node.when.as_ref().is_none_or(|when| when(cx.parent()))).collect();
    for (index, node) in steps.iter().enumerate().filter(|(index, _)| !is_on[*index]) {
        cx.run.progress.lock().children.insert(index, Vec::new());
        pass.set_condition(&node.condition, true, "SwitchedOff", "")?;
    }

    let (mut phases, mut stops) = (vec![Phase::Pending; steps.len()], Vec::new());
    let mut running = FuturesUnordered::new();
    loop {
        for (index, node) in steps.iter().enumerate() {
            if phases[index] == Phase::Pending
                && node.after.iter().all(|it| phases[it.index] == Phase::Ready)
            {
                phases[index] = if is_on[index] { Phase::Running } else { Phase::Ready };
                let (cx, span) =
                    (cx.for_step(Some(index)), || tracing::info_span!("step", step = node.name));
                running.extend(is_on[index].then(|| {
                    async move { (index, step::run(&cx, index).await) }.instrument(span())
                }));
            }
        }
        let Some((index, result)) = running.next().await else { break };
        let node = &steps[index];
        phases[index] = if result.is_ok() { Phase::Ready } else { Phase::Stopped };
        match result {
            Ok(()) => pass.set_condition(&node.condition, true, "Ready", "")?,
            Err(stop) => {
                pass.set_condition(&node.condition, false, stop.reason(), &stop.to_string())?;
                // Another step's failure would hide this delay.
                stop.delay().filter(|_| stop.is_wait()).inspect(|delay| pass.requeue_after(*delay));
                stops.push((index, stop.context(format_args!("step {}", node.name))));
            }
        }
    }

    for (index, node) in steps
        .iter()
        .enumerate()
        .filter(|(index, _)| is_on[*index] && phases[*index] == Phase::Pending)
    {
        let holders = stops.iter().filter(|(stopped, _)| cx.run.graph.follows(index, *stopped));
        let first =
            holders.map(|(stopped, _)| *stopped).min().map_or("", |stopped| &steps[stopped].name);
        let message = format!("step {first} comes first");
        pass.set_condition(&node.condition, false, "Pending", &message)?;
        if pass.is_preview() {
            let mut preview = Preview::new(pass.parent().key(), &node.name);
            (preview.provisional, preview.stop) = (true, Some(Error::wait(message)));
            pass.previewed(preview);
        }
    }
    let is_ready = |index: &usize| phases[*index] == Phase::Ready || !is_on[*index];
    cx.run.progress.lock().ready = (0..steps.len()).filter(is_ready).collect();
    stops.sort_by_key(|(index, _)| *index);
    Ok(stops.into_iter().map(|(_, stop)| stop).collect())
}
