use std::{fmt, sync::Arc};

use kube::{CustomResourceExt, Resource, core::ClusterResourceScope};
use parking_lot::Mutex;
use trimtab_controller::{Env, Error, Result, Typed};
use trimtab_core::Object;
use trimtab_runtime::{Kind, Query, Subscription};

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
    pub(crate) env: Env,
    pub(crate) set: ControllerSet,
    pub(crate) readable: Arc<[Kind]>,
    pub(crate) inputs: Arc<Inputs>,
    pub(crate) wake: Arc<dyn Fn() + Send + Sync>,
    pub(crate) is_preview: bool,
}

impl Tenant {
    /// The name of its ProviderConfig.
    pub fn name(&self) -> &str {
        self.env.tenant().unwrap_or_default()
    }

    /// Its set, which is empty at first.
    pub fn controllers(&self) -> ControllerSet {
        self.set.clone()
    }

    /// The operator's client.
    pub fn client(&self) -> &kube::Client {
        self.env.cluster().client()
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
        self.require(None, name).await
    }

    /// An input in a namespace.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<K> {
        self.require(Some(namespace), name).await
    }

    /// A cluster-scoped input that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.read(None, name).await
    }

    /// An input in a namespace that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.read(Some(namespace), name).await
    }

    async fn require<K: Typed>(&self, namespace: Option<&str>, name: &str) -> Result<K> {
        let missing = || {
            let key = Kind::of::<K>().key(namespace, name);
            Error::wait(format!("{key} does not exist")).with_reason("InputMissing")
        };
        self.read(namespace, name).await?.ok_or_else(missing)
    }

    async fn read<K: Typed>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>> {
        let kind = Kind::of::<K>();
        if !self.readable.contains(&kind) {
            let line = format!(".reads::<{}>()", kind.resource().kind);
            return Err(Error::permanent(format!("{kind} is read but not declared; add `{line}`")));
        }
        if namespace.is_some() == kind.is_cluster_scoped() {
            let remedy =
                if namespace.is_some() { "`get`, as it has no" } else { "`get_in` and its" };
            return Err(Error::permanent(format!("read {kind} {name:?} with {remedy} namespace")));
        }
        let query = Query::get(kind, namespace, name);
        let subscription = self.env.cache().subscribe(query, self.wake.clone());
        let found = subscription.read().await?;
        self.inputs.0.lock().push(Arc::new((subscription, version(&found))));
        Ok(found.first().map(Object::parse).transpose()?)
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tenant({})", self.name())
    }
}

/// What a start has read, and in which version.
#[derive(Default)]
pub(crate) struct Inputs(Mutex<Vec<Arc<Input>>>);

type Input = (Subscription, Option<String>);

impl Inputs {
    /// A subscription also wakes after a new list, which is no reason for a restart.
    pub(crate) async fn have_changed(&self, may_vanish: bool) -> Result<bool> {
        let inputs = self.0.lock().clone();
        for input in inputs {
            let now = version(&input.0.read().await?);
            if now != input.1 && (now.is_some() || !may_vanish) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn version(found: &[Object]) -> Option<String> {
    found.first()?.resource_version().map(str::to_owned)
}
