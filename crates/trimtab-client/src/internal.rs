//! How the testkit gets between an operator and the systems outside the cluster.
//!
//! It is here because this is the one crate that both depend on, and hidden because it may change
//! in any release.

use std::{io, pin::Pin, sync::Arc};

/// A call, or what is done around it.
pub type Call<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Runs an operator's outside calls. A test's client hands it over as an extension of its responses.
pub trait Interceptor: Send + Sync {
    /// Awaits `call`, or does not. After an error, the call's result counts as lost.
    fn around<'a>(
        &'a self,
        caller: &str,
        name: &str,
        call: Call<'a, ()>,
    ) -> Call<'a, io::Result<()>>;
}

/// The type of that extension.
pub type SharedInterceptor = Arc<dyn Interceptor>;
