//! A reconciler's steps and settings, as each pass sees them.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use trimtab_controller::{Error, Needs, Result, is_free_condition};
use trimtab_core::{
    Object, ObjectKey, Readiness,
    internal::text::{is_label_value, is_qualified_name},
    names,
};
use trimtab_runtime::{Kind, Policy};

use crate::{
    Child, Parent,
    erased::{AnyHooks, AnyStep},
    hooks::NoHooks,
    spec::StepId,
};

/// The step label of what the parent's delete hook makes.
pub(crate) const TEARDOWN: &str = "teardown";

pub(crate) fn is_from_hook(child: &Object) -> bool {
    child.label(names::STEP) == Some(TEARDOWN)
}

pub(crate) type Judge = Box<dyn Fn(&Object) -> Result<Readiness> + Send + Sync>;
type When<P> = Box<dyn Fn(&P) -> bool + Send + Sync>;

pub(crate) fn judge<K: Child>(rule: impl Fn(&K) -> Readiness + Send + Sync + 'static) -> Judge {
    Box::new(move |live| Ok(rule(&live.parse()?)))
}

pub(crate) struct Node<P, D> {
    pub(crate) name: String,
    pub(crate) condition: String,
    pub(crate) step: Box<dyn AnyStep<P, D>>,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) inputs: Vec<Kind>,
    pub(crate) after: Vec<StepId>,
    pub(crate) when: Option<When<P>>,
    pub(crate) judge: Option<Judge>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) policy: Policy,
}

impl<P, D> Node<P, D> {
    pub(crate) fn declares(&self, key: &ObjectKey) -> bool {
        self.kinds.iter().any(|kind| kind.includes(key))
    }
}

pub(crate) struct Graph<P, D> {
    pub(crate) id: u64,
    /// Each comes after all that it waits for.
    pub(crate) steps: Vec<Node<P, D>>,
    pub(crate) hooks: Box<dyn AnyHooks<P, D>>,
    pub(crate) needs: Needs,
    pub(crate) judges: Vec<(Kind, Judge)>,
    pub(crate) manager: Option<String>,
    pub(crate) former_managers: Vec<String>,
    pub(crate) finalizer: Option<String>,
}

impl<P: Parent, D: Send + 'static> Graph<P, D> {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            steps: Vec::new(),
            hooks: Box::new(NoHooks),
            needs: Needs::default(),
            judges: Vec::new(),
            manager: None,
            former_managers: Vec::new(),
            finalizer: None,
        }
    }

    /// Whether `step` waits for `earlier`, directly or not.
    pub(crate) fn follows(&self, step: usize, earlier: usize) -> bool {
        let mut reached = vec![false; step + 1];
        reached[step] = true;
        for index in (0..=step).rev() {
            if reached[index] {
                self.steps[index].after.iter().for_each(|before| reached[before.index] = true);
            }
        }
        earlier < step && reached[earlier]
    }

    /// The step that a child's label names, if there still is one that makes such children.
    pub(crate) fn step_of(&self, child: &Object) -> Option<usize> {
        self.steps.iter().position(|step| {
            child.label(names::STEP) == Some(&step.name) && step.declares(child.key())
        })
    }

    /// Whether parents need a finalizer whatever their children are.
    pub(crate) fn has_cleanup(&self) -> bool {
        self.finalizer.is_some()
            || self.hooks.has_delete()
            || self.steps.iter().any(|node| node.step.has_delete())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fail = |problem: String| Err(Error::permanent(problem));
        for (index, Node { name, condition, kinds, after, .. }) in self.steps.iter().enumerate() {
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
            if kinds.is_empty() {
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
