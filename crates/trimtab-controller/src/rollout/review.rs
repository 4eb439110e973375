//! Finds out from a parent's previews what its passes hold back, and whether a user has edited it.

use std::collections::{BTreeSet, HashSet};

use trimtab_core::{
    Action, Change, Impact,
    internal::{
        impact::{intent, is_repair, reads_config},
        text::printable,
    },
};

use crate::{Preview, outline::StepOutline};

/// A change or an operation that a paced rollout can hold back.
pub struct Pending {
    /// What it is done to.
    pub(crate) target: String,
    /// Differs whenever what is to be done does. It is never shown.
    intent: String,
    pub(super) description: String,
    /// Whether it restarts or destroys something.
    pub(crate) is_disruptive: bool,
}

impl Pending {
    /// `None` for a repair. A missing child may have been deleted by someone, so it is created too,
    /// unless it runs once and may take its workload for upgraded.
    pub fn change(change: &Change) -> Option<Self> {
        let runs_once = matches!(change.key().group_kind(), ("batch", "Job") | ("", "Pod"));
        let can_wait = match change.action() {
            Action::Unchanged => false,
            Action::Create => runs_once,
            _ => !is_repair(change),
        };
        can_wait.then(|| Self {
            target: change.key().to_string(),
            intent: intent(change),
            description: change.to_string(),
            is_disruptive: change.impact() != Impact::InPlace,
        })
    }

    /// What an action performs.
    pub fn operation(step: &str, description: &str, impact: Impact) -> Self {
        Self {
            target: format!("{step}: {}", printable(description)),
            intent: String::new(),
            description: description.to_owned(),
            is_disruptive: impact != Impact::InPlace,
        }
    }

    fn id(&self) -> (String, String) {
        (self.target.clone(), self.intent.clone())
    }
}

/// The target and the intent of what previews have found.
#[derive(Default)]
struct Findings {
    disruptive: HashSet<(String, String)>,
    /// What happens in place, and belongs with something disruptive.
    tied: HashSet<(String, String)>,
    /// The hash of what the last of them has read.
    inputs: u64,
}

#[derive(Default)]
pub(super) struct Review {
    /// From the previews that have reached every step. The build is the same since, so anything
    /// new has another cause.
    baseline: Option<Findings>,
    /// A target stays here when drift makes its change look harmless, as a scaling to zero does.
    held: HashSet<String>,
    /// The targets that were tied, and have changed for another cause than the build.
    released: HashSet<String>,
}

impl Review {
    /// The targets to hold back besides what is disruptive, or `None` if a user's edit of an input,
    /// a label or an annotation asks for a restart. `inputs` is a hash of those.
    pub(super) fn take_in(
        &mut self,
        previews: &[Preview],
        steps: &[StepOutline],
        inputs: u64,
    ) -> Option<HashSet<String>> {
        let found = find(previews, steps);
        if let Some(baseline) = &self.baseline {
            // A builder that gives something else each time must not pass for an edit.
            if inputs != baseline.inputs && !found.disruptive.is_subset(&baseline.disruptive) {
                return None;
            }
            let new = found.tied.difference(&baseline.tied);
            let new = new.filter(|id| !baseline.disruptive.contains(*id));
            self.released.extend(new.map(|(target, _)| target.clone()));
        }
        self.held.extend(found.tied.iter().chain(&found.disruptive).map(|it| it.0.clone()));
        if previews.iter().all(|preview| preview.stop.is_none()) {
            let baseline = self.baseline.get_or_insert_default();
            baseline.disruptive.extend(found.disruptive);
            baseline.tied.extend(found.tied);
            baseline.inputs = inputs;
        }
        Some(&self.held - &self.released)
    }

    /// A preview cannot foresee the uid or the generated content of what a pass has now created.
    pub(super) fn drop_baseline(&mut self) {
        self.baseline = None;
    }
}

fn find(previews: &[Preview], steps: &[StepOutline]) -> Findings {
    let (mut all, mut workloads) = (Vec::new(), Vec::new());
    for preview in previews {
        let step = steps.iter().position(|step| step.name == preview.step);
        for (change, pending) in
            preview.plan.changed().filter_map(|it| Some((it, Pending::change(it)?)))
        {
            workloads.extend(change.live().filter(|_| pending.is_disruptive));
            all.push((step, Some(change.key()), pending));
        }
        for description in
            preview.operations.iter().filter(|_| step.is_some_and(|at| steps[at].is_action))
        {
            let pending = Pending::operation(&preview.step, description, preview.operation_impact);
            all.push((step, None, pending));
        }
    }
    let disruptive = all.iter().filter(|(.., pending)| pending.is_disruptive);
    let tied = tied_steps(steps, disruptive.filter_map(|(step, ..)| *step).collect());
    let mut found = Findings::default();
    for (step, key, pending) in all {
        let is_read = key.is_some_and(|key| workloads.iter().any(|it| reads_config(it, key)));
        if pending.is_disruptive {
            found.disruptive.insert(pending.id());
        } else if is_read || step.is_some_and(|step| tied.contains(&step)) {
            found.tied.insert(pending.id());
        }
    }
    found
}

/// The `disruptive` steps, those that prepare for them, and those that wait until they are ready.
fn tied_steps(steps: &[StepOutline], disruptive: BTreeSet<usize>) -> BTreeSet<usize> {
    let (mut earlier, mut later) = (disruptive.clone(), disruptive);
    for (at, step) in steps.iter().enumerate().rev() {
        if earlier.contains(&at) {
            earlier.extend(step.after.iter().chain(&step.after_applied));
        }
    }
    for (at, step) in steps.iter().enumerate() {
        if step.after.iter().any(|before| later.contains(before)) {
            later.insert(at);
        }
    }
    &earlier | &later
}
