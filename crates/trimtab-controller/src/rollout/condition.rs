//! The condition that says where a parent stands in a paced rollout. It is a stored format.

use trimtab_core::Object;

use crate::report::NewCondition;

pub(crate) const ROLLOUT: &str = "trimtab.dev/Rollout";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reason {
    Waiting,
    WaitingUnready,
    Stopped,
    Restarting,
    RestartingUnready,
    Failed,
    Edited,
}

const NAMES: [(Reason, &str); 7] = [
    (Reason::Waiting, "Waiting"),
    (Reason::WaitingUnready, "WaitingUnready"),
    (Reason::Stopped, "Stopped"),
    (Reason::Restarting, "Restarting"),
    (Reason::RestartingUnready, "RestartingUnready"),
    (Reason::Failed, "Failed"),
    (Reason::Edited, "Edited"),
];

impl Reason {
    pub(crate) fn of(parent: &Object) -> Option<Self> {
        let stored = &parent.condition(ROLLOUT)?["reason"];
        NAMES.into_iter().find(|(_, name)| stored == name).map(|(reason, _)| reason)
    }

    /// The condition holds if nothing of the parent is held back.
    pub(super) fn condition(self, message: &str) -> NewCondition {
        let name = NAMES.into_iter().find(|(reason, _)| *reason == self).map_or("", |it| it.1);
        let is_held = matches!(self, Self::Waiting | Self::WaitingUnready | Self::Stopped);
        NewCondition::new(ROLLOUT, !is_held, name, message)
    }
}

/// Whether the parent was ready before this build, so that its failure would be the build's.
pub(super) fn was_ready(parent: &Object) -> bool {
    match Reason::of(parent) {
        Some(Reason::Waiting | Reason::Stopped | Reason::Restarting | Reason::Failed) => true,
        Some(Reason::RestartingUnready) => false,
        _ => parent.condition("Ready").is_some_and(|ready| ready["status"] == "True"),
    }
}
