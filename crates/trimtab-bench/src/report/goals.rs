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
    Seconds(f64),
    Nothing,
}

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    Below(f64),
    /// The figure is only shown.
    None,
}

const CAREFUL: Against = Against::Side(Side::Careful);
const NAIVE: Against = Against::Side(Side::Naive);
const KUBECTL: Against = Against::Side(Side::Kubectl);
const FLOOR: Against = Against::Side(Side::Floor);

const GOALS: &[(Work, Figure, Against, Bound)] = {
    use self::{Against::Tenth, Bound::*, Figure::*, Work::*};
    &[
        (Restart, Time, CAREFUL, Below(1.0)),
        (Restart, Time, NAIVE, None),
        (Restart, Time, FLOOR, AtMost(2.0)),
        (Restart, ServerCpu, FLOOR, AtMost(1.3)),
        (Restart, Writes, NAIVE, AtMost(0.0)),
        (Restart, Memory, CAREFUL, AtMost(1.0)),
        (LargeRestart, Time, CAREFUL, Below(1.0)),
        (LargeRestart, Time, FLOOR, AtMost(2.0)),
        (LargeRestart, ServerCpu, FLOOR, AtMost(1.3)),
        (LargeRestart, Memory, CAREFUL, AtMost(0.5)),
        (LargeRestart, Cpu, Tenth(Restart), AtMost(1.3)),
        // Unchanged, but for what differs between any two runs.
        (CrowdedRestart, Memory, Against::Work(Restart, Side::Trimtab), AtMost(1.05)),
        (Create, Time, CAREFUL, AtMost(1.0)),
        (Create, Time, FLOOR, AtMost(1.15)),
        (Create, Writes, CAREFUL, None),
        (Create, Memory, CAREFUL, AtMost(1.0)),
        (LargeCreate, Memory, CAREFUL, AtMost(0.5)),
        (LargeCreate, Cpu, Tenth(Create), AtMost(1.3)),
        (LargeDelete, Cpu, Tenth(Delete), AtMost(1.3)),
        (LargeCreateChildren, Cpu, Tenth(CreateChildren), AtMost(1.3)),
        (LargeRestartChildren, Cpu, Tenth(RestartChildren), AtMost(1.3)),
        (LargeDeleteChildren, Cpu, Tenth(DeleteChildren), AtMost(1.3)),
        (IdleEditP99, Time, CAREFUL, AtMost(1.0)),
        (BusyEditP99, Time, CAREFUL, AtMost(1.0)),
        (ExternalRestart, Time, Against::Nothing, None),
        (ExternalRestart, Cpu, Against::Work(Restart, Side::Trimtab), None),
        (ShardQueueP99, Time, Against::Seconds(1.0), AtMost(1.0)),
        (ShardTakeover, Time, Against::Nothing, None),
        (FirstApply, Time, KUBECTL, None),
        (NoopApply, Time, KUBECTL, AtMost(0.066)),
        (NoopApply, Memory, KUBECTL, AtMost(0.5)),
        (NoopPlan, Time, KUBECTL, AtMost(0.066)),
        (NoopPlan, Memory, KUBECTL, AtMost(0.5)),
        (Proof, Time, Against::Work(DryRun, Side::Floor), AtMost(0.01)),
        (ValidatedUpdate, Time, Against::Work(Update, Side::Floor), None),
        (AdmittedUpdate, Time, Against::Work(Update, Side::Floor), None),
    ]
};

impl Report {
    /// The cells of a row for each goal whose two figures were measured.
    pub(super) fn goals(&self) -> Vec<Vec<String>> {
        let row = |&(work, figure, against, bound): &(Work, Figure, Against, Bound)| {
            let ours = self.median(work, Side::Trimtab, figure)?;
            let mut cells = vec![self.title(work), figure.name().into(), figure.show(ours)];
            let (name, theirs) = match against {
                Against::Nothing => {
                    cells.resize(7, String::new());
                    return Some(cells);
                }
                Against::Seconds(seconds) => ("limit".into(), seconds),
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
            let verdict = |is_met| if is_met { "yes" } else { "**no**" };
            let (goal, verdict) = match bound {
                Bound::AtMost(most) => (format!("≤ {most}"), verdict(ratio <= most)),
                Bound::Below(limit) => (format!("< {limit}"), verdict(ratio < limit)),
                Bound::None => (String::new(), ""),
            };
            let decimals = 2 + usize::from(ratio < 0.2) + usize::from(ratio < 0.02);
            cells.extend([
                format!("{name}: {}", figure.show(theirs)),
                if ratio == 0.0 { "0".into() } else { format!("{ratio:.decimals$}") },
                goal,
                verdict.into(),
            ]);
            Some(cells)
        };
        GOALS.iter().filter_map(row).collect()
    }
}
