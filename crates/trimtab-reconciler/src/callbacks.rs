//! The users' code of a reconciler, without its types, so that different steps share a list.

use std::future::ready;

use futures::{FutureExt, future::BoxFuture};
use trimtab_controller::{Error, Preview, Result};
use trimtab_core::{Change, Object, ObjectKey, Plan};

use crate::{
    Context, Hooks, Parent, decide::outcome::Wanted, default_hook::is_written,
    external::inventory::Record, hooks::NoHooks,
};

pub(crate) type Call<'a, T> = BoxFuture<'a, Result<T>>;
type When<P> = Box<dyn Fn(&P) -> bool + Send + Sync>;
type SetStatus<P, D> = Box<dyn Fn(&Context<P, D>, &[Object]) -> Result<()> + Send + Sync>;

pub(crate) struct Callbacks<P, D> {
    /// In the order of the graph's steps.
    pub(crate) steps: Vec<StepCallbacks<P, D>>,
    pub(crate) hooks: Box<dyn AnyHooks<P, D>>,
    /// Whether those are the user's.
    pub(crate) has_hooks: bool,
}

pub(crate) struct StepCallbacks<P, D> {
    pub(crate) when: Option<When<P>>,
    /// When its thing outside the cluster is kept.
    pub(crate) keep_if: Option<When<P>>,
    pub(crate) set_status: Option<SetStatus<P, D>>,
    pub(crate) kind: Box<dyn StepKind<P, D>>,
}

impl<P, D> StepCallbacks<P, D> {
    pub(crate) fn keeps(&self, parent: &P) -> bool {
        self.keep_if.as_ref().is_some_and(|keeps| keeps(parent))
    }
}

impl<P: Parent, D: Send + 'static> Callbacks<P, D> {
    pub(crate) fn new() -> Self {
        Self { steps: Vec::new(), hooks: Box::new(NoHooks), has_hooks: false }
    }

    /// Whether all of the user's code is such as `plan` runs too, and so has no effects of its own.
    pub(crate) fn only_build(&self) -> bool {
        !self.has_hooks && self.steps.iter().all(|step| step.kind.only_builds())
    }

    /// Whether there is a hook that the garbage collector would not call.
    pub(crate) fn need_finalizer(&self) -> bool {
        self.hooks.has_delete() || self.steps.iter().any(|step| step.kind.needs_finalizer())
    }
}

/// All that a pass knows of what a step makes. Order, conditions, deadlines and the handling of
/// failures are the same for every kind of step.
///
/// `converge` and `preview` fill in `wanted` as they go, since it counts after an error too.
pub(crate) trait StepKind<P, D>: Send + Sync {
    /// Makes the step's changes, and judges their readiness.
    fn converge<'a>(&'a self, cx: &'a Context<P, D>, wanted: &'a mut Wanted)
    -> Call<'a, Converged>;

    /// Puts into `preview` what `converge` would change. Returns whether later steps see what they
    /// would see in a real pass: nothing is to be written, and everything is ready.
    fn preview<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
        preview: &'a mut Preview,
    ) -> Call<'a, bool>;

    fn on_success<'a>(&'a self, _: &'a Context<P, D>, _done: &'a Plan) -> Call<'a, ()> {
        ready(Ok(())).boxed()
    }

    fn on_error<'a>(&'a self, _: &'a Context<P, D>, error: Error) -> Call<'a, ()> {
        ready(Err(error)).boxed()
    }

    /// Deletes one child of the step, in pruning or in a teardown.
    fn delete<'a>(&'a self, _: &'a Context<P, D>, _child: &'a Object) -> Call<'a, ()> {
        ready(Ok(())).boxed()
    }

    /// Deletes one thing outside the cluster, in pruning or in a teardown, and succeeds once it is
    /// gone or not the parent's. A preview returns the delete.
    fn remove<'a>(&'a self, _: &'a Context<P, D>, _thing: &'a Record) -> Call<'a, Option<Change>> {
        ready(Ok(None)).boxed()
    }

    /// What plans and messages call that thing, if its key can be decoded.
    fn name_of(&self, _thing: &Record) -> Option<ObjectKey> {
        None
    }

    /// Whether the step has cleanup that the garbage collector cannot do.
    fn needs_finalizer(&self) -> bool {
        false
    }

    /// Whether the user's part of it is a function that returns children.
    fn only_builds(&self) -> bool {
        false
    }

    /// What revises its changes, in order, if it makes children.
    fn revisers(&mut self) -> Option<&mut Vec<Box<dyn Revise<P, D>>>> {
        None
    }
}

/// The end of a step that has done what it can for now, and so counts as applied.
pub(crate) struct Converged {
    pub(crate) done: Plan,
    /// A wait while something is not ready, to which the step's deadline applies.
    pub(crate) readiness: Result<()>,
    /// A wait for the changes that a hook holds, to which it does not.
    pub(crate) held: Option<Error>,
}

impl Converged {
    /// The end of a step without children. It counts as applied unless it has failed.
    pub(crate) fn without_children(result: Result<()>) -> Result<Self> {
        match result {
            Err(failure) if !failure.is_wait() => Err(failure),
            readiness => Ok(Self { done: Plan::default(), readiness, held: None }),
        }
    }
}

/// An option of a step that has more to do for a change than to apply it. It runs after `on_diff`,
/// and in a preview, where it writes only through [`Context::perform`].
pub(crate) trait Revise<P, D>: Send + Sync {
    /// Leaves in `change` what can be applied now, and returns what the rest waits for. After an
    /// error nothing of the change is applied, and the step's other changes go on.
    fn revise<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        change: &'a mut Change,
    ) -> Call<'a, Option<Error>>;
}

pub(crate) trait AnyHooks<P, D>: Send + Sync {
    fn configure<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()>;
    fn read<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()>;
    fn on_success<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()>;
    fn on_error<'a>(&'a self, cx: &'a Context<P, D>, error: Error) -> Call<'a, ()>;
    fn delete<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()>;
    fn has_delete(&self) -> bool;
}

impl<P: Parent, D: Send + 'static, H: Hooks<P, D>> AnyHooks<P, D> for H {
    fn configure<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()> {
        Hooks::configure(self, cx).boxed()
    }

    fn read<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()> {
        Hooks::read(self, cx).boxed()
    }

    fn on_success<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()> {
        Hooks::on_success(self, cx).boxed()
    }

    fn on_error<'a>(&'a self, cx: &'a Context<P, D>, error: Error) -> Call<'a, ()> {
        Hooks::on_error(self, cx, error).boxed()
    }

    fn delete<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()> {
        Hooks::delete(self, cx).boxed()
    }

    fn has_delete(&self) -> bool {
        is_written(|cx| Hooks::delete(self, cx))
    }
}
