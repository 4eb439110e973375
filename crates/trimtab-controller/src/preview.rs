use trimtab_core::{ObjectKey, Plan};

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
    /// Whether a hook may hold it, or it follows a step that changes or is not ready.
    pub provisional: bool,
    /// Whether the credentials may not dry-run, so that an update may turn out to change nothing.
    pub local: bool,
    /// The wait or the failure that ended it.
    pub stop: Option<Error>,
}

/// A preview with no change so far.
pub fn empty_preview(parent: &ObjectKey, step: &str) -> Preview {
    let (parent, step) = (parent.clone(), step.to_owned());
    let (plan, operations) = Default::default();
    Preview { parent, step, plan, operations, provisional: false, local: false, stop: None }
}
