//! Where manifests and ops files come from.

use std::{fmt, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Secret;
use trimtab_controller::Result;

use super::{
    BOSHDeployment, Reference,
    context::{Context, entries, require},
    url::{REFETCH, Urls},
};
use crate::error::{invalid, quoted};

/// Fetches manifests and ops files. It runs in every pass, also in `plan`.
///
/// ```
/// use trimtab_bosh::operator::{Bosh, Request, Resolver};
/// use trimtab_controller::Result;
///
/// struct Bundled;
///
/// impl Resolver for Bundled {
///     async fn resolve(&self, request: &Request<'_>) -> Result<Vec<u8>> {
///         match request.reference().type_.as_str() {
///             "small" => Ok(b"[{type: replace, path: /instance_groups/0/instances, value: 1}]".into()),
///             _ => request.read_object().await,
///         }
///     }
/// }
///
/// let bosh = Bosh::new().resolver(Bundled);
/// ```
pub trait Resolver: Send + Sync + 'static {
    /// The file's content. An empty ops file is no operations, so a failure must be an error.
    /// Write it as an `async fn`.
    fn resolve(&self, request: &Request<'_>) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

/// A [`Resolver`] that can be boxed.
pub(super) trait AnyResolver: Send + Sync {
    fn fetch<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Vec<u8>>>;
}

impl<R: Resolver> AnyResolver for R {
    fn fetch<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Vec<u8>>> {
        self.resolve(request).boxed()
    }
}

/// One file that a [`Resolver`] is asked for.
pub struct Request<'a> {
    pub(super) cx: &'a Context,
    pub(super) reference: &'a Reference,
    pub(super) key: &'static str,
    pub(super) urls: &'a Urls,
}

impl Request<'_> {
    /// The deployment that asks.
    pub fn deployment(&self) -> &BOSHDeployment {
        self.cx.parent()
    }

    /// What it asks for.
    pub fn reference(&self) -> &Reference {
        self.reference
    }

    /// Asks again after `delay` at the latest, for a source that cannot be watched.
    pub fn requeue_after(&self, delay: Duration) {
        self.cx.requeue_after(delay);
    }

    /// What happens without a resolver: reads and watches the ConfigMap or Secret, or fetches the URL.
    ///
    /// # Errors
    ///
    /// Waits if the object is missing. Fails if it lacks the key, the URL is not allowed or
    /// gives no file, or the type is another one.
    pub async fn read_object(&self) -> Result<Vec<u8>> {
        let (Reference { type_, ref_: name }, key) = (self.reference, self.key);
        if type_.eq_ignore_ascii_case("url") {
            self.requeue_after(REFETCH);
            return self.urls.get(self.deployment(), name).await;
        }
        let Some(kind) = self.reference.kind() else {
            return Err(invalid(format!(
                "the type {type_:?} is unknown; use configmap, secret or url, or give the operator a resolver"
            )));
        };
        let mut entries = if kind == "Secret" {
            let data = require::<Secret>(self.cx, name).await?.data.unwrap_or_default();
            data.into_iter().map(|(key, bytes)| (key, bytes.0)).collect()
        } else {
            entries(require(self.cx, name).await?)
        };
        entries.remove(key).ok_or_else(|| {
            let keys = quoted(entries.keys());
            invalid(format!("{kind} {name} has no key {key:?} (it has {keys}); put the file there"))
        })
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("key", &self.key).finish_non_exhaustive()
    }
}
