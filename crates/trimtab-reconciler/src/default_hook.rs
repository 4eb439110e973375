//! Tells whether a hook was written, without calling it. Some hooks cost a dry-run or a finalizer,
//! which a step without them should not pay and a step with them should not have to ask for.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use trimtab_controller::Result;

/// What the defaults of those hooks return. Users cannot name this type, so a hook returns it only
/// if it is the default, or a plain `fn` that hands on another's default.
pub(crate) struct DefaultHook(BoxFuture<'static, Result<()>>);

impl DefaultHook {
    pub(crate) fn new(body: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self(body.boxed())
    }
}

impl Future for DefaultHook {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_unpin(cx)
    }
}

/// Whether the hook that `call` would call returns anything other than a [`DefaultHook`].
pub(crate) fn is_written<A, F: Future>(_call: impl FnOnce(A) -> F) -> bool {
    typeid::of::<F>() != typeid::of::<DefaultHook>()
}
