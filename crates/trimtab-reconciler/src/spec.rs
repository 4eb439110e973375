use std::{fmt, marker::PhantomData, time::Duration};

use trimtab_controller::Typed;
use trimtab_core::{Lifetime, Mode, Readiness};
use trimtab_runtime::{Depth, Kind};

use crate::{
    Child, Handle, IntoStep, Parent, Step,
    callbacks::StepCallbacks,
    child::sealed::HasKind,
    graph::{ChildOptions, Node, readiness_rule},
    pass::children::{ChildStep, has_on_diff},
};

/// Names a step, for [`Reconciler::add`](crate::Reconciler::add). `builder` is a `fn(&Parent)`, an
/// `async fn(Context)` or a [`Step`].
///
/// The name labels the step's children, and gives its condition the type `NameReady`. Renaming a
/// step relabels them and does nothing else.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use trimtab_reconciler::{Parent, Reconciler, step};
/// # fn wire<P: Parent>(app: &mut Reconciler<P>, password: fn(&P) -> Secret) {
/// app.add(step("login", password).create_once().keep());
/// # }
/// ```
pub fn step<P, D, S, Shape>(
    name: &str,
    builder: S,
) -> StepSpec<P, D, <S::Step as Step<P, D>>::Child>
where
    P: Parent,
    D: Send + 'static,
    S: IntoStep<P, D, Shape>,
{
    let step = builder.into_step(crate::step::Seal);
    let mut children = ChildOptions::default();
    children.kinds.extend(<S::Step as Step<P, D>>::Child::declared());
    children.policy.depth = if has_on_diff(&step) { Depth::Review } else { Depth::Quick };
    let callbacks = StepCallbacks { when: None, kind: Box::new(ChildStep(step)) };
    StepSpec { node: Node::new(name, children), callbacks, child: PhantomData }
}

/// A step and its options.
#[must_use = "pass it to `Reconciler::add`"]
pub struct StepSpec<P, D, K> {
    pub(crate) node: Node,
    pub(crate) callbacks: StepCallbacks<P, D>,
    child: PhantomData<fn() -> K>,
}

impl<P, D, K: Child> StepSpec<P, D, K> {
    /// Starts only when that step is ready, or switched off. Steps with no path between them run
    /// at the same time.
    pub fn after<Other>(mut self, step: Handle<Other>) -> Self {
        self.node.after.push(step.id);
        self
    }

    /// Runs only while `condition` holds. Otherwise its children are pruned.
    pub fn when(mut self, condition: impl Fn(&P) -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.when = Some(Box::new(condition));
        self
    }

    /// Declares a kind that it reads with [`Context::get`](crate::Context::get) or
    /// [`list`](crate::Context::list).
    pub fn reads<Input: Typed>(mut self) -> Self {
        self.node.inputs.push(Kind::of::<Input>());
        self
    }

    /// Declares the kinds of its `DynamicObject` children. One that is not served yet has no
    /// objects, and is watched once it is.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = impl Into<Kind>>) -> Self {
        for kind in kinds.into_iter().map(Into::into) {
            if !self.node.children.kinds.contains(&kind) {
                self.node.children.kinds.push(kind);
            }
        }
        self
    }

    /// Judges its children by this rule, and not by the default one for their kind.
    pub fn ready_when(mut self, rule: impl Fn(&K) -> Readiness + Send + Sync + 'static) -> Self {
        self.node.children.readiness = Some(readiness_rule(rule));
        self
    }

    /// Takes each child for ready as soon as it exists.
    pub fn ready_when_exists(mut self) -> Self {
        self.node.children.readiness = Some(Box::new(|_| Ok(Readiness::Ready)));
        self
    }

    /// Stalls if its children are not ready this long after the last change to them or the parent.
    /// They are still watched, and it goes on if they get there.
    pub fn ready_within(mut self, timeout: Duration) -> Self {
        self.node.timeout = Some(timeout);
        self
    }

    /// The type of its condition.
    pub fn condition(mut self, type_: &str) -> Self {
        type_.clone_into(&mut self.node.condition);
        self
    }

    /// How it tells an existing child from a changed one.
    pub fn classify(mut self, mode: Mode) -> Self {
        self.node.children.policy.mode = mode;
        self
    }

    /// Makes each child once and leaves its content alone from then on, as for a generated password.
    pub fn create_once(mut self) -> Self {
        self.node.children.policy.create_once = true;
        self
    }

    /// Never deletes its children: not with their parent, and not when they are no longer desired.
    /// A parent re-created under the same name takes them back.
    pub fn keep(mut self) -> Self {
        self.node.children.policy.lifetime = Lifetime::Kept;
        self
    }

    /// Takes over an existing object that belongs to nobody.
    pub fn adopt(mut self) -> Self {
        self.node.children.policy.adopt = true;
        self
    }

    /// Deletes a child and creates it anew when an immutable field changes, once the server has
    /// accepted a dry-run of the new one.
    pub fn replace(mut self) -> Self {
        self.node.children.policy.replace = true;
        self
    }

    /// Leaves a field to another manager, such as `/spec/replicas` to an autoscaler. The desired
    /// value is used on creation only.
    pub fn leave(mut self, pointer: &str) -> Self {
        self.node.children.policy.left.push(pointer.to_owned());
        self
    }
}

impl<P, D, K> fmt::Debug for StepSpec<P, D, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StepSpec({})", self.node.name)
    }
}
