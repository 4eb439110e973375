use trimtab_core::{Change, Impact, ObjectKey, Plan};

use crate::Error;

/// What one step would do for one parent.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The parent.
    pub parent: ObjectKey,
    /// The step; empty for the parent as a whole.
    pub step: String,
    /// What would change.
    pub plan: Plan,
    /// What it would do besides, in order, such as `evict Pod shop/db-2`.
    pub operations: Vec<String>,
    /// The impact that the step has declared for those.
    pub operation_impact: Impact,
    /// Whether a hook may hold it, or it follows a step that changes or is not ready.
    pub provisional: bool,
    /// Whether the credentials may not dry-run, so that an update may turn out to change nothing.
    pub local: bool,
    /// The wait or the failure that ended it.
    pub stop: Option<Error>,
}

impl Preview {
    /// The most that any of its changes and operations does.
    pub fn impact(&self) -> Impact {
        let operations = self.operations.first().map(|_| self.operation_impact);
        self.plan.changed().map(Change::impact).chain(operations).max().unwrap_or_default()
    }

    /// Whether any of its changes and operations has this impact.
    pub fn has_impact(&self, impact: Impact) -> bool {
        self.plan.changed().any(|change| change.has_impact(impact))
            || (self.operation_impact == impact && !self.operations.is_empty())
    }
}

/// A preview with no change so far.
pub fn empty_preview(parent: &ObjectKey, step: &str) -> Preview {
    let (parent, step) = (parent.clone(), step.to_owned());
    let (plan, operations, operation_impact, provisional, local, stop) = Default::default();
    Preview { parent, step, plan, operations, operation_impact, provisional, local, stop }
}
