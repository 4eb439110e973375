use std::{fmt, marker::PhantomData, time::Duration};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::api::DynamicObject;
use trimtab_controller::{Result, Typed, internal::policy_rule};
use trimtab_core::{Action, Change, Impact, Lifetime, Mode, Readiness};
use trimtab_runtime::{Depth, Kind};

use crate::{
    Child, Context, External, Handle, IntoStep, Outputs, Parent, PodHooks, Step,
    callbacks::{Revise, StepCallbacks, StepKind},
    child::{parse, sealed::HasKind},
    graph::{ChildOptions, ExternalOptions, Node, Until, readiness_rule},
    pass::{
        action::ActionStep,
        children::{ChildStep, has_on_diff},
        external::{ExternalStep, records::CLUSTER_NAMESPACE},
        generate::Generator,
        stateful::{grow::GrowClaims, restart::Restart, scale_down::ScaleDown},
    },
    step::is_function,
};

/// Names a step, for [`Reconciler::add`](crate::Reconciler::add). `builder` is a `fn(&Parent)`, an
/// `async fn(Context)` or a [`Step`].
///
/// The name labels the step's children, and gives its condition the type `NameReady`. Renaming a
/// step relabels them and does nothing else.
///
/// ```
/// # use k8s_openapi::api::core::v1::Secret;
/// # use trimtab_reconciler::{Parent, Reconciler, step};
/// # fn wire<P: Parent>(app: &mut Reconciler<P>, password: fn(&P) -> Secret) {
/// app.add(step("login", password).create_once().keep());
/// # }
/// ```
pub fn step<P, D, S, Shape>(
    name: &str,
    builder: S,
) -> StepSpec<P, D, <S::Step as Step<P, D>>::Child>
where
    P: Parent,
    D: Send + 'static,
    S: IntoStep<P, D, Shape>,
{
    let step = builder.into_step(crate::step::Seal);
    let mut children = ChildOptions::default();
    children.kinds.extend(<S::Step as Step<P, D>>::Child::declared());
    children.policy.depth = if has_on_diff(&step) { Depth::Review } else { Depth::Quick };
    let kind = ChildStep { hooks: step, is_function: is_function::<Shape>(), revisers: Vec::new() };
    StepSpec::new(Node::new(name, Some(children)), kind)
}

/// Names a step that makes no children. `run` looks at how things are, and does what is needed
/// through [`Context::perform`]. It runs in every pass, and in `plan`.
///
/// The step is ready when `run` returns `Ok`. Nothing outside Kubernetes causes a pass, so give a
/// wait a [delay](trimtab_controller::Error::after), and poll with [`Context::requeue_after`].
///
/// ```
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Context, Parent, Reconciler, action};
/// # async fn has_schema() -> Result<bool> { Ok(true) }
/// # async fn create_schema() -> Result<()> { Ok(()) }
/// async fn schema<P: Parent>(cx: Context<P>) -> Result<()> {
///     if !has_schema().await? {
///         cx.perform("create the schema", create_schema()).await?;
///     }
///     Ok(())
/// }
/// # fn wire<P: Parent>(app: &mut Reconciler<P>) {
/// app.add(action("schema", schema));
/// # }
/// ```
pub fn action<P, D, F, Fut>(name: &str, run: F) -> StepSpec<P, D, ()>
where
    P: Parent,
    D: Send + 'static,
    F: Fn(Context<P, D>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    StepSpec::new(Node::new(name, None), ActionStep(run))
}

/// Names a step that keeps one thing outside the cluster: it is created, repaired, and deleted with
/// its parent or once it is no longer desired. The step observes it in every pass.
///
/// # Guarantees
///
/// The finalizer, and what it takes to find the thing again, are stored on the parent before the
/// thing is created. Only a thing with the parent's mark is updated or deleted.
///
/// ```
/// # use std::time::Duration;
/// # use trimtab_reconciler::{External, Parent, Reconciler, external};
/// # fn wire<P: Parent>(app: &mut Reconciler<P>, buckets: impl External<P>) {
/// app.add(external("assets", buckets).poll(Duration::from_secs(60)).keep());
/// # }
/// ```
pub fn external<P: Parent, D: Send + 'static, E: External<P, D>>(
    name: &str,
    thing: E,
) -> StepSpec<P, D, Outputs<E::Outputs>> {
    let mut node = Node::new(name, None);
    let poll = Duration::from_secs(300);
    node.external =
        Some(ExternalOptions { kind: E::KIND, poll, adopts: false, only_observes: false });
    // The uid of a Namespace goes into the marks.
    let mut rule = policy_rule("", "namespaces", &["get"]);
    if Kind::of::<P>().is_cluster_scoped() {
        rule.resource_names = Some(vec![CLUSTER_NAMESPACE.into()]);
        node.cluster_rules.push(rule);
    } else {
        node.rules.push(rule);
    }
    StepSpec::new(node, ExternalStep(thing))
}

/// Names a step that evicts the outdated Pods of the `OnDelete` StatefulSets of the step `sets`, one
/// at a time. It is ready when all are up to date and healthy.
///
/// # Guarantees
///
/// Broken Pods go first. No other is evicted while another Pod is down, so a bad version stops at
/// the first. Disruption budgets and `minReadySeconds` hold.
///
/// ```
/// # use k8s_openapi::api::apps::v1::StatefulSet;
/// # use trimtab_reconciler::{Parent, Reconciler, restart_pods, step};
/// # fn wire<P: Parent>(app: &mut Reconciler<P>, stateful_set: fn(&P) -> StatefulSet) {
/// let servers = app.add(step("servers", stateful_set));
/// app.add(restart_pods("restart", servers, ()));
/// # }
/// ```
pub fn restart_pods<P: Parent, D: Send + 'static>(
    name: &str,
    sets: Handle<StatefulSet>,
    hooks: impl PodHooks<P, D>,
) -> StepSpec<P, D, ()> {
    let mut node = Node::new(name, None);
    node.rules.push(policy_rule("", "pods/eviction", &["create"]));
    (node.evicts_for, node.operation_impact) = (Some(sets.id.index), Impact::Restart);
    StepSpec::new(node, Restart { step: sets.id.index, hooks }).after_applied(sets).reads::<Pod>()
}

/// A step and its options.
#[must_use = "pass it to `Reconciler::add`"]
pub struct StepSpec<P, D, K> {
    pub(crate) node: Node,
    pub(crate) callbacks: StepCallbacks<P, D>,
    child: PhantomData<fn() -> K>,
}

impl<P, D, K> StepSpec<P, D, K> {
    fn new(node: Node, kind: impl StepKind<P, D> + 'static) -> Self {
        let callbacks =
            StepCallbacks { when: None, keep_if: None, set_status: None, kind: Box::new(kind) };
        Self { node, callbacks, child: PhantomData }
    }

    /// Starts only when that step is ready, or switched off. Steps with no path between them run
    /// at the same time.
    pub fn after<Other>(mut self, step: Handle<Other>) -> Self {
        self.node.after.push((step.id, Until::Ready));
        self
    }

    /// Starts once that step has been applied, whether or not it is ready, and even if it holds a
    /// change or waits for an early stage. An action counts as applied when it succeeds or waits.
    pub fn after_applied<Other>(mut self, step: Handle<Other>) -> Self {
        self.node.after.push((step.id, Until::Applied));
        self
    }

    /// Runs only while `condition` holds. Otherwise its children, or its thing, are pruned.
    pub fn when(mut self, condition: impl Fn(&P) -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.when = Some(Box::new(condition));
        self
    }

    /// Declares a kind that it reads with [`Context::get`](crate::Context::get) or
    /// [`list`](crate::Context::list).
    pub fn reads<Input: Typed>(mut self) -> Self {
        self.node.inputs.push(Kind::of::<Input>());
        self
    }

    /// Stalls if it is not ready this long after the last change to its children or the parent, or
    /// its last eviction. It goes on if it gets there after all.
    pub fn ready_within(mut self, timeout: Duration) -> Self {
        self.node.timeout = Some(timeout);
        self
    }

    /// Declares the impact of all that it updates, replaces, deletes or performs, where trimtab
    /// cannot judge that. It never lowers an impact.
    pub fn impact(mut self, impact: Impact) -> Self {
        self.node.operation_impact = self.node.operation_impact.max(impact);
        self.impact_if(impact, |_| true)
    }

    /// The same, for the updates, replacements and deletes that `applies` picks.
    ///
    /// ```
    /// # use trimtab_core::Impact;
    /// # use trimtab_reconciler::StepSpec;
    /// # fn wire<P, D, K>(step: StepSpec<P, D, K>) -> StepSpec<P, D, K> {
    /// step.impact_if(Impact::Restart, |change| change.touches("/spec/version"))
    /// # }
    /// ```
    pub fn impact_if(
        mut self,
        impact: Impact,
        applies: impl Fn(&Change) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.node.impacts.push((impact, Box::new(applies)));
        self
    }

    /// The type of its condition.
    pub fn condition(mut self, type_: &str) -> Self {
        type_.clone_into(&mut self.node.condition);
        self
    }
}

impl<P, D, K: Child> StepSpec<P, D, K> {
    /// Declares the kinds of its `DynamicObject` children. One that is not served yet has no
    /// objects, and is watched once it is.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = impl Into<Kind>>) -> Self {
        for kind in kinds.into_iter().map(Into::into) {
            if !self.node.children.kinds.contains(&kind) {
                self.node.children.kinds.push(kind);
            }
        }
        self
    }

    /// Switches the step off while the cluster does not serve its kind, and on again when it does.
    pub fn if_served(mut self) -> Self {
        self.node.children.is_optional = true;
        self
    }

    /// Judges its children by this rule, and not by the default one for their kind.
    pub fn ready_when(mut self, rule: impl Fn(&K) -> Readiness + Send + Sync + 'static) -> Self {
        self.node.children.readiness = Some(readiness_rule(rule));
        self
    }

    /// Takes each child for ready as soon as it exists.
    pub fn ready_when_exists(mut self) -> Self {
        self.node.children.readiness = Some(Box::new(|_| Ok(Readiness::Ready)));
        self
    }

    /// How it tells an existing child from a changed one.
    pub fn classify(mut self, mode: Mode) -> Self {
        self.node.children.policy.mode = mode;
        self
    }

    /// Makes each child once and leaves its content alone from then on, as for a generated password.
    pub fn create_once(mut self) -> Self {
        self.node.children.policy.create_once = true;
        self
    }

    /// Updates a child only if it is still the version that the plan saw, and otherwise runs the pass
    /// again. For content that is decided from the live child, where another's edit must not be lost.
    pub fn update_if_unchanged(mut self) -> Self {
        self.node.children.policy.update_if_unchanged = true;
        self
    }

    /// Never deletes its children: not with their parent, and not when they are no longer desired.
    /// A parent re-created under the same name takes them back.
    pub fn keep(mut self) -> Self {
        self.node.children.policy.lifetime = Lifetime::Kept;
        self
    }

    /// Takes over an existing object that belongs to nobody.
    pub fn adopt(mut self) -> Self {
        self.node.children.policy.adopt = true;
        self
    }

    /// Deletes a child and creates it anew when an immutable field changes, once the server has
    /// accepted a dry-run of the new one.
    pub fn replace(mut self) -> Self {
        self.node.children.policy.replace = true;
        self
    }

    /// Leaves a field to another manager, such as `/spec/replicas` to an autoscaler. The desired
    /// value is used on creation only.
    pub fn leave(mut self, pointer: &str) -> Self {
        self.node.children.policy.left.push(pointer.to_owned());
        self
    }
}

impl<P: Parent, D: Send + 'static, K: Child> StepSpec<P, D, K> {
    /// Has `generator` fill in each child that is missing, and leaves its content alone from then
    /// on. The step's builder gives the child without that content. The generator never runs in
    /// `plan`, and runs again when the builder gives the annotation
    /// [`ROTATION`](trimtab_core::names::ROTATION) a new value.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # use trimtab_controller::Result;
    /// # use trimtab_reconciler::{Context, Parent, Reconciler, step};
    /// # fn random() -> String { String::new() }
    /// async fn password<P>(_: Context<P>, secret: Secret) -> Result<Secret> {
    ///     Ok(Secret { string_data: Some([("password".into(), random())].into()), ..secret })
    /// }
    /// # fn wire<P: Parent>(app: &mut Reconciler<P>, empty_secret: fn(&P) -> Secret) {
    /// app.add(step("login", empty_secret).generate(password).keep());
    /// # }
    /// ```
    pub fn generate<F, Fut>(self, generator: F) -> Self
    where
        F: Fn(Context<P, D>, K) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<K>> + Send,
    {
        // Nothing can make the same content again.
        let is_lost = |change: &Change| change.action() == Action::Delete;
        self.impact_if(Impact::Destroy, is_lost)
            .create_once()
            .revised_by(Generator(generator, PhantomData), true)
    }

    /// Sets fields of the parent's status from the step's live children, ready or not, at the end
    /// of every pass.
    pub fn set_status(
        mut self,
        edit: impl Fn(&mut P::Status, &[K]) + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.set_status = Some(Box::new(move |cx, children| {
            let children = parse(children)?;
            cx.set_status(|status| edit(status, &children))
        }));
        self
    }

    fn growing_claims(mut self) -> Self {
        self.node.rules.push(policy_rule("", "persistentvolumeclaims", &["patch"]));
        // Where admission checks it, changing a Pod's owners takes the right to delete the Pod.
        self.node.rules.push(policy_rule("", "pods", &["patch", "delete"]));
        // First, so that no Pod is drained for a change that is then refused.
        self.reads::<PersistentVolumeClaim>().reads::<Pod>().revised_by(GrowClaims, true)
    }

    /// A reviser works from the dry-run, and must not have a change planned anew behind its back.
    fn revised_by(mut self, reviser: impl Revise<P, D> + 'static, is_first: bool) -> Self {
        self.node.children.policy.depth = Depth::Review;
        if let Some(revisers) = self.callbacks.kind.revisers() {
            revisers.insert(if is_first { 0 } else { revisers.len() }, Box::new(reviser));
        }
        self
    }
}

impl<P: Parent, D: Send + 'static> StepSpec<P, D, StatefulSet> {
    /// When a claim template asks for more storage, expands the claims and then replaces the
    /// StatefulSet around its Pods. A shrink, or a claim that cannot expand, stalls the step and
    /// changes nothing.
    pub fn grow_claims(self) -> Self {
        self.growing_claims()
    }

    /// Scales down one Pod at a time, each after [`PodHooks::before_removal`], and a healthy one
    /// only while those that stay are healthy. The rest of the StatefulSet's change does not wait.
    pub fn scale_down_with(self, hooks: impl PodHooks<P, D>) -> Self {
        self.reads::<Pod>().revised_by(ScaleDown(hooks), false)
    }
}

impl<P: Parent, D: Send + 'static> StepSpec<P, D, DynamicObject> {
    /// Grows the claims of the StatefulSets among its children, as a step of that kind can.
    pub fn grow_claims(self) -> Self {
        self.growing_claims()
    }
}

impl<P: Parent, D: Send + 'static, O: Clone + 'static> StepSpec<P, D, Outputs<O>> {
    /// How often its thing is observed when nothing else calls for a pass; every five minutes by
    /// default, less up to a tenth.
    pub fn poll(self, period: Duration) -> Self {
        self.with_external(|options| options.poll = period)
    }

    /// Never deletes its thing. A parent re-created under the same name takes it back.
    pub fn keep(self) -> Self {
        self.keep_if(|_| true)
    }

    /// The same, if `condition` holds when the thing would be deleted.
    pub fn keep_if(mut self, condition: impl Fn(&P) -> bool + Send + Sync + 'static) -> Self {
        self.callbacks.keep_if = Some(Box::new(condition));
        self
    }

    /// Takes over an existing thing that has no parent's mark.
    pub fn adopt(self) -> Self {
        self.with_external(|options| options.adopts = true)
    }

    /// Only reads its thing, whoever's it is, and waits while there is none.
    pub fn observe_only(self) -> Self {
        self.with_external(|options| options.only_observes = true)
    }

    /// Sets fields of the parent's status from the step's outputs, at the end of every pass that
    /// has observed its thing.
    pub fn set_status(mut self, edit: impl Fn(&mut P::Status, &O) + Send + Sync + 'static) -> Self {
        self.callbacks.set_status = Some(Box::new(move |cx, _| {
            let outputs = cx.published().outputs(cx.step());
            outputs.map_or(Ok(()), |outputs| cx.set_status(|status| edit(status, &outputs)))
        }));
        self
    }

    fn with_external(mut self, edit: impl FnOnce(&mut ExternalOptions)) -> Self {
        self.node.external.as_mut().map(edit);
        self
    }
}

impl<P, D, K> fmt::Debug for StepSpec<P, D, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StepSpec({})", self.node.name)
    }
}
