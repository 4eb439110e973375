use std::{fmt, sync::Arc};

use kube::{Client, CustomResourceExt, Resource, core::ClusterResourceScope};
use trimtab_controller::{Result, Typed, internal::Reader};

use crate::ControllerSet;

/// Says which controllers a tenant gets.
pub trait Starter: Send + Sync + 'static {
    /// [`ProviderConfig`](crate::ProviderConfig), or a cluster-scoped resource of one's own whose
    /// status is or flattens [`Status`](trimtab_controller::Status).
    type Config: Typed + Resource<Scope = ClusterResourceScope> + CustomResourceExt;

    /// Fills [`Tenant::controllers`] and returns it. Write it as an `async fn`. It may be cut off
    /// at any `await`, and also runs in `plan`.
    ///
    /// # Errors
    ///
    /// A failure is reported and retried with backoff. A wait or a permanent error is tried again
    /// when the configuration or an input changes, after its delay, or after ten minutes.
    fn start(
        &self,
        config: &Self::Config,
        tenant: &Tenant,
    ) -> impl Future<Output = Result<ControllerSet>> + Send;
}

/// One start of one tenant.
///
/// Whatever it reads, found or not, restarts the tenant when it changes. Those kinds must be
/// declared with [`Provider::reads`](crate::Provider::reads).
pub struct Tenant {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) set: ControllerSet,
    pub(crate) inputs: Arc<Reader>,
    pub(crate) is_preview: bool,
}

impl Tenant {
    /// The name of its ProviderConfig.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its set, which is empty at first.
    pub fn controllers(&self) -> ControllerSet {
        self.set.clone()
    }

    /// The operator's client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the set is wanted only for a `plan`, so that nothing outside may be changed.
    pub fn is_preview(&self) -> bool {
        self.is_preview
    }

    /// A cluster-scoped input.
    ///
    /// # Errors
    ///
    /// Waits if it does not exist, and fails if it cannot be read.
    pub async fn get<K: Typed>(&self, name: &str) -> Result<K> {
        self.inputs.get(None, name).await
    }

    /// An input in a namespace.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<K> {
        self.inputs.get(Some(namespace), name).await
    }

    /// A cluster-scoped input that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.inputs.get_opt(None, name).await
    }

    /// An input in a namespace that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.inputs.get_opt(Some(namespace), name).await
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tenant({})", self.name())
    }
}
