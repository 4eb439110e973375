//! The users' traits without their types, so that steps of different children share a list.

use futures::{FutureExt, future::BoxFuture};
use trimtab_controller::{Error, Result};
use trimtab_core::{Object, Plan, Readiness};

use crate::{Context, Hooks, Parent, Step, step::is_written};

type Call<'a, T> = BoxFuture<'a, Result<T>>;

pub(crate) trait AnyStep<P, D>: Send + Sync {
    fn configure<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()>;
    fn desired<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, Vec<Object>>;
    fn diff<'a>(&'a self, cx: &'a Context<P, D>, desired: Vec<Object>) -> Call<'a, Plan>;
    fn on_diff<'a>(&'a self, cx: &'a Context<P, D>, plan: &'a mut Plan) -> Call<'a, ()>;
    fn apply<'a>(&'a self, cx: &'a Context<P, D>, plan: Plan) -> Call<'a, Plan>;
    fn readiness<'a>(&'a self, cx: &'a Context<P, D>, child: &'a Object) -> Call<'a, Readiness>;
    fn on_success<'a>(&'a self, cx: &'a Context<P, D>, done: &'a Plan) -> Call<'a, ()>;
    fn on_error<'a>(&'a self, cx: &'a Context<P, D>, error: Error) -> Call<'a, ()>;
    fn delete<'a>(&'a self, cx: &'a Context<P, D>, child: &'a Object) -> Call<'a, ()>;
    fn has_on_diff(&self) -> bool;
    fn has_delete(&self) -> bool;
}

impl<P: Parent, D: Send + 'static, S: Step<P, D>> AnyStep<P, D> for S {
    fn configure<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, ()> {
        Step::configure(self, cx).boxed()
    }

    fn desired<'a>(&'a self, cx: &'a Context<P, D>) -> Call<'a, Vec<Object>> {
        Step::desired(self, cx).map(|children| to_objects(&children?)).boxed()
    }

    fn diff<'a>(&'a self, cx: &'a Context<P, D>, desired: Vec<Object>) -> Call<'a, Plan> {
        Step::diff(self, cx, desired).boxed()
    }

    fn on_diff<'a>(&'a self, cx: &'a Context<P, D>, plan: &'a mut Plan) -> Call<'a, ()> {
        Step::on_diff(self, cx, plan).boxed()
    }

    fn apply<'a>(&'a self, cx: &'a Context<P, D>, plan: Plan) -> Call<'a, Plan> {
        Step::apply(self, cx, plan).boxed()
    }

    fn readiness<'a>(&'a self, cx: &'a Context<P, D>, child: &'a Object) -> Call<'a, Readiness> {
        Step::readiness(self, cx, child).boxed()
    }

    fn on_success<'a>(&'a self, cx: &'a Context<P, D>, done: &'a Plan) -> Call<'a, ()> {
        Step::on_success(self, cx, done).boxed()
    }

    fn on_error<'a>(&'a self, cx: &'a Context<P, D>, error: Error) -> Call<'a, ()> {
        Step::on_error(self, cx, error).boxed()
    }

    fn delete<'a>(&'a self, cx: &'a Context<P, D>, child: &'a Object) -> Call<'a, ()> {
        Box::pin(async move {
            Step::delete(self, cx, child).await?;
            let is_condemned = cx.run.progress.lock().condemned.remove(child.key());
            if is_condemned { cx.delete(child).await } else { Ok(()) }
        })
    }

    fn has_on_diff(&self) -> bool {
        is_written(|(cx, plan)| Step::on_diff(self, cx, plan))
    }

    fn has_delete(&self) -> bool {
        is_written(|(cx, child)| Step::delete(self, cx, child))
    }
}

pub(crate) fn to_objects(children: &[impl serde::Serialize]) -> Result<Vec<Object>> {
    Ok(children.iter().map(Object::from_typed).collect::<Result<_, _>>()?)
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
