//! The kind of step that keeps one thing outside the cluster, by the methods of an [`External`].

mod converge;
pub(crate) mod records;
mod remove;
mod session;

use serde::Deserialize;
use trimtab_controller::Preview;
use trimtab_core::{Change, ObjectKey, Plan};

pub(crate) use self::session::Memory;
use crate::{
    Context, External, Parent,
    callbacks::{Call, Converged, StepKind},
    decide::outcome::Wanted,
    external::inventory::Record,
};

pub(crate) struct ExternalStep<E>(pub(crate) E);

impl<P: Parent, D: Send + 'static, E: External<P, D>> StepKind<P, D> for ExternalStep<E> {
    fn converge<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
    ) -> Call<'a, Converged> {
        Box::pin(async move {
            let readiness = converge::run(&self.0, cx, wanted, &mut Plan::default()).await?;
            Ok(Converged { done: Plan::default(), readiness, held: None })
        })
    }

    fn preview<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
        preview: &'a mut Preview,
    ) -> Call<'a, bool> {
        Box::pin(async move {
            let readiness = converge::run(&self.0, cx, wanted, &mut preview.plan).await?;
            Ok(readiness.is_ok() && !preview.plan.has_changes())
        })
    }

    fn remove<'a>(&'a self, cx: &'a Context<P, D>, thing: &'a Record) -> Call<'a, Option<Change>> {
        Box::pin(remove::run(&self.0, cx, thing))
    }

    fn name_of(&self, thing: &Record) -> Option<ObjectKey> {
        E::Key::deserialize(&thing.key).ok().as_ref().map(session::name_of::<P, D, E>)
    }
}
