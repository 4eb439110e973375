//! The goals, each a bound on trimtab's figure over another.

use super::{Figure, Report};
use crate::{
    options::SCALE,
    sample::{Side, Work},
};

#[derive(Clone, Copy)]
enum Against {
    Side(Side),
    Work(Work, Side),
    /// trimtab itself with a tenth of the parents, times ten.
    Tenth(Work),
}

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    Below(f64),
}

const KUBE_RS: Against = Against::Side(Side::KubeRs);
const KUBECTL: Against = Against::Side(Side::Kubectl);
const FLOOR: Against = Against::Side(Side::Floor);

const GOALS: &[(Work, Figure, Against, Bound)] = {
    use self::{Bound::*, Figure::*, Work::*};
    &[
        (Create, Time, FLOOR, AtMost(1.15)),
        (Create, Writes, KUBE_RS, Below(1.0)),
        (Create, Memory, KUBE_RS, AtMost(1.25)),
        (Restart, Writes, KUBE_RS, AtMost(0.0)),
        (Restart, Time, KUBE_RS, AtMost(0.1)),
        (Restart, Time, FLOOR, AtMost(1.3)),
        (Restart, Memory, KUBE_RS, AtMost(1.25)),
        (IdleEditP99, Time, KUBE_RS, AtMost(1.0)),
        (BusyEditP99, Time, KUBE_RS, AtMost(0.1)),
        // Unchanged, but for what differs between any two runs.
        (CrowdedRestart, Memory, Against::Work(Restart, Side::Trimtab), AtMost(1.05)),
        (LargeCreate, Time, Against::Tenth(Create), AtMost(1.3)),
        (LargeCreate, Memory, Against::Tenth(Create), AtMost(1.3)),
        (LargeRestart, Time, Against::Tenth(Restart), AtMost(1.3)),
        (LargeRestart, Memory, Against::Tenth(Restart), AtMost(1.3)),
        (FirstApply, Time, KUBECTL, AtMost(0.5)),
        (NoopApply, Time, KUBECTL, AtMost(0.1)),
        (NoopApply, Memory, KUBECTL, AtMost(0.5)),
        (NoopPlan, Time, KUBECTL, AtMost(0.1)),
        (NoopPlan, Memory, KUBECTL, AtMost(0.5)),
        (Proof, Time, Against::Work(DryRun, Side::Floor), AtMost(0.01)),
    ]
};

impl Report {
    /// The cells of a row for each goal whose two figures were measured.
    pub(super) fn goals(&self) -> Vec<Vec<String>> {
        let row = |&(work, figure, against, bound): &(Work, Figure, Against, Bound)| {
            let ours = self.median(work, Side::Trimtab, figure)?;
            let (name, theirs) = match against {
                Against::Side(side) => (side.to_string(), self.median(work, side, figure)?),
                Against::Work(other, side) => {
                    (self.title(other), self.median(other, side, figure)?)
                }
                Against::Tenth(other) => (
                    format!("{SCALE} × {}", self.title(other)),
                    self.median(other, Side::Trimtab, figure)? * SCALE as f64,
                ),
            };
            let ratio = ours / theirs;
            let (goal, is_met) = match bound {
                Bound::AtMost(most) => (format!("≤ {most}"), ratio <= most),
                Bound::Below(limit) => (format!("< {limit}"), ratio < limit),
            };
            let decimals = 2 + usize::from(ratio < 0.2) + usize::from(ratio < 0.02);
            Some(vec![
                self.title(work),
                figure.name().into(),
                figure.show(ours),
                format!("{name}: {}", figure.show(theirs)),
                if ratio == 0.0 { "0".into() } else { format!("{ratio:.decimals$}") },
                goal,
                if is_met { "yes" } else { "**no**" }.into(),
            ])
        };
        GOALS.iter().filter_map(row).collect()
    }
}
