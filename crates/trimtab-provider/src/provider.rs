use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::CustomResourceExt;
use trimtab_controller::{
    Component, Controller, Error, IntoComponent, Needs, Operator, Preview, Result, Typed,
    internal::{Declaration, Env, Run, empty_preview, policy_rule},
};
use trimtab_core::internal::text::is_qualified_name;
use trimtab_runtime::Kind;

use crate::{
    ControllerMap, Starter,
    pass::Tenants,
    supervisor::{Options, Supervisor},
};

/// The label that names an object's tenant, unless [another](Provider::label) is chosen.
pub const TENANT_LABEL: &str = "trimtab.dev/tenant";

/// Keeps one [`ControllerSet`](crate::ControllerSet) running for each ProviderConfig.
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
    /// The rules for direct calls of the client.
    needs: Needs,
    options: Options,
}

impl<S: Starter> Provider<S> {
    /// A provider that has declared nothing yet.
    pub fn new(starter: S) -> Self {
        let options = Options {
            readable: Vec::new(),
            finalizer: None,
            label: TENANT_LABEL.to_owned(),
            start_timeout: Duration::from_secs(60),
            grace: Duration::from_secs(20),
            sets: ControllerMap::default(),
        };
        Self { starter: Arc::new(starter), specimens: Vec::new(), needs: Needs::default(), options }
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
        self.options.readable.push(Kind::of::<K>());
        self
    }

    /// Adds to the generated RBAC, for direct calls of a tenant's client.
    #[must_use]
    pub fn rule(mut self, group: &str, resource: &str, verbs: &[&str]) -> Self {
        self.needs.rules.push(policy_rule(group, resource, verbs));
        self
    }

    /// As [`rule`](Self::rule), but across the cluster even if the operator keeps to some namespaces.
    #[must_use]
    pub fn cluster_rule(mut self, group: &str, resource: &str, verbs: &[&str]) -> Self {
        self.needs.cluster_rules.push(policy_rule(group, resource, verbs));
        self
    }

    /// The finalizer on ProviderConfigs; by default `OPERATOR.trimtab.dev/tenant`.
    #[must_use]
    pub fn finalizer(mut self, name: &str) -> Self {
        self.options.finalizer = Some(name.to_owned());
        self
    }

    /// The label that names an object's tenant; by default [`TENANT_LABEL`].
    #[must_use]
    pub fn label(mut self, key: &str) -> Self {
        self.options.label = key.to_owned();
        self
    }

    /// How long a start may take; a minute by default.
    #[must_use]
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.options.start_timeout = timeout;
        self
    }

    /// How long a set that is told to stop has before it is aborted; 20 seconds by default.
    #[must_use]
    pub fn grace_period(mut self, grace: Duration) -> Self {
        self.options.grace = grace;
        self
    }

    /// Its sets, to look at or to stop. It adds and removes the entries itself.
    pub fn sets(&self) -> ControllerMap {
        self.options.sets.clone()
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
        let operator =
            operator.drain_timeout(self.options.grace.saturating_add(Duration::from_secs(5)));
        operator.with(self).run(shutdown).await
    }

    /// What the tenants' components declare.
    fn specimens(&self) -> Result<Declaration> {
        let mut all = Declaration::default();
        for specimen in &self.specimens {
            all.merge(specimen.as_ref().declare()?);
        }
        Ok(all)
    }

    fn supervisor(&self, env: &Env) -> Result<Arc<Supervisor<S>>> {
        let kinds = self.specimens()?.parents.into_iter().map(|(kind, _)| kind);
        Ok(Arc::new(Supervisor::new(self.starter.clone(), self.options.clone(), kinds, env)))
    }
}

#[async_trait]
impl<S: Starter> Run for Provider<S> {
    fn declare(&self) -> Result<Declaration> {
        let Options { finalizer, label, readable, .. } = &self.options;
        if let Some(name) = finalizer.iter().chain([label]).find(|it| !is_qualified_name(it)) {
            return Err(Error::permanent(format!(
                "{name:?} cannot be a finalizer or a label's key; write it like example.com/tenant"
            )));
        }
        let mut own = Declaration { needs: self.needs.clone(), ..Declaration::default() };
        own.parents.push((Kind::of::<S::Config>(), None));
        own.needs.crds.push(S::Config::crd());
        own.needs.inputs.clone_from(readable);
        own.merge(self.specimens()?);
        Ok(own)
    }

    async fn run(&self, env: Env) -> Result<()> {
        let supervisor = self.supervisor(&env)?;
        // Losing the Lease drops this future.
        let _abort_on_drop = supervisor.abort.clone().drop_guard();
        let controller = Controller::new(Tenants(supervisor.clone()));
        controller.triggered_by(supervisor.trigger.clone()).run(env).await?;
        supervisor.env.tasks.drained().await;
        Ok(())
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let (supervisor, kind) = (self.supervisor(&env)?, Kind::of::<S::Config>());
        let configs = (env.parents)(&kind);
        if !configs.store().synced().await? {
            return Err(trimtab_runtime::Error::NotServed(kind).into());
        }
        let mut configs: Vec<_> = configs.all().iter().map(|config| config.object()).collect();
        configs.sort_by(|one, other| one.key().cmp(other.key()));
        let mut all = Vec::new();
        for config in configs {
            all.extend(supervisor.preview(&config, only).await.unwrap_or_else(|error| {
                let mut preview = empty_preview(config.key(), "");
                preview.stop = Some(error);
                vec![preview]
            }));
        }
        Ok(all)
    }
}

impl<S> fmt::Debug for Provider<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").field("label", &self.options.label).finish_non_exhaustive()
    }
}
