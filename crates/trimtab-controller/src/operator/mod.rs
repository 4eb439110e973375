//! The process around the controllers.

#[cfg(feature = "cli")]
mod chart;
#[cfg(feature = "cli")]
mod command;
mod crds;
mod lease;
mod manifests;
mod plan;
mod probes;
mod rbac;
mod run;

use std::{fmt, sync::Arc, time::Duration};

use kube::{Client, core::Selector};
use tokio::net::TcpListener;
use trimtab_core::{internal::text::is_label_value, names::is_domain};
use trimtab_runtime::Scope;

#[cfg(feature = "cli")]
pub use self::command::OperatorArgs;
pub use self::{manifests::Install, rbac::grant};
use crate::{
    Component, Error, IntoComponent, Result,
    needs::Declaration,
    rollout::Budget,
    server::{Installation, Server, WebhookFlags},
};

/// Runs controllers as one process, which shares its watches, its Lease and its metrics.
///
/// ```no_run
/// # use trimtab_controller::{Component, Operator, Result};
/// # async fn run(controller: Component) -> Result<()> {
/// let stop = async { tokio::signal::ctrl_c().await.unwrap_or(()) };
/// Operator::new("kilns").with(controller).namespaces(["yard"]).run(stop).await
/// # }
/// ```
pub struct Operator {
    name: Arc<str>,
    components: Vec<Component>,
    client: Option<Client>,
    scope: Scope,
    selector: Selector,
    concurrency: usize,
    resync: Duration,
    elect: bool,
    lease_duration: Duration,
    lease_namespace: Option<String>,
    drain: Duration,
    listener: Option<TcpListener>,
    webhook_flags: WebhookFlags,
    /// The installation's name, where that is not to follow from the scope.
    installed_as: Option<String>,
    default_status: bool,
    printer_columns: bool,
    budget: Option<Budget>,
    restart_deadline: Duration,
}

impl Operator {
    /// An operator without controllers yet.
    ///
    /// The name is stored in the cluster: it labels the children and is the default field
    /// manager. Under another name, the operator no longer knows its children.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            components: Vec::new(),
            client: None,
            scope: Scope::default(),
            selector: Selector::default(),
            concurrency: 16,
            resync: Duration::from_secs(3600),
            elect: true,
            lease_duration: Duration::from_secs(15),
            lease_namespace: None,
            drain: Duration::from_secs(25),
            listener: None,
            webhook_flags: WebhookFlags::default(),
            installed_as: None,
            default_status: false,
            printer_columns: false,
            budget: None,
            restart_deadline: Duration::from_secs(600),
        }
    }

    /// Adds a reconciler, a controller, a syncer's driver, a provider or webhooks.
    #[must_use]
    pub fn with(mut self, component: impl IntoComponent) -> Self {
        self.components.push(component.into());
        self
    }

    /// Uses this client, and not the current kubeconfig or the Pod's service account.
    #[must_use]
    pub fn client(self, client: Client) -> Self {
        Self { client: Some(client), ..self }
    }

    /// Works only in these namespaces.
    #[must_use]
    pub fn namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { scope: Scope::namespaces(namespaces), ..self }
    }

    /// Works only on the parents with these labels.
    #[must_use]
    pub fn selector(self, selector: Selector) -> Self {
        Self { selector, ..self }
    }

    /// How many passes each controller runs at once; 16 by default.
    #[must_use]
    pub fn concurrency(self, passes: usize) -> Self {
        Self { concurrency: passes, ..self }
    }

    /// How often a parent is checked when nothing calls for it; hourly by default.
    #[must_use]
    pub fn resync(self, period: Duration) -> Self {
        Self { resync: period, ..self }
    }

    /// Whether it must hold a Lease to work. It must by default.
    #[must_use]
    pub fn leader_election(self, elect: bool) -> Self {
        Self { elect, ..self }
    }

    /// How long standbys wait for a silent leader; 15 seconds by default.
    #[must_use]
    pub fn lease_duration(self, duration: Duration) -> Self {
        Self { lease_duration: duration, ..self }
    }

    /// Where the Lease is; by default in the client's namespace.
    #[must_use]
    pub fn lease_namespace(self, namespace: &str) -> Self {
        Self { lease_namespace: Some(namespace.to_owned()), ..self }
    }

    /// How long work gets to finish at shutdown; 25 seconds by default.
    #[must_use]
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { drain: timeout, ..self }
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` here.
    #[must_use]
    pub fn serve(self, listener: TcpListener) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// Whether a new parent has `status.observedGeneration: -1`, by a default in its CRD. Without
    /// it, Helm and Flux take the parent for ready until its first pass has ended. Off by default.
    #[must_use]
    pub fn default_status(self, default_status: bool) -> Self {
        Self { default_status, ..self }
    }

    /// Whether the parents' CRDs get the columns `Ready`, `Reason` and `Age`, and `Message` for
    /// `kubectl get -o wide`, beside their own. Off by default.
    #[must_use]
    pub fn printer_columns(self, printer_columns: bool) -> Self {
        Self { printer_columns, ..self }
    }

    /// Paces the restarts that a new build causes: one parent goes first, and then this many at a
    /// time, each once an earlier one is ready. Edits, repairs and deletions are not held back. Off
    /// by default, and only for reconcilers.
    #[must_use]
    pub fn max_restarting(self, parents: usize) -> Self {
        Self { budget: Some(Budget::Parents(parents)), ..self }
    }

    /// The same, for a share of all parents. It is rounded down, to no less than one.
    #[must_use]
    pub fn max_restarting_percent(self, percent: u8) -> Self {
        Self { budget: Some(Budget::Percent(percent)), ..self }
    }

    /// How long a parent has to become ready after a paced restart, before the rollout stops; ten
    /// minutes by default.
    #[must_use]
    pub fn restart_deadline(self, deadline: Duration) -> Self {
        Self { restart_deadline: deadline, ..self }
    }

    fn server(&self) -> Option<&dyn Server> {
        self.components.iter().find_map(|component| component.0.server())
    }

    fn installation(&self, declared: &Declaration, namespace: &str) -> Installation {
        Installation {
            operator: self.name.to_string(),
            name: (self.installed_as.clone())
                .unwrap_or_else(|| lease::lease_name(&self.name, &self.scope, &self.selector)),
            namespace: namespace.to_owned(),
            scope: self.scope.clone(),
            selector: self.selector.clone(),
            parents: declared.parents.iter().map(|(kind, _)| kind.clone()).collect(),
            flags: self.webhook_flags.clone(),
        }
    }

    /// Checks how the operator is put together, and sums up what its components need.
    fn declare(&self) -> Result<Declaration> {
        let fail = |problem: String| Err(Error::permanent(problem));
        let is_label = |name: &str| is_domain(name) && is_label_value(name) && !name.contains('.');
        let mut names = self.scope.names().chain([&*self.name]).chain(self.installed_as.as_deref());
        if let Some(name) = names.find(|name| !is_label(name)) {
            return fail(format!(
                "{name:?} cannot name an operator or a namespace; use at most 63 of a-z, 0-9 and '-'"
            ));
        }
        if self.concurrency == 0
            || self.resync.is_zero()
            || !(1..=86_400).contains(&self.lease_duration.as_secs())
        {
            return fail("the concurrency and the resync must be above 0, and the Lease last from 1s to a day".into());
        }
        if self.budget.is_some_and(|budget| !budget.is_valid()) || self.restart_deadline.is_zero() {
            return fail(
                "allow at least 1 parent, or 1% to 100%, to restart, with a deadline above 0"
                    .into(),
            );
        }
        trimtab_runtime::parse_selector(&self.selector.to_string())?;
        match self.components.iter().filter(|it| it.0.server().is_some()).count() {
            0 if self.webhook_flags != WebhookFlags::default() => {
                return fail(
                    "this operator has no webhooks; leave out the options for them".into(),
                );
            }
            2.. => {
                return fail(
                    "an operator serves one `Webhooks`; put all rules and versions there".into(),
                );
            }
            _ => {}
        }
        let mut all = Declaration::default();
        for component in &self.components {
            let new = component.0.declare()?;
            if let Some(kind) =
                new.with_conditions.iter().find(|kind| all.with_conditions.contains(kind))
            {
                return fail(format!(
                    "two controllers would fight over the conditions of {kind}; put their steps in one reconciler"
                ));
            }
            let manager = |it: &Option<String>| it.clone().unwrap_or(self.name.to_string());
            let is_taken = |(kind, name): &&(_, _)| {
                all.parents.iter().any(|it| it.0 == *kind && manager(&it.1) == manager(name))
            };
            if let Some((kind, _)) = new.parents.iter().find(is_taken) {
                return fail(format!(
                    "two controllers of {kind} share a field manager, and would prune each other's children; \
                     give one its own with `.field_manager(…)`"
                ));
            }
            all.merge(new);
        }
        if self.budget.is_some() && all.outlines.iter().all(|outline| outline.steps.is_empty()) {
            return fail("only a reconciler's restarts can be paced, and this operator has none; leave out --max-restarting".into());
        }
        Ok(all)
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator")
            .field("name", &self.name)
            .field("scope", &self.scope)
            .finish_non_exhaustive()
    }
}
