use kube::Resource;
use serde::de::DeserializeOwned;
use trimtab_core::Object;
use trimtab_runtime::{Kind, Query};

use super::{Host, Pass};
use crate::{Error, Result};

/// A Rust type for one kind: one of `k8s-openapi`, or one derived with `CustomResource`.
#[diagnostic::on_unimplemented(note = "use a type of k8s-openapi, or derive kube::CustomResource")]
pub trait Typed:
    Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static> Typed
    for K
{
}

impl Pass {
    /// Reads inputs. Whatever the answer, the parent is reconciled again when it changes.
    ///
    /// # Errors
    ///
    /// If the kind is not declared as an input, or cannot be read.
    pub async fn read(&self, query: Query) -> Result<Vec<Object>> {
        match &self.0.host {
            Host::Fixed(inputs) => {
                Ok(inputs.iter().filter(|input| query.matches(input)).cloned().collect())
            }
            Host::Foreign(scope) => Ok(query.fetch(self.cluster(), scope).await?),
            Host::Controller(watched) => {
                if !watched.inputs.contains(query.kind()) {
                    let kind = &query.kind().resource().kind;
                    return Err(Error::permanent(format!(
                        "{} is read but not declared; add `.reads::<{kind}>()`",
                        query.kind()
                    )));
                }
                let subscription = watched.cache.subscribe(query, watched.wake.clone());
                let answer = subscription.read().await;
                self.0.notes.lock().subscriptions.push(subscription);
                Ok(answer?)
            }
        }
    }

    /// An input in the parent's namespace, or a cluster-scoped one.
    ///
    /// # Errors
    ///
    /// Waits if it does not exist, and fails as [`read`](Self::read) does or if it does not fit `K`.
    pub async fn get<K: Typed>(&self, name: &str) -> Result<K> {
        self.get_opt(name).await?.ok_or_else(|| missing::<K>(name))
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<K> {
        let found = self.get_opt_in(namespace, name).await?;
        found.ok_or_else(|| missing::<K>(&format!("{namespace}/{name}")))
    }

    /// As [`get`](Self::get), for an input that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.find(None, name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.find(Some(namespace), name).await
    }

    /// The namespace defaults to the parent's.
    #[doc(hidden)]
    pub async fn find<K: Typed>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>> {
        let kind = Kind::of::<K>();
        let namespace = namespace
            .or(self.parent().key().namespace.as_deref())
            .filter(|_| !kind.is_cluster_scoped());
        if namespace.is_none() && !kind.is_cluster_scoped() {
            return Err(Error::permanent(format!(
                "the parent has no namespace to read {kind} {name:?} in; name one"
            )));
        }
        let found = self.read(Query::get(kind, namespace, name)).await?;
        Ok(found.first().map(Object::parse).transpose()?)
    }
}

fn missing<K: Typed>(name: &str) -> Error {
    Error::wait(format!("{} {name} does not exist", K::kind(&()))).with_reason("InputMissing")
}
