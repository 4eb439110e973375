//! Prometheus metrics, under controller-runtime's names where the meaning is the same.

mod metric;
mod recorded;

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{self, Registry},
};

pub use self::metric::Metric;
pub(crate) use self::recorded::{NewGauges, ParentGauges, Recorded};
use crate::report::OVERALL;

/// The name and the help text of a metric.
pub type Meter = (&'static str, &'static str);

pub(crate) const REQUESTS: Meter = ("rest_client_requests", "Requests to the API server");
pub(crate) const LEADER: Meter =
    ("leader_election_master_status", "1 on the leader, 0 on a standby");
pub(crate) const CHANGES: Meter = ("trimtab_changes", "Objects changed, by step and action");
pub(crate) const STEP_TIME: Meter = ("trimtab_step_time_seconds", "Length of a step in one pass");
const PARENTS: Meter = ("trimtab_parents", "Parents, by whether a condition holds");
pub(crate) const PASSES: Meter = ("controller_runtime_reconcile", "Passes, by result");
const ERRORS: Meter = ("controller_runtime_reconcile_errors", "Passes that failed");
const STALLS: Meter = ("controller_runtime_terminal_reconcile_errors", "Passes that stalled");
const PANICS: Meter = ("controller_runtime_reconcile_panics", "Passes that panicked");
const PASS_TIME: Meter = ("controller_runtime_reconcile_time_seconds", "Length of a pass");
const ACTIVE: Meter = ("controller_runtime_active_workers", "Passes that are running");
const WORKERS: Meter = ("controller_runtime_max_concurrent_reconciles", "Passes that may run");
const DEPTH: Meter = ("workqueue_depth", "Parents that are due");
const ADDS: Meter = ("workqueue_adds", "Parents that went through the queue");
const RETRIES: Meter = ("workqueue_retries", "Parents that were put back after a failure");
const QUEUE_TIME: Meter = ("workqueue_queue_duration_seconds", "Time from due to running");
const WORK_TIME: Meter = ("workqueue_work_duration_seconds", "Length of a pass");

type Labels<'a> = &'a [(&'static str, &'a str)];
type Series<M> = Family<Vec<(&'static str, String)>, M, fn() -> M>;
type Families<M> = Mutex<HashMap<&'static str, Series<M>>>;

/// An operator's metrics. Each is registered when it is first used. Keep objects' names out of the
/// labels, so that the number of series is bounded.
#[derive(Debug)]
pub struct Metrics {
    registry: Mutex<Registry>,
    pub(crate) recorded: Recorded,
    counters: Families<Counter>,
    gauges: Families<Gauge>,
    histograms: Families<Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, recorded) = (Registry::default(), Recorded::default());
        registry.register_collector(Box::new(recorded.clone()));
        let (counters, gauges, histograms) = Default::default();
        Self { registry: registry.into(), recorded, counters, gauges, histograms }
    }
}

impl Metrics {
    /// The page that Prometheus scrapes.
    pub(crate) fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry.lock()).map(|()| text)
    }

    /// The series of a counter.
    pub fn counter(&self, meter: Meter, labels: Labels<'_>) -> Counter {
        self.series(&self.counters, Counter::default, meter, labels)
    }

    /// The series of a gauge.
    pub fn gauge(&self, meter: Meter, labels: Labels<'_>) -> Gauge {
        self.series(&self.gauges, Gauge::default, meter, labels)
    }

    /// The series of a histogram of seconds.
    pub fn histogram(&self, meter: Meter, labels: Labels<'_>) -> Histogram {
        let new = || Histogram::new(exponential_buckets(0.001, 2.5, 14));
        self.series(&self.histograms, new, meter, labels)
    }

    fn series<M: Clone>(
        &self,
        families: &Families<M>,
        new: fn() -> M,
        (name, help): Meter,
        labels: Labels<'_>,
    ) -> M
    where
        Series<M>: registry::Metric,
    {
        let mut families = families.lock();
        let family = families.entry(name).or_insert_with(|| {
            let family = Family::new_with_constructor(new);
            self.registry.lock().register(name, help, family.clone());
            family
        });
        family.get_or_create_owned(&labels.iter().map(|(k, v)| (*k, (*v).to_owned())).collect())
    }
}

/// The series of one controller, which are served from its start.
pub(crate) struct ControllerMetrics {
    pub(crate) name: String,
    pub(crate) errors: Counter,
    pub(crate) stalls: Counter,
    pub(crate) panics: Counter,
    pub(crate) active: Gauge,
    pub(crate) workers: Gauge,
    pub(crate) depth: Gauge,
    pub(crate) adds: Counter,
    pub(crate) retries: Counter,
    pub(crate) queue_time: Histogram,
    /// For each condition, the parents for which it does not hold, and those for which it does.
    pub(crate) parents: Vec<(&'static str, [Gauge; 2])>,
    pass_time: Histogram,
    work_time: Histogram,
}

impl ControllerMetrics {
    pub(crate) fn new(metrics: &Metrics, name: &str, writes_conditions: bool) -> Self {
        let (controller, queue) =
            (&[("controller", name)], &[("controller", name), ("name", name)]);
        let parents = |type_| {
            let labels = |status| [("controller", name), ("condition", type_), ("status", status)];
            (type_, ["false", "true"].map(|status| metrics.gauge(PARENTS, &labels(status))))
        };
        Self {
            name: name.to_owned(),
            errors: metrics.counter(ERRORS, controller),
            stalls: metrics.counter(STALLS, controller),
            panics: metrics.counter(PANICS, controller),
            active: metrics.gauge(ACTIVE, controller),
            workers: metrics.gauge(WORKERS, controller),
            depth: metrics.gauge(DEPTH, queue),
            adds: metrics.counter(ADDS, queue),
            retries: metrics.counter(RETRIES, queue),
            queue_time: metrics.histogram(QUEUE_TIME, queue),
            parents: OVERALL.into_iter().filter(|_| writes_conditions).map(parents).collect(),
            pass_time: metrics.histogram(PASS_TIME, controller),
            work_time: metrics.histogram(WORK_TIME, queue),
        }
    }

    pub(crate) fn time_pass(&self, length: Duration) {
        self.pass_time.observe(length.as_secs_f64());
        self.work_time.observe(length.as_secs_f64());
    }
}

/// A share of a gauge, taken back on drop. Each tenant's run of a controller adds to one series.
pub struct GaugeShare {
    gauge: Gauge,
    share: i64,
}

impl GaugeShare {
    /// Adds `share` to the gauge.
    pub fn new(gauge: &Gauge, share: usize) -> Self {
        let mut new = Self { gauge: gauge.clone(), share: 0 };
        new.set(share);
        new
    }

    pub(crate) fn set(&mut self, share: usize) {
        let share = i64::try_from(share).unwrap_or(i64::MAX);
        self.gauge.inc_by(share - std::mem::replace(&mut self.share, share));
    }
}

impl Drop for GaugeShare {
    fn drop(&mut self) {
        self.set(0);
    }
}
