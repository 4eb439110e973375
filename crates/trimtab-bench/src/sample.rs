//! One measurement.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Work {
    Create,
    Restart,
    IdleEditP99,
    IdleEditMedian,
    BusyEditP99,
    BusyEditMedian,
    CrowdedRestart,
    Delete,
    LargeCreate,
    LargeRestart,
    LargeDelete,
    CreateChildren,
    RestartChildren,
    DeleteChildren,
    LargeCreateChildren,
    LargeRestartChildren,
    LargeDeleteChildren,
    ExternalCreate,
    ExternalRestart,
    ShardQueueP99,
    ShardTakeover,
    ShardSlowestEdit,
    FirstApply,
    NoopApply,
    NoopPlan,
    Proof,
    DryRun,
    Update,
    ValidatedUpdate,
    AdmittedUpdate,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Side {
    Trimtab,
    /// kube-rs, comparing with a cache before each write.
    Careful,
    /// kube-rs, applying every child in every pass.
    Naive,
    Kubectl,
    /// The minimum writes, or the bare lists.
    Floor,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trimtab => "trimtab",
            Self::Careful => "careful kube-rs",
            Self::Naive => "naive kube-rs",
            Self::Kubectl => "kubectl",
            Self::Floor => "floor",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) work: Work,
    pub(crate) side: Side,
    pub(crate) seconds: f64,
    pub(crate) cost: Option<Cost>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// By verb and resource, such as `patch webapps/status`.
    pub(crate) requests: BTreeMap<String, u64>,
    /// Dry-runs included.
    pub(crate) writes: u64,
    pub(crate) connections: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_bytes: u64,
    pub(crate) server_cpu_seconds: f64,
}

/// The least value that at least `share` of them do not exceed.
pub(crate) fn percentile(values: &[f64], share: f64) -> Option<f64> {
    let rank = (values.len() as f64 * share).ceil() as usize;
    sorted(values).get(rank.saturating_sub(1)).copied()
}

pub(crate) fn median(values: &[f64]) -> Option<f64> {
    let (sorted, count) = (sorted(values), values.len());
    Some(sorted.get(count.checked_sub(1)? / 2)?.midpoint(sorted[count / 2]))
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let upto = |last: u32| (1..=last).rev().map(f64::from).collect::<Vec<_>>();
        assert_eq!(percentile(&upto(200), 0.99), Some(198.0));
        assert_eq!(percentile(&upto(20), 0.99), Some(20.0));
        assert_eq!((median(&upto(3)), median(&upto(4))), (Some(2.0), Some(2.5)));
        assert_eq!((median(&[]), percentile(&[], 0.99)), (None, None));
    }
}
