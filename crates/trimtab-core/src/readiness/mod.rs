//! Whether an object has become what its spec asks for. The rules follow kstatus.

mod built_in;
mod conditions;
mod custom;

use std::fmt;

use self::conditions::{Conditions, explain, is_outdated, unobserved};
use crate::{
    Object, names,
    text::{is_qualified_name, printable},
};

/// How far an object has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// It is what its spec asks for.
    Ready,
    /// It is on its way, with what is lacking.
    Progressing(String),
    /// It will not get there without a change, with the reason.
    Failed(String),
    /// It is being deleted.
    Terminating,
    /// It does not exist.
    Missing,
    /// It is not ready, and is stopped on purpose; with what stops it and what is lacking.
    Suspended(String),
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Progressing(reason) => f.write_str(&printable(reason)),
            Self::Failed(reason) => write!(f, "failed: {}", printable(reason)),
            Self::Terminating => f.write_str("terminating"),
            Self::Missing => f.write_str("missing"),
            Self::Suspended(reason) => write!(f, "suspended: {}", printable(reason)),
        }
    }
}

/// What [`readiness`] cannot read from the object itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Facts {
    /// It is a custom resource with a status subresource, so that no status means no news yet.
    pub has_status: bool,
    /// The object is a claim whose storage class waits for the first consumer.
    pub binds_late: bool,
}

use Readiness::{Failed, Progressing, Ready, Suspended};

/// The fields of `spec` that stop an object's controller while they are true.
const STOPPING_FIELDS: &[&str] = &["suspend", "paused"];
/// The annotations that do the same.
const STOPPING_ANNOTATIONS: &[&str] = &[names::PAUSED, "crossplane.io/paused"];

/// Judges a live object: by its annotation [`names::READY_WHEN`], or else by the rule for its kind.
///
/// ```
/// # use serde_json::json;
/// # use trimtab_core::{Facts, Object, Readiness, readiness};
/// let job = Object::new(json!({
///     "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"},
///     "status": {"conditions": [{"type": "Complete", "status": "True"}]},
/// }))?;
/// assert_eq!(readiness(&job, Facts::default()), Readiness::Ready);
/// # Ok::<(), trimtab_core::Error>(())
/// ```
pub fn readiness(live: &Object, facts: Facts) -> Readiness {
    if live.is_terminating() && !built_in::is_expiring_job(live) {
        return Readiness::Terminating;
    }
    let annotated = live.annotation(names::READY_WHEN);
    if annotated == Some("exists") {
        return Ready;
    }
    let judged = by_status(live, || match annotated {
        Some(rule) => by_annotation(live, rule),
        None if live.key().is_built_in() => built_in::judge(live, facts),
        None => custom::judge(live, facts),
    });
    // Kubernetes' own controllers still observe a stopped object, which may then prove ready.
    let news_is_due = live.key().is_built_in() && judged == unobserved();
    match (judged, stopped_by(live)) {
        (Progressing(lack), Some(switch)) if !news_is_due => {
            Suspended(format!("{switch} is true; {lack}"))
        }
        (judged, _) => judged,
    }
}

/// What kstatus asks of every kind, around the kind's own `rule`.
fn by_status(live: &Object, rule: impl FnOnce() -> Readiness) -> Readiness {
    if is_outdated(live, &live.value()["status"]) {
        return unobserved();
    }
    if let Some(stalled) = Conditions::of(live).holding("Stalled") {
        return Failed(explain(stalled));
    }
    match (rule(), live.condition("Reconciling")) {
        (Ready, Some(busy)) if busy["status"] == "True" => Progressing(explain(busy)),
        (judged, _) => judged,
    }
}

fn by_annotation(live: &Object, rule: &str) -> Readiness {
    match rule.strip_prefix("condition=").filter(|type_| is_qualified_name(type_)) {
        Some(type_) => Conditions::of(live).expect(&[type_]),
        None => Failed(format!(
            "its annotation {} has an unknown value; write exists or condition=TYPE",
            names::READY_WHEN
        )),
    }
}

/// The field or annotation that stops the object on purpose.
fn stopped_by(live: &Object) -> Option<String> {
    let field = STOPPING_FIELDS.iter().find(|field| live.value()["spec"][field] == true);
    let annotation = STOPPING_ANNOTATIONS.iter().find(|name| live.annotation(name) == Some("true"));
    field.map(|field| format!("spec.{field}")).or(annotation.map(|name| (*name).to_owned()))
}
