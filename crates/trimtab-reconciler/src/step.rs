use std::{future::ready, marker::PhantomData};

use trimtab_controller::{Error, Result};
use trimtab_core::{Object, Plan, Readiness};

use crate::{Child, Children, Context, Parent, default_hook::DefaultHook};

/// A step with hooks. Write each as an `async fn`; only [`desired`](Self::desired) is required.
/// They run in the order below, and any of them can [wait](Error::wait) or fail.
///
/// `D` is the data that the hooks of one pass share.
///
/// ```
/// # use k8s_openapi::api::apps::v1::StatefulSet;
/// # use trimtab_controller::{Error, Result};
/// # use trimtab_core::Plan;
/// # use trimtab_reconciler::{Context, Parent, Step};
/// struct Workload;
///
/// impl<P: Parent> Step<P> for Workload {
///     type Child = StatefulSet;
///
///     async fn desired(&self, cx: &Context<P>) -> Result<Vec<StatefulSet>> {
///         Ok(vec![StatefulSet { metadata: cx.metadata(""), ..StatefulSet::default() }])
///     }
///
///     async fn on_diff(&self, _: &Context<P>, plan: &mut Plan) -> Result<()> {
///         match plan.changed().any(|change| change.touches("/spec/replicas")) {
///             true => Err(Error::wait("scaling waits for the night")),
///             false => Ok(()),
///         }
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names document the hooks")]
pub trait Step<P: Parent, D: Send + 'static = ()>: Send + Sync + 'static {
    /// The type of its children. For `DynamicObject`, list their kinds with
    /// [`kinds`](crate::StepSpec::kinds).
    type Child: Child;

    /// Runs first, also in `plan`.
    fn configure(&self, cx: &Context<P, D>) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// The objects that should exist. It must not write: it also runs in `plan`.
    fn desired(&self, cx: &Context<P, D>) -> impl Future<Output = Result<Vec<Self::Child>>> + Send;

    /// Compares them with the cluster, also in `plan`. The default is [`Context::plan`].
    fn diff(
        &self,
        cx: &Context<P, D>,
        desired: Vec<Object>,
    ) -> impl Future<Output = Result<Plan>> + Send {
        cx.plan(desired)
    }

    /// Sees a plan that has changes, before any write. It may edit the plan, or wait, which writes
    /// nothing. A step with this hook dry-runs its updates, so that the plan is exact.
    fn on_diff(
        &self,
        cx: &Context<P, D>,
        plan: &mut Plan,
    ) -> impl Future<Output = Result<()>> + Send {
        DefaultHook::new(ready(Ok(())))
    }

    /// Carries out the creates, updates and replacements, and returns what was done. The default
    /// is [`Context::apply`].
    fn apply(&self, cx: &Context<P, D>, plan: Plan) -> impl Future<Output = Result<Plan>> + Send {
        cx.apply(plan)
    }

    /// Judges one live child. The default is [`Context::readiness`].
    fn readiness(
        &self,
        cx: &Context<P, D>,
        child: &Object,
    ) -> impl Future<Output = Result<Readiness>> + Send {
        cx.readiness(child)
    }

    /// Runs in every pass in which all its children are ready, with what that pass applied.
    fn on_success(
        &self,
        cx: &Context<P, D>,
        done: &Plan,
    ) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// Sees a failure of any hook above, and may replace or swallow it. After a swallowed failure
    /// the next steps go on, but nothing of this step's kinds is pruned.
    fn on_error(
        &self,
        cx: &Context<P, D>,
        error: Error,
    ) -> impl Future<Output = Result<()>> + Send {
        ready(Err(error))
    }

    /// Removes one child, when it is pruned or its parent is deleted. The default is
    /// [`Context::delete`]. A step with this hook gives its parents a finalizer, because the
    /// garbage collector would not call it.
    ///
    /// It also runs when the parent moves to another tenant; [`Context::is_leaving`] tells.
    fn delete(
        &self,
        cx: &Context<P, D>,
        child: &Object,
    ) -> impl Future<Output = Result<()>> + Send {
        let (cx, child) = (cx.clone(), child.clone());
        DefaultHook::new(async move { cx.delete(&child).await })
    }
}

/// What [`step`](crate::step) takes: a [`Step`], a `fn(&Parent)`, or an `async fn(Context)`. The
/// functions return [`Children`]. `Shape` is inferred. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a step",
    note = "pass a `fn(&Parent) -> Child`, an `async fn(Context<Parent>) -> trimtab::Result<Child>`, or a type that implements `Step`",
    note = "instead of one child, a function may return an Option or a Vec of them; a Result must be a `trimtab::Result`",
    note = "a closure needs its parameter's type: `|parent: &Parent| …`, or `move |cx: Context<Parent>| async move {{ … }}`, with the context by value"
)]
pub trait IntoStep<P: Parent, D: Send + 'static, Shape> {
    /// The step that it becomes.
    type Step: Step<P, D>;

    // Not on a private supertrait, since adding one changes the public API.
    #[doc(hidden)]
    fn into_step(self, _: Seal) -> Self::Step;
}

mod shape {
    /// Other crates cannot name it, and so cannot implement `IntoStep`.
    pub struct Seal;
    pub struct Hooked;
    pub struct Plain<F, Shape>(pub(super) F, pub(super) super::PhantomData<fn() -> Shape>);
    pub struct Async<F, Shape>(pub(super) F, pub(super) super::PhantomData<fn() -> Shape>);
}

pub(crate) use shape::Seal;
use shape::{Async, Hooked, Plain};

/// Whether a step of this shape is made from a function.
pub(crate) fn is_function<Shape>() -> bool {
    typeid::of::<Shape>() != typeid::of::<Hooked>()
}

impl<P: Parent, D: Send + 'static, S: Step<P, D>> IntoStep<P, D, Hooked> for S {
    type Step = S;

    fn into_step(self, _: Seal) -> S {
        self
    }
}

impl<P: Parent, D: Send + 'static, F, C, Shape: 'static> IntoStep<P, D, Plain<(), Shape>> for F
where
    F: Fn(&P) -> C + Send + Sync + 'static,
    C: Children<Shape>,
{
    type Step = Plain<F, Shape>;

    fn into_step(self, _: Seal) -> Self::Step {
        Plain(self, PhantomData)
    }
}

impl<P: Parent, D: Send + 'static, F, C, Shape: 'static> Step<P, D> for Plain<F, Shape>
where
    F: Fn(&P) -> C + Send + Sync + 'static,
    C: Children<Shape>,
{
    type Child = C::Child;

    fn desired(&self, cx: &Context<P, D>) -> impl Future<Output = Result<Vec<C::Child>>> + Send {
        ready((self.0)(cx.parent()).into_vec())
    }
}

impl<P: Parent, D: Send + 'static, F, Fut, Shape: 'static> IntoStep<P, D, Async<(), Shape>> for F
where
    F: Fn(Context<P, D>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output: Children<Shape>> + Send,
{
    type Step = Async<F, Shape>;

    fn into_step(self, _: Seal) -> Self::Step {
        Async(self, PhantomData)
    }
}

impl<P: Parent, D: Send + 'static, F, Fut, Shape: 'static> Step<P, D> for Async<F, Shape>
where
    F: Fn(Context<P, D>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output: Children<Shape>> + Send,
{
    type Child = <Fut::Output as Children<Shape>>::Child;

    async fn desired(&self, cx: &Context<P, D>) -> Result<Vec<Self::Child>> {
        (self.0)(cx.clone()).await.into_vec()
    }
}
