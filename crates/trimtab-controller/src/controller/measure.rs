//! Counts a pass that has ended in the metrics.

use std::time::Duration;

use trimtab_core::Object;

use super::wiring::Shared;
use crate::{
    Error,
    metrics::{CHANGES, GaugeShare, PASSES, STEP_TIME},
    pass::Notes,
    tasks::PANICKED,
};

pub(super) fn count_pass(shared: &Shared, notes: &Notes, error: Option<&Error>, length: Duration) {
    let (all, metrics) = (&shared.env.metrics, &shared.metrics);
    let controller = ("controller", metrics.name.as_str());
    let changes = notes.changes.iter().map(|(step, change)| (step, change.action().as_str()));
    for (step, action) in changes.chain(notes.operations.iter().map(|(step, _)| (step, "perform")))
    {
        all.counter(CHANGES, &[controller, ("step", step), ("action", action)]).inc();
    }
    for step in &notes.steps {
        let length = step.length.unwrap_or_else(|| step.start.elapsed());
        all.histogram(STEP_TIME, &[controller, ("step", &step.name)]).observe(length.as_secs_f64());
    }

    let requeues = notes.requeue.is_some();
    let result = match error {
        None if requeues => "requeue_after",
        None => "success",
        Some(error) if error.is_wait() && (requeues || error.delay().is_some()) => "requeue_after",
        Some(error) if error.is_wait() || error.is_stale() => "requeue",
        Some(error) => {
            metrics.errors.inc();
            if error.is_permanent() { &metrics.stalls } else { &metrics.retries }.inc();
            metrics.panics.inc_by(u64::from(error.reason() == PANICKED));
            "error"
        }
    };
    all.counter(PASSES, &[controller, ("result", result)]).inc();
    metrics.time_pass(length);
}

/// Counts `parent` under each of its conditions, until the result is dropped.
pub(super) fn count_parent(shared: &Shared, parent: &Object) -> Vec<GaugeShare> {
    let share = |(type_, gauges): &(&str, [_; 2])| {
        let holds = parent.condition(type_).is_some_and(|it| it["status"] == "True");
        GaugeShare::new(&gauges[usize::from(holds)], 1)
    };
    shared.metrics.parents.iter().map(share).collect()
}
