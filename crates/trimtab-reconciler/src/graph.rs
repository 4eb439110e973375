//! A reconciler's steps and settings as plain data. Their hooks are in `callbacks.rs`.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::de::DeserializeOwned;
use trimtab_controller::{
    Error, Needs, Result,
    internal::{StepOutline, is_free_condition},
};
use trimtab_core::{
    Action, Change, Impact, Lifetime, Object, ObjectKey, Owner, Readiness,
    internal::{
        impact::{declare_evictions, declare_impact},
        ownership::is_kept,
        text::{is_label_value, is_qualified_name},
    },
    names,
};
use trimtab_runtime::{Kind, Policy};

use crate::{Limits, external::inventory::Record};

/// The step label of what the parent's delete hook makes.
pub(crate) const TEARDOWN: &str = "teardown";

/// What events and previews call the deletes that belong to no step.
pub(crate) const PRUNE: &str = "prune";

pub(crate) fn is_from_delete_hook(child: &Object) -> bool {
    child.label(names::STEP) == Some(TEARDOWN)
}

pub(crate) type ReadinessRule = Box<dyn Fn(&Object) -> Result<Readiness> + Send + Sync>;

pub(crate) fn readiness_rule<K: DeserializeOwned>(
    rule: impl Fn(&K) -> Readiness + Send + Sync + 'static,
) -> ReadinessRule {
    Box::new(move |live| Ok(rule(&live.parse()?)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StepId {
    pub(crate) graph: u64,
    pub(crate) index: usize,
}

/// One step's place in the graph, and its options.
#[derive(Default)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) condition: String,
    pub(crate) after: Vec<(StepId, Until)>,
    /// The steps that it waits for, directly or not. [`Graph::add`] fills them in.
    pub(crate) predecessors: BTreeMap<usize, Until>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) inputs: Vec<Kind>,
    /// The RBAC that it needs besides that for its inputs and children.
    pub(crate) rules: Vec<PolicyRule>,
    pub(crate) cluster_rules: Vec<PolicyRule>,
    pub(crate) makes_children: bool,
    pub(crate) children: ChildOptions,
    pub(crate) external: Option<ExternalOptions>,
    /// The impacts that it declares, each for the changes that its rule picks.
    pub(crate) impacts: Vec<(Impact, ChangeRule)>,
    /// The impact of whatever it performs.
    pub(crate) operation_impact: Impact,
    /// The step whose outdated Pods it evicts.
    pub(crate) evicts_for: Option<usize>,
}

pub(crate) type ChangeRule = Box<dyn Fn(&Change) -> bool + Send + Sync>;

/// The options of a step that concern its thing outside the cluster.
pub(crate) struct ExternalOptions {
    pub(crate) kind: &'static str,
    pub(crate) poll: Duration,
    pub(crate) adopts: bool,
    pub(crate) only_observes: bool,
}

/// How far a step must have come before a later one starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Until {
    Applied,
    Ready,
}

/// The options of a step that concern its children.
#[derive(Default)]
pub(crate) struct ChildOptions {
    pub(crate) kinds: Vec<Kind>,
    pub(crate) readiness: Option<ReadinessRule>,
    pub(crate) policy: Policy,
    /// Whether the step is switched off while its kind is not served.
    pub(crate) is_optional: bool,
}

impl ChildOptions {
    pub(crate) fn declares(&self, key: &ObjectKey) -> bool {
        self.kinds.iter().any(|kind| kind.includes(key))
    }
}

impl Node {
    /// A step without `children` is an action.
    pub(crate) fn new(name: &str, children: Option<ChildOptions>) -> Self {
        let capitalized = |word: &str| {
            let initial = word.chars().take(1).flat_map(char::to_uppercase);
            initial.chain(word.chars().skip(1)).collect::<String>()
        };
        let condition = name.split(['-', '_', '.']).map(capitalized).collect::<String>() + "Ready";
        let (makes_children, children) = (children.is_some(), children.unwrap_or_default());
        Self { name: name.to_owned(), condition, makes_children, children, ..Self::default() }
    }

    /// Whether a paced rollout can hold back what it performs. Other steps perform only what
    /// follows from a change, and that is held back in its place.
    pub(crate) fn is_action(&self) -> bool {
        !self.makes_children && self.external.is_none() && self.evicts_for.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) id: u64,
    /// Each comes after all that it waits for.
    pub(crate) steps: Vec<Node>,
    pub(crate) needs: Needs,
    pub(crate) readiness: Vec<(Kind, ReadinessRule)>,
    pub(crate) manager: Option<String>,
    pub(crate) former_managers: Vec<String>,
    pub(crate) finalizer: Option<String>,
    pub(crate) limits: Limits,
}

impl Graph {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), ..Self::default() }
    }

    pub(crate) fn add(&mut self, mut node: Node) -> StepId {
        for (before, until) in node.after.iter().filter(|(before, _)| before.graph == self.id) {
            let indirect = &self.steps[before.index].predecessors;
            for (index, until) in indirect.iter().chain([(&before.index, until)]) {
                let strictest = node.predecessors.entry(*index).or_insert(*until);
                *strictest = (*strictest).max(*until);
            }
        }
        self.needs.rules.extend(node.rules.clone());
        self.needs.cluster_rules.extend(node.cluster_rules.clone());
        self.needs.children.extend(node.children.kinds.clone());
        self.needs.inputs.extend(node.inputs.clone());
        self.steps.push(node);
        StepId { graph: self.id, index: self.steps.len() - 1 }
    }

    /// Gives a change of `step` the impact that the graph knows of.
    pub(crate) fn declare_impact(&self, step: Option<usize>, change: &mut Change) {
        let Some(index) = step.filter(|_| change.action() != Action::Unchanged) else { return };
        if self.steps.iter().any(|other| other.evicts_for == step) {
            declare_evictions(change);
        }
        for (impact, applies) in &self.steps[index].impacts {
            if change.action() != Action::Create && applies(change) {
                declare_impact(change, *impact);
            }
        }
    }

    /// Whether `step` waits for `earlier`, directly or not.
    pub(crate) fn follows(&self, step: usize, earlier: usize) -> bool {
        self.steps[step].predecessors.contains_key(&earlier)
    }

    /// The step that a child's label names, if there still is one that makes such children.
    pub(crate) fn step_of(&self, child: &Object) -> Option<usize> {
        self.steps.iter().position(|step| {
            child.label(names::STEP) == Some(&step.name) && step.children.declares(child.key())
        })
    }

    /// The steps that keep things of this kind outside the cluster.
    pub(crate) fn steps_of_kind(&self, kind: &str) -> impl Iterator<Item = usize> {
        let is_of_kind =
            move |at: &usize| self.steps[*at].external.as_ref().is_some_and(|it| it.kind == kind);
        (0..self.steps.len()).filter(is_of_kind)
    }

    /// The step that a record names, or else one that makes things of its kind.
    pub(crate) fn step_of_thing(&self, thing: &Record) -> Option<usize> {
        let steps = || self.steps_of_kind(&thing.kind);
        let makes =
            |at: &usize| self.steps[*at].external.as_ref().is_some_and(|it| !it.only_observes);
        steps().find(|at| self.steps[*at].name == thing.step).or_else(|| steps().find(makes))
    }

    /// The steps as `explain` shows them.
    pub(crate) fn outline(&self) -> Vec<StepOutline> {
        let outline = |node: &Node| {
            let kinds = node.children.kinds.iter().map(|kind| kind.resource().kind.clone());
            let earlier = |wanted| {
                let all = node.after.iter().filter(|(_, until)| *until == wanted);
                all.map(|(step, _)| step.index).collect()
            };
            StepOutline {
                name: node.name.clone(),
                condition: node.condition.clone(),
                makes: kinds.chain(node.external.iter().map(|it| it.kind.to_owned())).collect(),
                after: earlier(Until::Ready),
                after_applied: earlier(Until::Applied),
                is_action: node.is_action(),
            }
        };
        self.steps.iter().map(outline).collect()
    }

    /// The shortest period at which a step polls.
    pub(crate) fn poll(&self) -> Option<Duration> {
        self.steps.iter().filter_map(|step| Some(step.external.as_ref()?.poll)).min()
    }

    /// Whether `child` is marked to be kept, or its step has come to keep its children.
    pub(crate) fn keeps(&self, owner: &Owner, child: &Object) -> bool {
        let lifetime = self.step_of(child).map(|step| self.steps[step].children.policy.lifetime);
        is_kept(owner, child) || lifetime == Some(Lifetime::Kept)
    }

    /// The finalizer that a parent gets where it needs one.
    pub(crate) fn finalizer(&self, manager: &str) -> String {
        self.finalizer.clone().unwrap_or_else(|| default_finalizer(manager))
    }

    /// Our finalizers on the parent. The default one stays ours after another has been chosen.
    pub(crate) fn held_finalizers(&self, manager: &str, parent: &Object) -> Vec<String> {
        let managers = self.former_managers.iter().map(String::as_str).chain([manager]);
        let ours = managers.map(default_finalizer).chain(self.finalizer.clone());
        ours.filter(|name| parent.finalizers().any(|held| held == name)).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fail = |problem: String| Err(Error::permanent(problem));
        for (index, node) in self.steps.iter().enumerate() {
            let Node { name, condition, children, after, .. } = node;
            let earlier = &self.steps[..index];
            if name.is_empty() || !is_label_value(name) || name == TEARDOWN {
                return fail(format!(
                    "{name:?} cannot name a step; use at most 63 letters, digits and '-', other than {TEARDOWN:?}"
                ));
            }
            if earlier.iter().any(|other| other.name == *name) {
                return fail(format!("two steps are called {name:?}; rename one"));
            }
            let is_taken = earlier.iter().any(|it| it.condition == *condition);
            if is_taken || !is_free_condition(condition) {
                return fail(format!(
                    "step {name} cannot have the condition {condition:?}; choose one with `.condition(…)`"
                ));
            }
            if node.makes_children && children.kinds.is_empty() {
                return fail(format!(
                    "step {name} makes dynamic objects; declare their kinds with `.kinds(…)`"
                ));
            }
            if children.is_optional && children.kinds.len() > 1 {
                return fail(format!(
                    "step {name} has `.if_served()` and several kinds; give each a step of its own"
                ));
            }
            if node.external.as_ref().is_some_and(|it| it.poll.is_zero() || it.kind.is_empty()) {
                return fail(format!("step {name} needs a KIND, and a poll period above 0"));
            }
            if after.iter().any(|(before, _)| before.graph != self.id) {
                return fail(format!(
                    "step {name} comes after a step of another reconciler; add both to one"
                ));
            }
        }
        if let Some(manager) =
            self.manager.as_ref().filter(|it| it.is_empty() || !is_label_value(it))
        {
            return fail(format!(
                "{manager:?} cannot be the field manager; use at most 63 letters, digits and '-'"
            ));
        }
        match self.finalizer.as_ref().filter(|it| !it.contains('/') || !is_qualified_name(it)) {
            Some(finalizer) => fail(format!(
                "{finalizer:?} cannot be a finalizer; write it like example.com/cleanup"
            )),
            None => Ok(()),
        }
    }
}

fn default_finalizer(manager: &str) -> String {
    format!("trimtab.dev/{manager}")
}
