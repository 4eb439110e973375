//! Whether an object has become what its spec asks for. The rules follow kstatus.

mod built_in;
mod conditions;
mod custom;
mod state;

pub use self::state::{Facts, Readiness};
use self::{
    Readiness::{Failed, Progressing, Ready, Suspended},
    conditions::{Conditions, explain, is_outdated, unobserved},
};
use crate::{Object, names, text::is_qualified_name};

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
    let awaits_status = live.key().is_built_in() && judged == unobserved();
    match (judged, stopped_by(live)) {
        (Progressing(missing), Some(switch)) if !awaits_status => {
            Suspended(format!("{switch} is true; {missing}"))
        }
        (judged, _) => judged,
    }
}

/// What kstatus asks of every kind, around the kind's own `rule`.
fn by_status(live: &Object, rule: impl FnOnce() -> Readiness) -> Readiness {
    if is_outdated(live, &live.value()["status"]) {
        return unobserved();
    }
    if let Some(stalled) = Conditions::of(live).find_true("Stalled") {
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
