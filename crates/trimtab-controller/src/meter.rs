//! The metrics of components other than controllers.

use std::collections::HashMap;

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Metric,
};

use crate::Env;

type Labels = Vec<(&'static str, String)>;
type Families<M> = Mutex<HashMap<&'static str, Family<Labels, M>>>;

#[derive(Default)]
pub(crate) struct Meters {
    counters: Families<Counter>,
    gauges: Families<Gauge>,
}

/// The name and the help text of a metric.
pub type Meter = (&'static str, &'static str);

impl Env {
    /// Adds one to a counter in `/metrics`. Keep objects' names out of the labels.
    #[doc(hidden)]
    pub fn count(&self, meter: Meter, labels: &[(&'static str, &str)]) {
        self.series(&self.metrics.meters.counters, meter, labels).inc();
    }

    /// Raises or lowers a gauge in `/metrics`.
    #[doc(hidden)]
    pub fn gauge(&self, meter: Meter, labels: &[(&'static str, &str)], change: i64) {
        self.series(&self.metrics.meters.gauges, meter, labels).inc_by(change);
    }

    fn series<M: Clone + Default>(
        &self,
        families: &Families<M>,
        (name, help): Meter,
        labels: &[(&'static str, &str)],
    ) -> M
    where
        Family<Labels, M>: Metric,
    {
        let mut families = families.lock();
        let family = families.entry(name).or_insert_with(|| {
            let family = Family::default();
            self.metrics.registry.lock().register(name, help, family.clone());
            family
        });
        family.get_or_create_owned(&labels.iter().map(|(k, v)| (*k, (*v).to_owned())).collect())
    }
}
