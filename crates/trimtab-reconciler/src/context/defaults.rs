use std::collections::{BTreeMap, HashSet};

use trimtab_controller::{Error, Result, internal::PassExt};
use trimtab_core::{Action, Change, Object, Plan, Readiness, names};
use trimtab_runtime::{
    Convergence, Depth, Error as RuntimeError, Kind, Policy,
    internal::{confirming, unwanted_among, with_memory},
};

use crate::{
    Child, Context, Parent,
    child::to_objects,
    decide::{
        apply::{needs_finalizer, needs_fresh_parent},
        report::{PROGRESSING, require_ready},
    },
    graph::{ChildOptions, PRUNE, TEARDOWN},
};

/// What the hooks do by default, for an override to call.
impl<P: Parent, D: Send + 'static> Context<P, D> {
    /// Compares `desired` with the live children. The plan's deletes are those of this step's
    /// children that it no longer desires; they happen at the end of the pass, unless another step
    /// desires the object or a hook [skips](Change::skip) them.
    ///
    /// # Errors
    ///
    /// If a child is malformed, rejected, or someone else's.
    pub async fn plan(&self, desired: Vec<Object>) -> Result<Plan> {
        self.plan_against(desired, &[]).await
    }

    /// As [`plan`](Self::plan), with these live objects in place of the watched ones of the same
    /// identity. They still have to be provably ours, or adoptable.
    ///
    /// # Errors
    ///
    /// As [`plan`](Self::plan).
    pub async fn plan_against(&self, desired: Vec<Object>, live: &[Object]) -> Result<Plan> {
        let keys: HashSet<_> = desired.iter().map(|object| object.key().clone()).collect();
        let is_own = |kind: &Kind| self.options().is_none_or(|it| it.kinds.contains(kind));
        let convergence = self.convergence(is_own);
        let retry = self.pass().is_preview().then(|| desired.clone());
        let mut plan = match (convergence.plan_against(desired, live).await, retry) {
            (Err(error), Some(desired)) if is_forbidden(&error) => {
                self.notes().is_local = true;
                self.convergence(is_own).plan_against(desired, live).await?
            }
            (plan, _) => plan?,
        };
        if self.step.is_some() {
            let is_desired = |key: &_| keys.contains(key) || self.published().is_claimed(key);
            let graph = self.graph();
            let is_pruned = |live: &Object| {
                graph.step_of(live) == self.step && !graph.keeps(self.owner(), live)
            };
            let unwanted = unwanted_among(&convergence, is_desired, is_pruned).await?;
            self.notes().proposed_deletes =
                unwanted.with(Action::Delete).map(|change| change.key().clone()).collect();
            plan.extend(unwanted);
        }
        plan.entries_mut().iter_mut().for_each(|change| self.declare_impact(change));
        Ok(plan)
    }

    /// Carries out the plan's creates, updates and replacements, and returns them with what was stored.
    ///
    /// # Errors
    ///
    /// If any fails. The others of its rank are still made and reported.
    pub async fn apply(&self, plan: Plan) -> Result<Plan> {
        let (pass, owner, mut policy) = (self.pass(), self.owner(), self.policy());
        policy.replace |= plan.has(Action::Replace)
            && plan.with(Action::Replace).all(|it| self.notes().replaceable.contains(it.key()));
        if !pass.parent().is_terminating() {
            if needs_finalizer(owner, &policy, &plan) {
                self.add_finalizer().await?;
            }
            if plan.to_apply().next().is_some() {
                Box::pin(pass.confirm_parent(needs_fresh_parent(owner, &policy, &plan))).await?;
            }
        }
        // As `apply` would return it, without the cost of a convergence in each quiet pass.
        if !plan.has_changes() {
            return Ok(plan.into_iter().filter(|change| change.desired().is_some()).collect());
        }
        // Boxed, or every pass would move the large state of writes that few of them make.
        let applied = Box::pin(self.convergence_under(policy, |_| true).apply(plan)).await;
        applied.done.changed().for_each(|change| pass.changed(self.step_name(), change));
        self.notes().has_changed |= applied.done.has_changes();
        applied.result?;
        Ok(applied.done)
    }

    /// As [`apply`](Self::apply), for children whose order is only known from the parent: a stage
    /// is written once all lower ones are [ready](Self::readiness), with no change held.
    ///
    /// # Errors
    ///
    /// Waits at the first stage that is not ready, so nothing of this step's kinds is pruned until
    /// the last one is. Fails if a write or a child does.
    ///
    /// ```
    /// # use trimtab_controller::Result;
    /// # use trimtab_core::Plan;
    /// # use trimtab_reconciler::{Context, Parent};
    /// async fn canary_first(cx: &Context<impl Parent>, plan: Plan) -> Result<Plan> {
    ///     cx.apply_in_stages(plan, |change| !change.key().name.ends_with("-canary")).await
    /// }
    /// ```
    pub async fn apply_in_stages<S: Ord>(
        &self,
        plan: Plan,
        stage: impl Fn(&Change) -> S,
    ) -> Result<Plan> {
        let (mut done, mut stages) = (Plan::default(), BTreeMap::<_, Plan>::new());
        for change in plan.into_iter().filter(|change| change.desired().is_some()) {
            stages.entry(stage(&change)).or_default().extend([change]);
        }
        while let Some((_, plan)) = stages.pop_first() {
            let applied = self.apply(plan).await?;
            self.require_ready(&applied).await?;
            let mut keys = applied.entries().iter().map(Change::key);
            if !stages.is_empty()
                && let Some(key) = keys.find(|key| self.published().held.contains(key))
            {
                let wait = Error::wait(format!("the later stages wait for the change of {key}"));
                return Err(wait.with_reason(PROGRESSING));
            }
            done.extend(applied);
        }
        Ok(done)
    }

    /// Judges a live child: by its step's rule, else by the reconciler's for its kind, else by the
    /// default one.
    ///
    /// # Errors
    ///
    /// If it does not fit the rule's type, or what the default rule needs cannot be read.
    pub async fn readiness(&self, child: &Object) -> Result<Readiness> {
        let of_step = self.options().and_then(|options| options.readiness.as_ref());
        let of_kind = self.graph().readiness.iter().find(|(kind, _)| kind.describes(child));
        match of_step.or(of_kind.map(|(_, rule)| rule)) {
            _ if child.is_terminating() => Ok(Readiness::Terminating),
            Some(rule) => rule(child),
            None => Ok(self.pass().cluster().readiness(child).await?),
        }
    }

    /// Deletes a child, if it is provably this parent's and neither kept nor protected.
    ///
    /// # Errors
    ///
    /// If the server refuses.
    pub async fn delete(&self, child: &Object) -> Result<()> {
        if self.convergence(|_| true).delete(child).await? {
            let mut change = Change::delete(child.clone());
            self.declare_impact(&mut change);
            self.pass().changed(self.step_name(), &change);
        } else {
            self.notes().undeletable.insert(child.key().clone());
        }
        Ok(())
    }

    /// For the parent's delete hook: makes these objects, such as a backup Job, and returns them
    /// once they are ready. They go with the parent. In a namespace that is being deleted nothing
    /// can be made, so it returns none and the teardown goes on.
    ///
    /// # Errors
    ///
    /// Waits until they are ready. Fails if one fails, or if their kind is not declared with
    /// [`makes`](crate::Reconciler::makes).
    ///
    /// ```
    /// # use k8s_openapi::api::batch::v1::{Job, JobSpec};
    /// # use trimtab_controller::Result;
    /// # use trimtab_reconciler::{Context, Parent};
    /// async fn back_up(cx: &Context<impl Parent>, spec: JobSpec) -> Result<()> {
    ///     let job = Job { metadata: cx.metadata("-backup"), spec: Some(spec), status: None };
    ///     cx.ensure(vec![job]).await.map(drop)
    /// }
    /// ```
    pub async fn ensure<K: Child>(&self, children: Vec<K>) -> Result<Vec<K>> {
        let parent = self.pass().parent();
        if !parent.is_terminating() || self.step.is_some() {
            return Err(Error::permanent(
                "`ensure` is for the parent's delete hook; elsewhere, use a step",
            ));
        }
        if parent.finalizers().any(|finalizer| finalizer == "foregroundDeletion") {
            return Err(Error::wait("the garbage collector is still deleting every child"));
        }
        let desired = self.locate(to_objects(&children)?).await?;
        let done = match self.apply(self.plan(desired).await?).await {
            Err(error) if error.downcast_ref().is_some_and(is_namespace_terminating) => {
                return Ok(Vec::new());
            }
            done => done?,
        };
        self.require_ready(&done).await?;
        let live = done.entries().iter().filter_map(Change::outcome);
        Ok(live.map(Object::parse).collect::<Result<_, _>>()?)
    }

    async fn require_ready(&self, done: &Plan) -> Result<()> {
        let mut states = Vec::new();
        for change in done.entries() {
            states.push(match change.outcome() {
                Some(child) => (change.key(), self.readiness(child).await?),
                None => (change.key(), Readiness::Missing),
            });
        }
        states.sort_by_key(|(key, _)| *key);
        require_ready(&states)
    }

    pub(crate) async fn add_finalizer(&self) -> Result<()> {
        self.pass().add_finalizer(&self.graph().finalizer(self.owner().manager())).await
    }

    fn options(&self) -> Option<&ChildOptions> {
        Some(&self.node()?.children)
    }

    pub(crate) fn policy(&self) -> Policy {
        self.options().map_or_else(Policy::default, |options| options.policy.clone())
    }

    pub(crate) fn step_name(&self) -> &str {
        let other = if self.pass().parent().is_terminating() { TEARDOWN } else { PRUNE };
        self.step.map_or(other, |step| &self.graph().steps[step].name)
    }

    /// Checks each desired object's kind and gives it its final identity.
    pub(crate) async fn locate(&self, desired: Vec<Object>) -> Result<Vec<Object>> {
        let kinds = self.options().map_or(&self.graph().needs.children, |options| &options.kinds);
        if let Some(stray) =
            desired.iter().find(|object| !kinds.iter().any(|kind| kind.describes(object)))
        {
            let (key, api_version) = (stray.key(), stray.api_version());
            let line = match self.step {
                Some(_) => format!(".kinds([Kind::new({api_version:?}, {:?})])", key.kind),
                None => format!(".makes::<{}>()", key.kind),
            };
            return Err(Error::permanent(format!(
                "{key} is of a kind that is not declared; add `{line}`"
            )));
        }
        let located = self.convergence(|_| true).locate(desired).await?;
        let scope = self.pass().scope();
        match located.iter().find(|object| !scope.includes(object.key().namespace.as_deref())) {
            Some(stray) => Err(Error::permanent(format!(
                "{} is outside the operator's namespaces; add its namespace with --namespace",
                stray.key()
            ))),
            None => Ok(located),
        }
    }

    /// A convergence under this step's policy, over the declared kinds that `wanted` accepts.
    pub(crate) fn convergence(&self, wanted: impl Fn(&Kind) -> bool) -> Convergence {
        self.convergence_under(self.policy(), wanted)
    }

    /// Plans `change` again under `policy`, for `desired` in place of what it desired.
    pub(crate) async fn replan(
        &self,
        change: &mut Change,
        desired: Object,
        policy: Policy,
    ) -> Result<()> {
        let live = Vec::from_iter(change.live().cloned());
        let convergence = self.convergence_under(policy, |_| true);
        let plan = convergence.plan_against(vec![desired], &live).await?;
        plan.into_iter().for_each(|planned| *change = planned);
        self.declare_impact(change);
        Ok(())
    }

    pub(crate) fn declare_impact(&self, change: &mut Change) {
        self.graph().declare_impact(self.step, change);
    }

    fn convergence_under(&self, mut policy: Policy, wanted: impl Fn(&Kind) -> bool) -> Convergence {
        let (shared, pass) = (&self.shared, self.pass());
        policy.former_managers.clone_from(&shared.graph.former_managers);
        policy.namespace.clone_from(&pass.parent().key().namespace);
        policy.labels = vec![
            (names::OPERATOR.into(), pass.operator().into()),
            (names::STEP.into(), self.step_name().into()),
        ];
        if self.pass().is_preview() {
            policy.depth = if self.notes().is_local { Depth::Local } else { Depth::Preview };
        } else if pass.is_paced() {
            // Only the server can tell for certain what restarts.
            policy.depth = Depth::Review;
        }
        let live = shared.live.iter().filter(|store| wanted(store.kind())).cloned().collect();
        let convergence =
            Convergence::new(pass.cluster().clone(), shared.owner.clone(), live, policy);
        let is_real = !pass.is_preview() && !pass.is_trial();
        with_memory(
            if is_real { confirming(convergence) } else { convergence },
            shared.memory.dry_runs.clone(),
            pass.children().map(|(_, writer)| writer),
        )
    }
}

fn is_forbidden(error: &RuntimeError) -> bool {
    error.each().iter().any(|error| matches!(error, RuntimeError::Forbidden { .. }))
}

fn is_namespace_terminating(error: &RuntimeError) -> bool {
    error.each().iter().all(|error| matches!(error, RuntimeError::NamespaceTerminating(_)))
}
