//! The description of a metric of the user's own.

/// The operator's own metrics start with one of these.
const RESERVED: [&str; 5] =
    ["controller_runtime_", "leader_election_", "rest_client_", "trimtab_", "workqueue_"];

/// A metric of one's own, which hooks [record](crate::Pass::record) and the operator's `/metrics`
/// serves. Make it a constant, so that a bad name is an error of the compiler.
///
/// ```
/// # use trimtab_controller::{Metric, Pass};
/// const BACKUPS: Metric = Metric::counter("kiln_backups_total", "Backups that were taken");
///
/// fn count(pass: &Pass) {
///     pass.record(BACKUPS, &[("storage", "s3")], 1.0);
/// }
/// ```
///
/// # Panics
///
/// Each constructor does unless the name has only `a-z`, `0-9` and `_`, starts with a letter, and
/// does not start as the operator's own metrics do.
///
/// ```compile_fail
/// # use trimtab_controller::Metric;
/// const BACKUPS: Metric = Metric::counter("kiln-backups", "Backups that were taken");
/// # let _ = BACKUPS;
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) type_: Type,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    Counter,
    Gauge,
    Histogram(&'static [f64]),
}

impl Metric {
    /// Each value is added to it. It is served with the suffix `_total`, whether `name` has it or not.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self::new(name, help, Type::Counter)
    }

    /// Each series is the sum of the values that the parents last recorded with its labels. A
    /// parent's value is withdrawn when the parent goes, and by its next successful pass that does
    /// not record it.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self::new(name, help, Type::Gauge)
    }

    /// Each value is counted in the first of the `buckets` that it does not exceed.
    ///
    /// # Panics
    ///
    /// Also unless the buckets are finite and ascend.
    pub const fn histogram(
        name: &'static str,
        help: &'static str,
        buckets: &'static [f64],
    ) -> Self {
        let mut at = 0;
        while at < buckets.len() {
            let ascends = at == 0 || buckets[at - 1] < buckets[at];
            assert!(ascends && buckets[at].is_finite(), "buckets must be finite and ascend");
            at += 1;
        }
        Self::new(name, help, Type::Histogram(buckets))
    }

    const fn new(name: &'static str, help: &'static str, type_: Type) -> Self {
        assert!(is_name(name), "a metric's name has only a-z, 0-9 and _, and starts with a letter");
        let mut at = 0;
        while at < RESERVED.len() {
            let is_reserved = match name.split_at_checked(RESERVED[at].len()) {
                Some((prefix, _)) => prefix.eq_ignore_ascii_case(RESERVED[at]),
                None => false,
            };
            assert!(!is_reserved, "this prefix is trimtab's; start with the operator's name");
            at += 1;
        }
        Self { name, help, type_ }
    }

    /// The name without the suffix that the encoder adds.
    pub(super) fn family(&self) -> &'static str {
        let bare = self.name.strip_suffix("_total").filter(|_| self.type_ == Type::Counter);
        bare.unwrap_or(self.name)
    }
}

/// Whether `text` can name a metric or a label.
pub(super) const fn is_name(text: &str) -> bool {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() && matches!(bytes[at], b'a'..=b'z' | b'0'..=b'9' | b'_') {
        at += 1;
    }
    at == bytes.len() && matches!(bytes, [b'a'..=b'z', ..])
}
