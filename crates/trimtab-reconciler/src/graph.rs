//! A reconciler's steps and settings as plain data. Their hooks are in `callbacks.rs`.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use serde::de::DeserializeOwned;
use trimtab_controller::{Error, Needs, Result, internal::is_free_condition};
use trimtab_core::{
    Lifetime, Object, ObjectKey, Owner, Readiness,
    internal::{
        ownership::is_kept,
        text::{is_label_value, is_qualified_name},
    },
    names,
};
use trimtab_runtime::{Kind, Policy};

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
    pub(crate) after: Vec<StepId>,
    /// The steps that it waits for, directly or not. [`Graph::add`] fills them in.
    pub(crate) predecessors: BTreeSet<usize>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) inputs: Vec<Kind>,
    pub(crate) children: ChildOptions,
}

/// The options of a step that concern its children.
#[derive(Default)]
pub(crate) struct ChildOptions {
    pub(crate) kinds: Vec<Kind>,
    pub(crate) readiness: Option<ReadinessRule>,
    pub(crate) policy: Policy,
}

impl ChildOptions {
    pub(crate) fn declares(&self, key: &ObjectKey) -> bool {
        self.kinds.iter().any(|kind| kind.includes(key))
    }
}

impl Node {
    pub(crate) fn new(name: &str, children: ChildOptions) -> Self {
        let capitalized = |word: &str| {
            let initial = word.chars().take(1).flat_map(char::to_uppercase);
            initial.chain(word.chars().skip(1)).collect::<String>()
        };
        let condition = name.split(['-', '_', '.']).map(capitalized).collect::<String>() + "Ready";
        Self { name: name.to_owned(), condition, children, ..Self::default() }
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
}

impl Graph {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), ..Self::default() }
    }

    pub(crate) fn add(&mut self, mut node: Node) -> StepId {
        for before in node.after.iter().filter(|before| before.graph == self.id) {
            node.predecessors.insert(before.index);
            node.predecessors.extend(&self.steps[before.index].predecessors);
        }
        self.needs.children.extend(node.children.kinds.clone());
        self.needs.inputs.extend(node.inputs.clone());
        self.steps.push(node);
        StepId { graph: self.id, index: self.steps.len() - 1 }
    }

    /// Whether `step` waits for `earlier`, directly or not.
    pub(crate) fn follows(&self, step: usize, earlier: usize) -> bool {
        self.steps[step].predecessors.contains(&earlier)
    }

    /// The step that a child's label names, if there still is one that makes such children.
    pub(crate) fn step_of(&self, child: &Object) -> Option<usize> {
        self.steps.iter().position(|step| {
            child.label(names::STEP) == Some(&step.name) && step.children.declares(child.key())
        })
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
        for (index, Node { name, condition, children, after, .. }) in self.steps.iter().enumerate()
        {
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
            if children.kinds.is_empty() {
                return fail(format!(
                    "step {name} makes dynamic objects; declare their kinds with `.kinds(…)`"
                ));
            }
            if after.iter().any(|before| before.graph != self.id) {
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
