//! The answer, as `-o json` prints it.

use serde::Serialize;
use trimtab_core::ObjectKey;

use crate::report::clip;

const LONGEST_MESSAGE: usize = 2000;

/// Why a parent is not ready, from [`Operator::explain`](crate::Operator::explain).
///
/// It displays as the `explain` command prints it, with colours in the alternate form `{:#}`, and
/// serializes as `-o json` does.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub(super) parent: Identity,
    pub(super) state: State,
    // Those of the condition `Ready`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) since: String,
    /// Those that belong to no step.
    pub(super) causes: Vec<Cause>,
    pub(super) steps: Vec<Step>,
}

impl Explanation {
    /// Whether the parent is ready for its generation, and neither paused nor being deleted.
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum State {
    Ready,
    Reconciling,
    Stalled,
    Paused,
    Deleting,
    /// The status says nothing about this generation.
    Unreported,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Step {
    pub(super) name: String,
    pub(super) state: StepState,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) message: String,
    pub(super) causes: Vec<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum StepState {
    Ready,
    NotReady,
    /// An earlier step holds it.
    Pending,
    Off,
    Unreported,
}

/// Something that is wrong, and what lies below it.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Cause {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) object: Option<Identity>,
    pub(super) reason: String,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) remedy: Option<String>,
    pub(super) causes: Vec<Cause>,
}

impl Cause {
    pub(super) fn new(reason: &str, message: impl AsRef<str>) -> Self {
        let message = clip(message.as_ref(), LONGEST_MESSAGE);
        Self { object: None, reason: reason.to_owned(), message, remedy: None, causes: Vec::new() }
    }

    /// Whoever asks may not read something, or the request failed.
    pub(super) fn unreadable(error: &trimtab_runtime::Error) -> Self {
        Self::new("Unreadable", format!("this command cannot look further: {error}"))
    }

    pub(super) fn about(self, key: &ObjectKey) -> Self {
        Self { object: Some(Identity::of(key)), ..self }
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(super) fn below(self, causes: impl IntoIterator<Item = Self>) -> Self {
        Self { causes: causes.into_iter().collect(), ..self }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Identity {
    group: String,
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    #[serde(skip)]
    pub(super) shown: String,
}

impl Identity {
    pub(super) fn of(key: &ObjectKey) -> Self {
        Self {
            group: key.group.clone(),
            kind: key.kind.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            shown: key.to_string(),
        }
    }
}
