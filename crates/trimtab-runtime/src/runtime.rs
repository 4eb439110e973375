use async_trait::async_trait;
use trimtab_core::Object;

use crate::{ApplyOptions, DeleteOptions, Kind, Kubernetes, Result};

/// What can be done to one object of any kind. [`Object::from_typed`] and [`Object::parse`]
/// convert from and to Rust types.
///
/// A namespace that is left out is the client's default one, and is ignored for a cluster-scoped
/// kind.
///
/// # Cancel safety
///
/// Dropping a future abandons its request, which the server may still carry out.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Creates or updates by server-side apply, and returns what is stored; for a dry-run, what
    /// would be. It takes its fields from other managers and asks no questions about ownership:
    /// that is [`Convergence`](crate::Convergence)'s job.
    async fn apply(&self, object: Object, options: &ApplyOptions) -> Result<Object>;

    /// The object; `None` if it is missing or its kind is not served.
    async fn read(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>>;

    /// Deletes the object. One that is missing already is no error.
    async fn delete(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<()>;
}

#[async_trait]
impl Runtime for Kubernetes {
    async fn apply(&self, object: Object, options: &ApplyOptions) -> Result<Object> {
        self.apply_object(object, options).await
    }

    async fn read(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>> {
        let Some(served) = self.discover(kind).await? else { return Ok(None) };
        self.get(&served, &self.key(&served, namespace, name)).await
    }

    async fn delete(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<()> {
        let Some(served) = self.discover(kind).await? else { return Ok(()) };
        self.remove(&served, &self.key(&served, namespace, name), options).await.map(drop)
    }
}
