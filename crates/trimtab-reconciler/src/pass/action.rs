//! The kind of step that makes no children, and runs a function.

use trimtab_controller::{Preview, Result};

use crate::{
    Context, Parent,
    callbacks::{Call, Converged, StepKind},
    decide::outcome::Wanted,
};

pub(crate) struct ActionStep<F>(pub(crate) F);

impl<P: Parent, D: Send + 'static, F, Fut> StepKind<P, D> for ActionStep<F>
where
    F: Fn(Context<P, D>) -> Fut + Send + Sync,
    Fut: Future<Output = Result<()>> + Send,
{
    fn converge<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
    ) -> Call<'a, Converged> {
        wanted.is_complete = true;
        Box::pin(async move { Converged::without_children((self.0)(cx.clone()).await) })
    }

    fn preview<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
        preview: &'a mut Preview,
    ) -> Call<'a, bool> {
        Box::pin(async move {
            preview.stop = self.converge(cx, wanted).await?.readiness.err();
            Ok(preview.stop.is_none())
        })
    }
}
