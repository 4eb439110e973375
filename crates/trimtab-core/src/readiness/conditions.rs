//! Reads the conditions of a status.

use serde_json::Value;

use super::Readiness::{self, Progressing, Ready};
use crate::{Object, object::items};

/// A list of conditions, and the object that they describe.
#[derive(Clone, Copy)]
pub(super) struct Conditions<'a> {
    live: &'a Object,
    list: &'a [Value],
}

impl<'a> Conditions<'a> {
    pub(super) fn of(live: &'a Object) -> Self {
        Self::within(live, &live.value()["status"])
    }

    /// The conditions of one part of the status, such as a route's parent.
    pub(super) fn within(live: &'a Object, part: &'a Value) -> Self {
        Self { live, list: items(&part["conditions"]) }
    }

    pub(super) fn is_empty(self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn has(self, type_: &str) -> bool {
        self.find(type_).is_some()
    }

    /// The condition of this type, if it is true for the current generation.
    pub(super) fn find_true(self, type_: &str) -> Option<&'a Value> {
        self.find(type_).filter(|it| it["status"] == "True" && !is_outdated(self.live, it))
    }

    /// Ready once each of `types` holds.
    pub(super) fn expect(self, types: &[&str]) -> Readiness {
        let Some(missing) = types.iter().find(|type_| self.find_true(type_).is_none()) else {
            return Ready;
        };
        match self.find(missing) {
            Some(condition) if is_outdated(self.live, condition) => unobserved(),
            Some(condition) => Progressing(explain(condition)),
            None => Progressing(format!("no {missing} condition yet")),
        }
    }

    fn find(self, type_: &str) -> Option<&'a Value> {
        self.list.iter().find(|condition| condition["type"] == type_)
    }
}

pub(super) fn unobserved() -> Readiness {
    Progressing("its controller has not seen this generation".into())
}

/// Whether a status or a condition describes an earlier generation.
pub(super) fn is_outdated(live: &Object, report: &Value) -> bool {
    let seen = &report["observedGeneration"];
    // Argo Rollouts writes the number as a string.
    let seen = seen.as_i64().or_else(|| seen.as_str()?.parse().ok());
    seen.zip(live.generation()).is_some_and(|(seen, now)| seen < now)
}

pub(super) fn explain(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    match text("message").or(text("reason")) {
        Some(why) => why.to_owned(),
        None => format!("{} is {}", text("type").unwrap_or("?"), text("status").unwrap_or("?")),
    }
}
