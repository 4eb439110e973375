use kube::core::Selector;
use trimtab_controller::{Error, Result, Typed, internal::PassExt};
use trimtab_core::{Object, internal::ownership::is_restored, names};
use trimtab_runtime::{Kind, internal::owned_or_restored};

use crate::{Child, Context, Handle, Outputs, Parent, child::parse};

/// Reading. Whatever `get` and `list` read, found or not, reconciles the parent again when it
/// changes. Their kinds must be declared with [`reads`](crate::StepSpec::reads).
impl<P: Parent, D: Send + 'static> Context<P, D> {
    /// An input in the parent's namespace, or a cluster-scoped one.
    ///
    /// # Errors
    ///
    /// Waits if it does not exist, and fails if it cannot be read.
    pub async fn get<K: Typed>(&self, name: &str) -> Result<K> {
        self.pass().get(name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub async fn get_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<K> {
        self.pass().get_in(namespace, name).await
    }

    /// As [`get`](Self::get), for an input that may be missing.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.pass().get_opt(name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.pass().get_opt_in(namespace, name).await
    }

    /// The inputs with these labels in the parent's namespace, or anywhere if it has none, by name.
    ///
    /// # Errors
    ///
    /// If they cannot be read.
    pub async fn list<K: Typed>(&self, selector: impl Into<Selector>) -> Result<Vec<K>> {
        self.list_in(self.pass().parent().key().namespace.as_deref(), selector).await
    }

    /// The same in another namespace, or with `None` in all that the operator watches.
    ///
    /// # Errors
    ///
    /// If they cannot be read.
    pub async fn list_in<K: Typed>(
        &self,
        namespace: Option<&str>,
        selector: impl Into<Selector>,
    ) -> Result<Vec<K>> {
        self.pass().reader().list(namespace, selector.into()).await
    }

    /// The live children of an earlier step, by namespace and name. In `plan` they are what that
    /// step would leave. Until that step has run, they include those that a backup has restored in
    /// the parent's namespace.
    ///
    /// # Errors
    ///
    /// If this step does not come [`after`](crate::StepSpec::after) that one.
    pub async fn children<K: Child>(&self, step: Handle<K>) -> Result<Vec<K>> {
        parse(&self.live_children(self.earlier(step, "children")?).await?)
    }

    /// What an earlier [external](crate::external) step has observed of its thing in this pass.
    ///
    /// # Errors
    ///
    /// If this step does not come [`after`](crate::StepSpec::after) that one. It waits while there
    /// is no such thing, as in the `plan` of its create.
    pub fn outputs<O: Clone + 'static>(&self, step: Handle<Outputs<O>>) -> Result<O> {
        let index = self.earlier(step, "outputs")?;
        let name = self.graph().steps.get(index).map_or("", |node| &node.name);
        let outputs = self.published().outputs(Some(index));
        outputs.ok_or_else(|| Error::wait(format!("step {name} has no outputs yet")))
    }

    /// The index of a step whose children or outputs this one may read.
    fn earlier<K>(&self, step: Handle<K>, what: &str) -> Result<usize> {
        let (graph, index) = (self.graph(), step.id.index);
        if step.id.graph != graph.id {
            return Err(Error::permanent(
                "the handle is of another reconciler; use one that this reconciler's `add` returned",
            ));
        }
        if self.step.is_some_and(|own| own != index && !graph.follows(own, index)) {
            let other = &graph.steps[index].name;
            return Err(Error::permanent(format!(
                "it reads the {what} of step {other}; add `.after({other})`"
            )));
        }
        Ok(index)
    }

    /// This step's own live children, by namespace and name, as its last write left them. A child
    /// is among them from the pass that applies it, so the first pass of a renamed step finds none.
    ///
    /// # Errors
    ///
    /// In the parent's hooks, or if they are no `K`.
    pub async fn own_children<K: Child>(&self) -> Result<Vec<K>> {
        let mut children = self.own_objects().await?;
        if let Some(kind) = K::declared() {
            children.retain(|child| kind.includes(child.key()));
        }
        parse(&children)
    }

    pub(crate) async fn own_objects(&self) -> Result<Vec<Object>> {
        match self.step {
            Some(step) => self.live_children(step).await,
            None => self.published().children(None).ok_or_else(|| {
                Error::permanent("`own_children` is for a step; elsewhere, use `children(handle)`")
            }),
        }
    }

    pub(crate) async fn live_children(&self, index: usize) -> Result<Vec<Object>> {
        if let Some(children) = self.published().children(Some(index)) {
            return Ok(children);
        }
        let graph = self.graph();
        let convergence = self.convergence(|kind| graph.steps[index].children.kinds.contains(kind));
        let mut live = owned_or_restored(&convergence, |_| false).await?;
        live.retain(|child| graph.step_of(child) == Some(index) && !self.may_be_copy(child));
        Ok(live)
    }

    /// Whether the cluster is known not to serve `kind`, which is that of a child.
    pub(crate) async fn is_unserved(&self, kind: &Kind) -> bool {
        let Some(store) = self.shared.live.iter().find(|it| it.kind() == kind) else {
            return false;
        };
        matches!(store.synced().await, Ok(false))
    }

    /// Whether an object with the parent's marks is more likely a copy than a restored child. A
    /// hook must see the latter, or it would generate a password or choose a name anew.
    fn may_be_copy(&self, live: &Object) -> bool {
        let parent = self.pass().parent();
        let is_tracked = live.value()["metadata"]["managedFields"].is_array();
        is_restored(self.owner(), live)
            && (live.key().namespace != parent.key().namespace
                || (is_tracked && live.label(names::OWNER) == parent.uid()))
    }

    /// The child of an earlier step that makes one.
    ///
    /// # Errors
    ///
    /// As [`children`](Self::children), and waits if there is none.
    pub async fn child<K: Child>(&self, step: Handle<K>) -> Result<K> {
        let first = self.children(step).await?.into_iter().next();
        let name = self.graph().steps.get(step.id.index).map_or("", |node| &node.name);
        first.ok_or_else(|| Error::wait(format!("step {name} has no child")))
    }
}
