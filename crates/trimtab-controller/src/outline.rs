//! What a controller says about itself, for `explain` and for its CRD.

use serde_json::Value;
use trimtab_runtime::Kind;

/// One controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub(crate) kind: Kind,
    /// Its field manager, if that is not the operator's name.
    pub(crate) manager: Option<String>,
    pub(crate) children: Vec<Kind>,
    pub(crate) steps: Vec<StepOutline>,
    pub(crate) blank_status: Value,
}

/// One step. It comes after all that it waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct StepOutline {
    /// Its name, which its children have as a label.
    pub name: String,
    /// The type of its condition.
    pub condition: String,
    /// The kinds that it makes, in the cluster or outside.
    pub makes: Vec<String>,
    /// The index of each step that must be ready before it starts.
    pub after: Vec<usize>,
    /// The index of each step that must only have been applied.
    pub after_applied: Vec<usize>,
    /// Whether it does nothing but perform operations of the user's own.
    pub is_action: bool,
}
