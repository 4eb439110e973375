//! Finds out from a parent's previews what its passes hold back, and whether a user has edited it.

use std::collections::{BTreeSet, HashMap, HashSet};

use trimtab_core::{
    Action, Change, Impact,
    internal::{
        impact::{intent, is_repair, reads_config},
        text::printable,
    },
};

use crate::{Preview, outline::StepOutline};

const WORKLOADS: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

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
    /// `None` for a repair.
    pub fn change(change: &Change) -> Option<Self> {
        let can_wait = change.action() != Action::Unchanged && !is_repair(change);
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
}

#[derive(Default)]
pub(super) struct Review {
    /// The intent for each target, from the previews that have reached every step. The build is
    /// the same since, so any other intent has another cause.
    known: Option<HashMap<String, String>>,
    /// The hash of what the last of those has read, unless a pass has written something since.
    inputs: Option<u64>,
    /// A target stays here when drift makes its change look harmless, as a scaling to zero does.
    held: HashSet<String>,
    /// The targets whose change is in place, and has another cause than the build.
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
        let is_new = |pending: &&Pending| {
            self.known.as_ref().is_some_and(|it| it.get(&pending.target) != Some(&pending.intent))
        };
        let (disruptive, in_place): (Vec<_>, Vec<_>) =
            found.iter().filter(is_new).partition(|pending| pending.is_disruptive);
        // A builder that gives something else each time must not pass for an edit.
        if !disruptive.is_empty() && self.inputs.is_some_and(|earlier| earlier != inputs) {
            return None;
        }
        self.released.extend(in_place.into_iter().map(|pending| pending.target.clone()));
        self.held.extend(found.iter().map(|pending| pending.target.clone()));
        if previews.iter().all(|preview| preview.stop.is_none()) {
            let intents = found.into_iter().map(|pending| (pending.target, pending.intent));
            self.known.get_or_insert_default().extend(intents);
            self.inputs = Some(inputs);
        }
        Some(&self.held - &self.released)
    }

    /// What a pass has written may be an input of its own. And no preview could foresee the uid or
    /// the generated content of what it has created.
    pub(super) fn note_write(&mut self, change: &Change) {
        self.inputs = None;
        self.known.take_if(|_| change.action() == Action::Create);
    }
}

/// What is disruptive, and what happens in place but belongs with that.
fn find(previews: &[Preview], steps: &[StepOutline]) -> Vec<Pending> {
    let changes = previews.iter().flat_map(|preview| preview.plan.changed());
    let disruptive =
        Vec::from_iter(changes.filter(|it| it.impact() != Impact::InPlace && !is_repair(it)));
    // The successor of a child that is renamed is what may fail, so it belongs to the same turn.
    let is_successor = |new: &Change| {
        let is_predecessor = |old: &&Change| {
            old.action() == Action::Delete && old.key().group_kind() == new.key().group_kind()
        };
        new.action() == Action::Create && disruptive.iter().any(is_predecessor)
    };
    // Any other missing child may have been deleted by someone, unless it is one that runs once.
    let can_wait = |change: &&Change| {
        change.action() != Action::Create
            || is_successor(change)
            || matches!(change.key().group_kind(), ("batch", "Job") | ("", "Pod"))
    };
    let is_read = |config: &Change| {
        disruptive.iter().filter_map(|it| it.live()).any(|it| reads_config(it, config.key()))
    };

    let (mut all, mut risky) = (Vec::new(), BTreeSet::new());
    for preview in previews {
        let step = steps.iter().position(|step| step.name == preview.step);
        for change in preview.plan.changed().filter(can_wait) {
            all.extend(Pending::change(change).map(|pending| (step, is_read(change), pending)));
            risky.extend(step.filter(|_| is_successor(change)));
        }
        let Some(at) = step else { continue };
        for description in preview.operations.iter().filter(|_| steps[at].is_action) {
            let pending = Pending::operation(&preview.step, description, preview.operation_impact);
            all.push((step, false, pending));
        }
        // A workload that cannot be planned now may restart later, with what was changed for it.
        let has_workload = steps[at].makes.iter().any(|kind| WORKLOADS.contains(&kind.as_str()));
        let is_unknown = preview.stop.is_some() && preview.plan.entries().is_empty();
        risky.extend((has_workload && is_unknown).then_some(at));
    }
    risky.extend(all.iter().filter(|(.., it)| it.is_disruptive).filter_map(|(step, ..)| *step));
    let tied = tied_steps(steps, risky);
    all.retain(|(step, is_read, pending)| {
        pending.is_disruptive || *is_read || step.is_some_and(|step| tied.contains(&step))
    });
    all.into_iter().map(|(.., pending)| pending).collect()
}

/// The `risky` steps, those that prepare for them, and those that wait until they are ready.
fn tied_steps(steps: &[StepOutline], risky: BTreeSet<usize>) -> BTreeSet<usize> {
    let (mut earlier, mut later) = (risky.clone(), risky);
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
