use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;
use trimtab_controller::{
    Component, Controller, Needs, Pass, Reconcile, Result, Trigger, Typed,
    internal::{only_building, policy_rule, polling, with_steps},
};
use trimtab_core::Readiness;
use trimtab_runtime::Kind;

use crate::{
    Child, Handle, Hooks, Limits, Parent, StepSpec,
    callbacks::Callbacks,
    graph::{Graph, readiness_rule},
    pass::{self, State},
};

/// The steps that make the children of a parent `P`. The hooks of one pass share a `D`, which
/// starts as its default.
///
/// ```no_run
/// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
/// # use trimtab_controller::Operator;
/// # use trimtab_reconciler::{Parent, Reconciler, step};
/// # async fn run<WebApp: Parent>(config_map: fn(&WebApp) -> ConfigMap, deployment: fn(&WebApp) -> Deployment) {
/// let mut app = Reconciler::<WebApp>::new();
/// let config = app.add(step("config", config_map));
/// app.add(step("workload", deployment).after(config));
/// Operator::new("webapp").with(app).main().await;
/// # }
/// ```
pub struct Reconciler<P, D = ()> {
    pub(crate) graph: Graph,
    pub(crate) callbacks: Callbacks<P, D>,
    trigger: Trigger,
    timeout: Option<Duration>,
}

// With the bounds on the function, the compiler shows the note of `Parent` for a wrong type.
impl<P, D> Reconciler<P, D> {
    /// A reconciler without steps yet.
    pub fn new() -> Self
    where
        P: Parent,
        D: Default + Send + 'static,
    {
        Self {
            graph: Graph::new(),
            callbacks: Callbacks::new(),
            trigger: Trigger::default(),
            timeout: None,
        }
    }
}

impl<P: Parent, D: Default + Send + 'static> Reconciler<P, D> {
    /// Adds a step, and returns the handle by which later ones wait for it and read its children.
    pub fn add<K>(&mut self, step: StepSpec<P, D, K>) -> Handle<K> {
        self.callbacks.steps.push(step.callbacks);
        Handle::new(self.graph.add(step.node))
    }

    /// Sets the hooks for the parent as a whole.
    pub fn hooks(&mut self, hooks: impl Hooks<P, D>) -> &mut Self {
        (self.callbacks.hooks, self.callbacks.has_hooks) = (Box::new(hooks), true);
        self
    }

    /// Declares a kind that those hooks read.
    pub fn reads<K: Typed>(&mut self) -> &mut Self {
        self.graph.needs.inputs.push(Kind::of::<K>());
        self
    }

    /// Declares a kind that the delete hook makes with [`Context::ensure`](crate::Context::ensure).
    pub fn makes<K: Typed>(&mut self) -> &mut Self {
        self.graph.needs.children.push(Kind::of::<K>());
        self
    }

    /// Keeps pruning a kind that no step makes any more.
    pub fn retired<K: Typed>(&mut self) -> &mut Self {
        self.retired_kind(Kind::of::<K>())
    }

    /// As [`retired`](Self::retired), for a kind without a Rust type.
    pub fn retired_kind(&mut self, kind: impl Into<Kind>) -> &mut Self {
        self.graph.needs.retired.push(kind.into());
        self
    }

    /// Adds to the generated RBAC, for direct calls of the client.
    pub fn rule(&mut self, group: &str, resource: &str, verbs: &[&str]) -> &mut Self {
        self.graph.needs.rules.push(policy_rule(group, resource, verbs));
        self
    }

    /// As [`rule`](Self::rule), but across the cluster even if the operator keeps to some namespaces.
    pub fn cluster_rule(&mut self, group: &str, resource: &str, verbs: &[&str]) -> &mut Self {
        self.graph.needs.cluster_rules.push(policy_rule(group, resource, verbs));
        self
    }

    /// Judges every child of one kind by this rule, unless its step has its own.
    pub fn ready_when<K: Typed + Child>(
        &mut self,
        rule: impl Fn(&K) -> Readiness + Send + Sync + 'static,
    ) -> &mut Self {
        self.graph.readiness.insert(0, (Kind::of::<K>(), readiness_rule(rule)));
        self
    }

    /// The field manager; by default the operator's name. It is half the proof that a child is
    /// ours, so after changing it, [`take_over_from`](Self::take_over_from) the old one.
    pub fn field_manager(&mut self, name: &str) -> &mut Self {
        self.graph.manager = Some(name.to_owned());
        self
    }

    /// Takes over the desired objects that this field manager has written and no other parent
    /// controls, with all their fields: the children of an operator that this one replaces.
    pub fn take_over_from(&mut self, field_manager: &str) -> &mut Self {
        self.graph.former_managers.push(field_manager.to_owned());
        self
    }

    /// Gives every parent this finalizer, so that its children are deleted step by step in reverse
    /// order. Otherwise a parent gets `trimtab.dev/FIELD-MANAGER`, and only where there is cleanup
    /// that the garbage collector cannot do.
    pub fn finalizer(&mut self, name: &str) -> &mut Self {
        self.graph.finalizer = Some(name.to_owned());
        self
    }

    /// How long one pass may take before it is cut off; five minutes by default. Waiting for
    /// readiness happens between passes, and does not count.
    pub fn pass_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// How hard its [external](crate::external) steps may call each outside system.
    pub fn limits(&mut self, limits: Limits) -> &mut Self {
        self.graph.limits = limits;
        self
    }

    /// A handle that queues parents from outside Kubernetes.
    pub fn trigger(&self) -> Trigger {
        self.trigger.clone()
    }
}

impl<P: Parent, D: Default + Send + 'static> Default for Reconciler<P, D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P, D> fmt::Debug for Reconciler<P, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.graph.steps.iter().map(|step| &step.name)).finish()
    }
}

impl<P: Parent, D: Default + Send + 'static> From<Reconciler<P, D>> for Component {
    fn from(reconciler: Reconciler<P, D>) -> Self {
        let (poll, outline) = (reconciler.graph.poll(), reconciler.graph.outline());
        let only_builds = reconciler.callbacks.only_build();
        let steps = Steps { graph: reconciler.graph.into(), callbacks: reconciler.callbacks };
        let controller =
            with_steps(Controller::new(steps), outline).triggered_by(reconciler.trigger);
        let controller = poll.into_iter().fold(only_building(controller, only_builds), polling);
        reconciler.timeout.into_iter().fold(controller, Controller::pass_timeout).into()
    }
}

struct Steps<P, D> {
    graph: Arc<Graph>,
    callbacks: Callbacks<P, D>,
}

impl<P: Parent, D: Default + Send + 'static> Reconcile for Steps<P, D> {
    type Parent = P;
    type State = State;

    async fn reconcile(&self, parent: P, state: &State, pass: Pass) -> Result<()> {
        pass::run(&self.graph, &self.callbacks, parent, state, pass).await
    }

    fn needs(&self) -> Result<Needs> {
        self.graph.check()?;
        let mut needs = self.graph.needs.clone();
        needs.crds.push(P::crd());
        Ok(needs)
    }

    fn blank_status(&self) -> Value {
        serde_json::to_value(P::Status::default()).unwrap_or_default()
    }

    fn field_manager(&self) -> Option<&str> {
        self.graph.manager.as_deref()
    }
}
