//! Prometheus metrics, under controller-runtime's names where the meaning is the same.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

/// No label holds an object's name, so the number of series is bounded.
pub(crate) struct Metrics {
    pub(crate) registry: parking_lot::Mutex<Registry>,
    pub(crate) meters: crate::meter::Meters,
    passes: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    terminal_errors: Family<Labels, Counter>,
    panics: Family<Labels, Counter>,
    pass_time: Timings,
    active: Family<Labels, Gauge>,
    workers: Family<Labels, Gauge>,
    depth: Family<Labels, Gauge>,
    adds: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    queue_time: Timings,
    work_time: Timings,
    changes: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    leader: Family<Labels, Gauge>,
}

/// The series of one controller.
pub(crate) struct ControllerMetrics {
    name: String,
    passes: Family<Labels, Counter>,
    changes: Family<Labels, Counter>,
    pass_time: Histogram,
    work_time: Histogram,
    pub(crate) errors: Counter,
    pub(crate) terminal_errors: Counter,
    pub(crate) panics: Counter,
    pub(crate) active: Gauge,
    pub(crate) workers: Gauge,
    pub(crate) depth: Gauge,
    pub(crate) adds: Counter,
    pub(crate) retries: Counter,
    pub(crate) queue_time: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let timings = || {
            Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.5, 14)))
        };
        let mut registry = Registry::default();
        let r = &mut registry;
        Self {
            passes: add(r, "controller_runtime_reconcile", "Passes, by result", Family::default()),
            errors: add(
                r,
                "controller_runtime_reconcile_errors",
                "Passes that failed",
                Family::default(),
            ),
            terminal_errors: add(
                r,
                "controller_runtime_terminal_reconcile_errors",
                "Passes that stalled",
                Family::default(),
            ),
            panics: add(
                r,
                "controller_runtime_reconcile_panics",
                "Passes that panicked",
                Family::default(),
            ),
            pass_time: add(
                r,
                "controller_runtime_reconcile_time_seconds",
                "Length of a pass",
                timings(),
            ),
            active: add(
                r,
                "controller_runtime_active_workers",
                "Passes that are running",
                Family::default(),
            ),
            workers: add(
                r,
                "controller_runtime_max_concurrent_reconciles",
                "Passes that may run",
                Family::default(),
            ),
            depth: add(r, "workqueue_depth", "Parents that are due", Family::default()),
            adds: add(
                r,
                "workqueue_adds",
                "Parents that went through the queue",
                Family::default(),
            ),
            retries: add(
                r,
                "workqueue_retries",
                "Parents that were put back after a failure",
                Family::default(),
            ),
            queue_time: add(
                r,
                "workqueue_queue_duration_seconds",
                "Time from due to running",
                timings(),
            ),
            work_time: add(r, "workqueue_work_duration_seconds", "Length of a pass", timings()),
            changes: add(
                r,
                "trimtab_changes",
                "Objects changed, by step and action",
                Family::default(),
            ),
            requests: add(
                r,
                "rest_client_requests",
                "Requests to the API server",
                Family::default(),
            ),
            leader: add(
                r,
                "leader_election_master_status",
                "1 on the leader, 0 on a standby",
                Family::default(),
            ),
            registry: registry.into(),
            meters: Default::default(),
        }
    }

    pub(crate) fn controller(&self, name: &str) -> ControllerMetrics {
        let controller = vec![("controller", name.to_owned())];
        let queue = vec![("controller", name.to_owned()), ("name", name.to_owned())];
        ControllerMetrics {
            name: name.to_owned(),
            passes: self.passes.clone(),
            changes: self.changes.clone(),
            pass_time: self.pass_time.get_or_create_owned(&controller),
            work_time: self.work_time.get_or_create_owned(&queue),
            errors: self.errors.get_or_create_owned(&controller),
            terminal_errors: self.terminal_errors.get_or_create_owned(&controller),
            panics: self.panics.get_or_create_owned(&controller),
            active: self.active.get_or_create_owned(&controller),
            workers: self.workers.get_or_create_owned(&controller),
            depth: self.depth.get_or_create_owned(&queue),
            adds: self.adds.get_or_create_owned(&queue),
            retries: self.retries.get_or_create_owned(&queue),
            queue_time: self.queue_time.get_or_create_owned(&queue),
        }
    }

    pub(crate) fn count_request(&self, method: &http::Method, code: Option<http::StatusCode>) {
        let code = code.map_or("<error>".to_owned(), |code| code.as_str().to_owned());
        self.requests.get_or_create(&vec![("code", code), ("method", method.to_string())]).inc();
    }

    pub(crate) fn leader(&self, lease: &str) -> Gauge {
        self.leader.get_or_create_owned(&vec![("name", lease.to_owned())])
    }
}

impl ControllerMetrics {
    pub(crate) fn count_pass(&self, result: &str, length: Duration) {
        self.passes
            .get_or_create(&vec![("controller", self.name.clone()), ("result", result.to_owned())])
            .inc();
        self.pass_time.observe(length.as_secs_f64());
        self.work_time.observe(length.as_secs_f64());
    }

    pub(crate) fn count_change(&self, step: &str, action: trimtab_core::Action) {
        let labels = vec![
            ("controller", self.name.clone()),
            ("step", step.to_owned()),
            ("action", action.to_string()),
        ];
        self.changes.get_or_create(&labels).inc();
    }
}
