use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use dashmap::DashMap;
use futures::future::join_all;
use kube::CustomResourceExt;
use tokio::sync::OnceCell;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use trimtab_controller::{
    Component, Controller, Env, Error, IntoComponent, Needs, Operator, Preview, Result, Run,
    Tenancy, Trigger, Typed,
};
use trimtab_core::{
    Object,
    internal::text::{is_label_value, is_qualified_name},
};
use trimtab_runtime::Kind;

use crate::{ControllerMap, ControllerSet, Starter, pass::Tenants, set::Member};

/// The label that names an object's tenant, unless [another](Provider::label) is chosen.
pub const TENANT_LABEL: &str = "trimtab.dev/tenant";

/// Keeps one [`ControllerSet`] running for each ProviderConfig.
///
/// # Guarantees
///
/// - The finalizer is stored before a set starts. It is removed once no object holds the tenant's
///   finalizers and the set has ended.
/// - A set starts only after every earlier set of that name has ended.
/// - A start that is slow, fails or panics holds up no other tenant.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Secret;
/// # use trimtab_controller::{Component, Operator, Result};
/// use trimtab_provider::{ControllerSet, Provider, ProviderConfig, Starter, Tenant};
///
/// # fn buckets(_: Secret) -> Component { unreachable!() }
/// struct Accounts;
///
/// impl Starter for Accounts {
///     type Config = ProviderConfig;
///
///     async fn start(&self, _: &ProviderConfig, tenant: &Tenant) -> Result<ControllerSet> {
///         let login = tenant.get_in::<Secret>("accounts", tenant.name()).await?;
///         Ok(tenant.controllers().with(buckets(login)))
///     }
/// }
///
/// # async fn run() -> Result<()> {
/// let provider = Provider::new(Accounts).reads::<Secret>().runs(buckets(Secret::default()));
/// Operator::new("buckets").with(provider).run(std::future::pending()).await
/// # }
/// ```
pub struct Provider<S> {
    starter: Arc<S>,
    specimens: Vec<Component>,
    readable: Vec<Kind>,
    finalizer: Option<String>,
    label: String,
    start_timeout: Duration,
    grace: Duration,
    sets: ControllerMap,
}

/// One run of a provider.
pub(crate) struct Running<S> {
    pub(crate) starter: Arc<S>,
    pub(crate) env: Env,
    pub(crate) finalizer: String,
    label: String,
    /// The kinds that tenants reconcile.
    pub(crate) parents: Arc<[Kind]>,
    pub(crate) readable: Arc<[Kind]>,
    pub(crate) start_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) sets: ControllerMap,
    /// The newest set of each name that has not ended.
    pub(crate) latest: DashMap<String, ControllerSet>,
    pub(crate) caught_up: OnceCell<()>,
    pub(crate) trigger: Trigger,
    pub(crate) supervisors: TaskTracker,
    pub(crate) abort: CancellationToken,
}

impl<S: Starter> Provider<S> {
    /// A provider that has declared nothing yet.
    pub fn new(starter: S) -> Self {
        Self {
            starter: Arc::new(starter),
            specimens: Vec::new(),
            readable: Vec::new(),
            finalizer: None,
            label: TENANT_LABEL.to_owned(),
            start_timeout: Duration::from_secs(60),
            grace: Duration::from_secs(20),
            sets: ControllerMap::default(),
        }
    }

    /// Declares that tenants run components like this one, which is itself never run. The RBAC
    /// and the CRDs follow from it, and so do the kinds that keep a tenant in use.
    #[must_use]
    pub fn runs(mut self, specimen: impl IntoComponent) -> Self {
        self.specimens.push(specimen.into());
        self
    }

    /// Declares a kind that the starter reads.
    #[must_use]
    pub fn reads<K: Typed>(mut self) -> Self {
        self.readable.push(Kind::of::<K>());
        self
    }

    /// The finalizer on ProviderConfigs; by default `OPERATOR.trimtab.dev/tenant`.
    #[must_use]
    pub fn finalizer(self, name: &str) -> Self {
        Self { finalizer: Some(name.to_owned()), ..self }
    }

    /// The label that names an object's tenant; by default [`TENANT_LABEL`].
    #[must_use]
    pub fn label(self, key: &str) -> Self {
        Self { label: key.to_owned(), ..self }
    }

    /// How long a start may take; a minute by default.
    #[must_use]
    pub fn start_timeout(self, timeout: Duration) -> Self {
        Self { start_timeout: timeout, ..self }
    }

    /// How long a set that is told to stop has before it is aborted; 20 seconds by default.
    #[must_use]
    pub fn grace_period(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Its sets, to look at or to stop. It adds and removes the entries itself.
    pub fn sets(&self) -> ControllerMap {
        self.sets.clone()
    }

    /// Runs by itself under an operator's `name`, without a Lease, until `shutdown` completes.
    /// Then it stops every set and leaves the finalizers.
    ///
    /// # Errors
    ///
    /// As [`Operator::run`].
    ///
    /// ```no_run
    /// # use trimtab_provider::{Provider, Starter};
    /// # async fn run(provider: Provider<impl Starter>, client: kube::Client) -> trimtab_controller::Result<()> {
    /// provider.run_alone("tenants", client, std::future::pending()).await
    /// # }
    /// ```
    pub async fn run_alone(
        self,
        name: &str,
        client: kube::Client,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let operator = Operator::new(name).client(client).leader_election(false);
        let operator = operator.drain_timeout(self.grace.saturating_add(Duration::from_secs(5)));
        operator.with(self).run(shutdown).await
    }

    fn tenant_needs(&self) -> Result<Needs> {
        let mut needs = Needs::default();
        for specimen in &self.specimens {
            needs.merge(specimen.as_ref().needs()?);
        }
        Ok(needs)
    }

    fn running(&self, env: &Env) -> Result<Arc<Running<S>>> {
        let mut parents = Vec::new();
        for (kind, _) in self.tenant_needs()?.parents {
            if !parents.contains(&kind) {
                parents.push(kind);
            }
        }
        Ok(Arc::new(Running {
            starter: self.starter.clone(),
            env: env.clone(),
            finalizer: (self.finalizer.clone())
                .unwrap_or_else(|| format!("{}.trimtab.dev/tenant", env.operator())),
            label: self.label.clone(),
            parents: parents.into(),
            readable: self.readable.clone().into(),
            start_timeout: self.start_timeout,
            grace: self.grace,
            sets: self.sets.clone(),
            latest: DashMap::new(),
            caught_up: OnceCell::new(),
            trigger: Trigger::default(),
            supervisors: TaskTracker::new(),
            abort: CancellationToken::new(),
        }))
    }
}

#[async_trait]
impl<S: Starter> Run for Provider<S> {
    fn needs(&self) -> Result<Needs> {
        if let Some(name) =
            self.finalizer.iter().chain([&self.label]).find(|it| !is_qualified_name(it))
        {
            return Err(Error::permanent(format!(
                "{name:?} cannot be a finalizer or a label's key; write it like example.com/tenant"
            )));
        }
        let mut own = Needs::default();
        own.parents.push((Kind::of::<S::Config>(), None));
        own.crds.push(S::Config::crd());
        own.inputs.clone_from(&self.readable);
        own.merge(self.tenant_needs()?);
        Ok(own)
    }

    async fn run(&self, env: Env) -> Result<()> {
        let running = self.running(&env)?;
        // Losing the Lease drops this future.
        let _abort_on_drop = running.abort.clone().drop_guard();
        // A standby has these warm when it takes over.
        running.parents.iter().for_each(|kind| drop(env.parents(kind)));
        let controller = Controller::new(Tenants(running.clone()));
        controller.triggered_by(running.trigger.clone()).run(env).await?;
        running.supervisors.close();
        running.supervisors.wait().await;
        Ok(())
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let (running, configs) = (self.running(&env)?, env.parents(&Kind::of::<S::Config>()));
        if !configs.synced().await? {
            return Err(trimtab_runtime::Error::NotServed(configs.kind().clone()).into());
        }
        let mut configs: Vec<_> = configs.all().iter().map(|config| config.object()).collect();
        configs.sort_by(|one, other| one.key().cmp(other.key()));
        let mut all = Vec::new();
        for config in configs {
            match running.preview(&config, only).await {
                Ok(previews) => all.extend(previews),
                Err(error) => {
                    let mut preview = Preview::new(config.key(), "");
                    preview.stop = Some(error);
                    all.push(preview);
                }
            }
        }
        Ok(all)
    }
}

impl<S: Starter> Running<S> {
    pub(crate) fn tenancy(&self, config: &Object) -> Result<Tenancy> {
        let key = config.key();
        if !is_label_value(&key.name) {
            return Err(Error::permanent(format!(
                "no label can name {key}; create it with a name of at most 63 characters"
            )));
        }
        let record = format!("{}.trimtab.dev/{}", self.env.operator(), key.kind.to_lowercase());
        Ok(Tenancy::new(&key.name, &self.label, &record))
    }

    async fn preview(&self, config: &Object, only: Option<&str>) -> Result<Vec<Preview>> {
        let env = self.env.for_tenant(&self.tenancy(config)?);
        let members = self.start(config, &env, &ControllerSet::new(), Arc::default(), true).await?;
        let components = members.into_iter().filter_map(|member| match member {
            Member::Component(component) => Some(component),
            Member::Task(_) => None,
        });
        let components: Vec<_> = components.collect();
        let previews = join_all(components.iter().map(|it| it.as_ref().preview(env.clone(), only)));
        Ok(previews.await.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

impl<S> fmt::Debug for Provider<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").field("label", &self.label).finish_non_exhaustive()
    }
}
