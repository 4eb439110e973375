//! Reads what an operator serves at `/metrics`.

pub(crate) struct Metrics(pub(super) String);

impl Metrics {
    /// How many parents have had a pass.
    pub(crate) fn checked(&self) -> usize {
        let series = self.series("trimtab_parents{");
        series.filter(|(labels, _)| labels.contains("\"Ready\"")).map(|(_, count)| count).sum()
    }

    /// The upper bound of each bucket of the time in the queue, and how many waits were within it.
    pub(crate) fn queue_waits(&self) -> impl Iterator<Item = (f64, usize)> {
        self.series("workqueue_queue_duration_seconds_bucket{").filter_map(|(labels, count)| {
            Some((labels.split_once("le=\"")?.1.split_once('"')?.0.parse().ok()?, count))
        })
    }

    fn series(&self, prefix: &str) -> impl Iterator<Item = (&str, usize)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(prefix)?.rsplit_once(' ')?;
            Some((labels, value.parse().ok()?))
        })
    }
}
