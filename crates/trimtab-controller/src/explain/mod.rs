//! Finds out why a parent is not ready. It only reads.

mod explanation;
#[cfg(feature = "cli")]
mod graph;
mod leader;
mod objects;
mod pods;
mod search;
mod text;

use serde_json::Value;
use trimtab_core::{Claim, Object, Owner, names};
use trimtab_runtime::{Kind, Kubernetes, Scope};

pub use self::explanation::Explanation;
use self::explanation::{Cause, Identity, State, Step, StepState};
#[cfg(feature = "cli")]
pub(crate) use self::graph::mermaid;
use crate::{
    Result,
    needs::Declaration,
    outline::{Outline, StepOutline},
    report::{OVERALL, is_paused},
    rollout::{ROLLOUT, Reason},
    server::Installation,
};

/// The cluster, and what the operator knows about itself.
pub(crate) struct Inquiry<'a> {
    pub(crate) cluster: &'a Kubernetes,
    pub(crate) declared: &'a Declaration,
    pub(crate) installation: &'a Installation,
    /// Where the Lease is expected, unless the operator works without one.
    pub(crate) lease_namespace: Option<&'a str>,
}

impl Inquiry<'_> {
    /// Explains each parent called `name`, which is `NAME` or `NAMESPACE/NAME`.
    pub(crate) async fn explain(&self, name: &str) -> Result<Vec<Explanation>> {
        let mut all = Vec::new();
        for (kind, parent) in self.parents(name).await? {
            all.push(self.parent(&kind, &parent).await);
        }
        Ok(all)
    }

    async fn parent(&self, kind: &Kind, parent: &Object) -> Explanation {
        let has_conditions = self.declared.with_conditions.contains(kind);
        let ready = parent.condition("Ready").filter(|_| has_conditions);
        let state = state(parent, ready);
        let mut causes = Vec::from_iter(self.scope_and_leader(parent).await);
        match state {
            State::Paused => causes.push(paused(parent)),
            State::Deleting => causes.extend(objects::finalizers(parent)),
            State::Unreported if !has_conditions => {
                let message = "the operator writes no conditions on this kind";
                causes.push(Cause::new("NoConditions", message));
                causes.extend(self.last_warning(parent).await);
            }
            State::Unreported if causes.is_empty() => causes.push(self.unreported(parent).await),
            _ => {}
        }

        causes.extend(rollout(parent));

        let mut steps = Vec::new();
        for outline in self.declared.outlines.iter().filter(|it| it.kind == *kind) {
            let children = match state {
                State::Ready => Vec::new(),
                _ => self.children(outline, parent, &mut causes).await,
            };
            if state == State::Deleting {
                let is_holding = |child: &&Object| {
                    child.is_terminating() || child.label(names::STEP) == Some("teardown")
                };
                causes.extend(self.unready(children.iter().filter(is_holding)).await);
            } else if outline.steps.is_empty() {
                causes.extend(self.unready(&children).await);
            } else {
                for step in &outline.steps {
                    steps.push(self.step(step, parent, &children).await);
                }
            }
        }
        if steps.is_empty() && state != State::Ready {
            causes.extend(
                own_conditions(parent).filter(|_| has_conditions && !parent.is_terminating()),
            );
        }

        let field = |name: &str| ready.map_or("", |it| text_of(&it[name])).to_owned();
        Explanation {
            parent: Identity::of(parent.key()),
            state,
            reason: field("reason"),
            message: field("message"),
            since: field("lastTransitionTime"),
            causes,
            steps,
        }
    }

    async fn step(&self, outline: &StepOutline, parent: &Object, children: &[Object]) -> Step {
        let condition = parent.condition(&outline.condition);
        let field = |name: &str| condition.map_or("", |it| text_of(&it[name])).to_owned();
        let (reason, message) = (field("reason"), field("message"));
        let state = match (field("status").as_str(), reason.as_str()) {
            _ if !condition.is_some_and(|it| is_current(parent, it)) => StepState::Unreported,
            (_, "SwitchedOff" | "NotServed") => StepState::Off,
            ("True", _) => StepState::Ready,
            (_, "Pending") => StepState::Pending,
            _ => StepState::NotReady,
        };
        let is_own = |child: &&Object| {
            state == StepState::NotReady && child.label(names::STEP) == Some(&outline.name)
        };
        let causes = self.unready(children.iter().filter(is_own)).await;
        Step { name: outline.name.clone(), state, reason, message, causes }
    }

    /// The live children of one controller. A kind that cannot be listed is added to `causes`.
    async fn children(
        &self,
        outline: &Outline,
        parent: &Object,
        causes: &mut Vec<Cause>,
    ) -> Vec<Object> {
        let manager = outline.manager.as_ref().unwrap_or(&self.installation.operator);
        let owner = Owner::parent(manager, parent);
        let home = Scope::namespaces(parent.key().namespace.clone());
        let mut children = Vec::new();
        for kind in &outline.children {
            match self.labelled(kind, &owner, &home).await {
                Ok(found) => children.extend(found),
                Err(error) => causes.push(Cause::unreadable(&error)),
            }
        }
        children.retain(|child| !matches!(owner.claim(child), Claim::Manager(_) | Claim::Other(_)));
        children
    }

    async fn unreported(&self, parent: &Object) -> Cause {
        let generation = parent.generation().unwrap_or_default();
        let message = format!("the operator has not reported on generation {generation}");
        let cause = Cause::new("Unreported", message).remedy("if this lasts, read its log");
        cause.below(self.last_warning(parent).await)
    }
}

fn state(parent: &Object, ready: Option<&Value>) -> State {
    let holds = |type_| parent.condition(type_).is_some_and(|it| it["status"] == "True");
    if parent.is_terminating() {
        State::Deleting
    } else if is_paused(parent) {
        State::Paused
    } else if !ready.is_some_and(|ready| is_current(parent, ready)) {
        State::Unreported
    } else if holds("Ready") {
        State::Ready
    } else if holds("Stalled") {
        State::Stalled
    } else {
        State::Reconciling
    }
}

fn is_current(parent: &Object, condition: &Value) -> bool {
    condition["observedGeneration"].as_i64() == parent.generation()
}

fn paused(parent: &Object) -> Cause {
    let message = format!("it has the annotation {}, so it is not reconciled", names::PAUSED);
    let command = objects::kubectl("annotate", parent.key());
    Cause::new("Paused", message).remedy(format!("to resume: {command} {}-", names::PAUSED))
}

/// Where the parent stands in a paced rollout.
fn rollout(parent: &Object) -> Option<Cause> {
    Reason::of(parent).filter(|reason| *reason != Reason::Edited && !parent.is_terminating())?;
    let condition = parent.condition(ROLLOUT)?;
    let (reason, message) = (text_of(&condition["reason"]), text_of(&condition["message"]));
    Some(Cause::new(&format!("Rollout{reason}"), format!("a new build is rolled out: {message}")))
}

/// The conditions that a controller without steps has set, and that do not hold.
fn own_conditions(parent: &Object) -> impl Iterator<Item = Cause> {
    let all = parent.value()["status"]["conditions"].as_array().into_iter().flatten();
    all.filter(|it| it["status"] == "False" && !OVERALL.contains(&text_of(&it["type"]))).map(|it| {
        let (type_, message) = (text_of(&it["type"]), text_of(&it["message"]));
        Cause::new(text_of(&it["reason"]), format!("{type_} is false: {message}"))
    })
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
