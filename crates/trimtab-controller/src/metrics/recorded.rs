//! The values that hooks have recorded.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
};

use super::metric::{Metric, Type, is_name};
use crate::report::clip;

/// How many series one metric may have.
const MOST_SERIES: usize = 10_000;
const LONGEST_LABEL_VALUE: usize = 512;

/// Sorted by name.
type Labels = Vec<(&'static str, String)>;

/// The metrics of the user's own, by name. Clones are the same metrics.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recorded(Arc<Mutex<Families>>);

type Families = BTreeMap<&'static str, Family>;

#[derive(Debug)]
struct Family {
    metric: Metric,
    series: BTreeMap<Labels, Series>,
    has_warned: bool,
}

#[derive(Debug)]
enum Series {
    Counter(f64),
    /// The value of each [`ParentGauges`], by its id.
    Gauge(HashMap<u64, f64>),
    Histogram(Histogram),
}

/// The gauges that one pass has recorded.
#[derive(Default)]
pub(crate) struct NewGauges(BTreeMap<(&'static str, Labels), (Metric, f64)>);

/// One parent's values in the gauges, which are withdrawn on drop.
pub(crate) struct ParentGauges {
    recorded: Recorded,
    id: u64,
    series: Vec<(&'static str, Labels)>,
}

impl Recorded {
    /// Counts or observes `value`. That of a gauge goes into `gauges`, for the end of the pass.
    pub(crate) fn record(
        &self,
        metric: Metric,
        labels: &[(&'static str, &str)],
        value: f64,
        gauges: &mut NewGauges,
    ) {
        let clipped = |(name, value): &(_, &str)| (*name, clip(value, LONGEST_LABEL_VALUE));
        let mut labels: Labels = labels.iter().map(clipped).collect();
        labels.sort();
        let mut families = self.0.lock();
        let family = Family::of(&mut families, metric);
        if let Some(problem) = family.objection(metric, &labels, value) {
            return family.warn(problem);
        }
        if metric.type_ == Type::Gauge {
            // One more than fits, so that the family warns of it.
            if gauges.0.len() <= MOST_SERIES {
                gauges.0.insert((metric.family(), labels), (metric, value));
            }
            return;
        }
        match family.series(labels) {
            Some(Series::Counter(total)) => *total += value,
            Some(Series::Histogram(histogram)) => histogram.observe(value),
            Some(Series::Gauge(_)) | None => {}
        }
    }
}

impl Family {
    fn of(families: &mut Families, metric: Metric) -> &mut Self {
        let new = || Self { metric, series: BTreeMap::new(), has_warned: false };
        families.entry(metric.family()).or_insert_with(new)
    }

    /// Why a value would make `/metrics` wrong, or unreadable as a whole.
    fn objection(&self, metric: Metric, labels: &Labels, value: f64) -> Option<&'static str> {
        if metric.type_ != self.metric.type_ {
            Some("another metric has this name; rename one")
        } else if labels.iter().any(|(name, _)| !is_name(name) || *name == "le") {
            Some("a label's name has only a-z, 0-9 and _, starts with a letter, and is not `le`")
        } else if labels.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            Some("a label is given twice")
        } else if !value.is_finite() || (metric.type_ == Type::Counter && value < 0.0) {
            Some("a value must be finite, and for a counter not negative")
        } else {
            None
        }
    }

    fn series(&mut self, labels: Labels) -> Option<&mut Series> {
        if self.series.len() >= MOST_SERIES && !self.series.contains_key(&labels) {
            self.warn("it has 10,000 series; use labels with fewer values");
            return None;
        }
        Some(self.series.entry(labels).or_insert_with(|| match self.metric.type_ {
            Type::Counter => Series::Counter(0.0),
            Type::Gauge => Series::Gauge(HashMap::new()),
            Type::Histogram(buckets) => Series::Histogram(Histogram::new(buckets.iter().copied())),
        }))
    }

    fn warn(&mut self, problem: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("dropping values of the metric {}: {problem}", self.metric.name);
        }
    }
}

impl ParentGauges {
    pub(crate) fn new(recorded: &Recorded) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { recorded: recorded.clone(), id, series: Vec::new() }
    }

    /// Takes the values of a pass. One that did not come to its end leaves the gauges that it did
    /// not record as they are.
    pub(crate) fn update(&mut self, NewGauges(new): NewGauges, is_complete: bool) {
        if new.is_empty() && self.series.is_empty() {
            return;
        }
        let mut families = self.recorded.0.lock();
        let is_recorded = |name: &'static str| {
            new.range((name, Vec::new())..).next().is_some_and(|((next, _), _)| *next == name)
        };
        let withdrawn = self.series.extract_if(.., |(name, _)| is_complete || is_recorded(name));
        for (name, labels) in withdrawn {
            let Some(Family { series, .. }) = families.get_mut(name) else { continue };
            if let Some(Series::Gauge(values)) = series.get_mut(&labels) {
                values.remove(&self.id);
                if values.is_empty() {
                    series.remove(&labels);
                }
            }
        }
        for ((name, labels), (metric, value)) in new {
            let family = Family::of(&mut families, metric);
            if let Some(Series::Gauge(values)) = family.series(labels.clone()) {
                values.insert(self.id, value);
                self.series.push((name, labels));
            }
        }
    }
}

impl Drop for ParentGauges {
    fn drop(&mut self) {
        self.update(NewGauges::default(), true);
    }
}

impl Collector for Recorded {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let families = self.0.lock();
        for (name, family) in families.iter().filter(|(_, family)| !family.series.is_empty()) {
            let type_ = match family.metric.type_ {
                Type::Counter => MetricType::Counter,
                Type::Gauge => MetricType::Gauge,
                Type::Histogram(_) => MetricType::Histogram,
            };
            let mut encoder = encoder.encode_descriptor(name, family.metric.help, None, type_)?;
            for (labels, series) in &family.series {
                let encoder = encoder.encode_family(labels)?;
                match series {
                    Series::Counter(total) => ConstCounter::new(*total).encode(encoder),
                    Series::Gauge(all) => {
                        ConstGauge::new(all.values().sum::<f64>()).encode(encoder)
                    }
                    Series::Histogram(histogram) => histogram.encode(encoder),
                }?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;

    const HEAT: Metric = Metric::gauge("kiln_heat", "Degrees");
    const FIRINGS: Metric = Metric::counter("kiln_firings_total", "Firings,\nas in C:\\kilns");

    fn samples(metrics: &Metrics) -> Vec<String> {
        let text = metrics.encode().unwrap();
        text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn a_gauge_is_the_sum_of_what_its_parents_last_recorded() {
        let metrics = Metrics::default();
        let pass = |parent: &mut ParentGauges, values: &[(&str, f64)], is_complete| {
            let mut new = NewGauges::default();
            for (fuel, value) in values {
                metrics.recorded.record(HEAT, &[("fuel", fuel)], *value, &mut new);
            }
            parent.update(new, is_complete);
            samples(&metrics).join(" ").replace("kiln_heat{fuel=", "")
        };
        let [mut one, mut other] = [(); 2].map(|()| ParentGauges::new(&metrics.recorded));
        assert_eq!(pass(&mut one, &[("gas", 5.0), ("gas", 1.0)], true), r#""gas"} 1.0"#);
        assert_eq!(pass(&mut other, &[("gas", 2.0)], true), r#""gas"} 3.0"#);
        assert_eq!(pass(&mut other, &[], false), r#""gas"} 3.0"#);
        assert_eq!(pass(&mut other, &[("oil", 2.0)], false), r#""gas"} 1.0 "oil"} 2.0"#);
        assert_eq!(pass(&mut other, &[], true), r#""gas"} 1.0"#);
        drop(one);
        assert_eq!(pass(&mut other, &[], true), "");
    }

    #[test]
    fn no_value_or_label_spoils_the_page() {
        let (metrics, mut unused) = (Metrics::default(), NewGauges::default());
        let mut record = |metric, labels: &[_], value| {
            metrics.recorded.record(metric, labels, value, &mut unused);
        };
        record(FIRINGS, &[("by", "a\"} 1\nup \\")], 1.0);
        record(FIRINGS, &[("by", "a\"} 1\nup \\")], -1.0);
        record(FIRINGS, &[], f64::NAN);
        record(FIRINGS, &[("a b", "")], 1.0);
        record(FIRINGS, &[("a", "1"), ("a", "2")], 1.0);
        record(Metric::histogram("kiln_firings", "", &[1.0]), &[], 1.0);
        assert_eq!(samples(&metrics), [r#"kiln_firings_total{by="a\"} 1\nup \\"} 1.0"#]);
    }

    #[test]
    fn the_series_of_a_metric_are_bounded() {
        let (metrics, mut unused) = (Metrics::default(), NewGauges::default());
        for n in 0..MOST_SERIES + 5 {
            metrics.recorded.record(FIRINGS, &[("n", &n.to_string())], 1.0, &mut unused);
        }
        assert_eq!(samples(&metrics).len(), MOST_SERIES);
    }

    #[test]
    fn a_malformed_or_reserved_name_is_refused() {
        for name in ["", "9kilns", "kiln-heat", "Kilns", "trimtab_heat", "workqueue_depth"] {
            assert!(std::panic::catch_unwind(|| Metric::gauge(name, "")).is_err(), "{name}");
        }
    }
}
