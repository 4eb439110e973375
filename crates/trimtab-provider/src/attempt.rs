//! One start of one tenant's set, as its supervisor and the passes share it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use trimtab_controller::{Error, internal::Reader};
use trimtab_core::Object;

use crate::ControllerSet;

pub(crate) struct Attempt {
    pub(crate) set: ControllerSet,
    /// What the starter has read.
    pub(crate) inputs: Arc<Reader>,
    spec: Value,
    phase: Mutex<Phase>,
}

#[derive(Clone)]
pub(crate) enum Phase {
    Starting,
    Running,
    Failed(Failure),
    /// The provider has told it to stop.
    Retired,
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) error: Arc<Error>,
    /// For how long it ran; `None` if it is the start that failed.
    pub(crate) ran: Option<Duration>,
}

impl Attempt {
    pub(crate) fn new(set: ControllerSet, config: &Object, inputs: Arc<Reader>) -> Self {
        Self { set, inputs, spec: spec(config), phase: Phase::Starting.into() }
    }

    /// The generation would not do: a deletion raises it too.
    pub(crate) fn is_for(&self, config: &Object) -> bool {
        self.spec == spec(config)
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase.lock().clone()
    }

    /// Nothing follows retirement.
    pub(crate) fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock();
        if !matches!(*phase, Phase::Retired) {
            *phase = next;
        }
    }

    pub(crate) fn retire(&self) {
        self.enter(Phase::Retired);
        self.set.stop();
    }
}

impl Failure {
    /// The error, once more. Its delay is left out, since the provider keeps its own time.
    pub(crate) fn report(&self) -> Error {
        let message = self.error.to_string();
        let error = if self.error.is_wait() {
            Error::wait(message)
        } else if self.error.is_permanent() {
            Error::permanent(message)
        } else {
            Error::retry(message)
        };
        error.with_reason(self.error.reason().to_owned())
    }
}

fn spec(config: &Object) -> Value {
    let fields = config.value().as_object().into_iter().flatten();
    let fields = fields.filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
    fields.map(|(name, value)| (name.clone(), value.clone())).collect()
}
