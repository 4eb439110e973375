use std::{any::Any, fmt, marker::PhantomData};

use trimtab_controller::{Pass, Result, internal::PassExt};
use trimtab_core::Object;

use crate::{
    Child, Context, Handle, Outputs, Parent,
    child::to_objects,
    graph::{Graph, StepId},
};

/// Builds a [`Context`] without a cluster, to call a step's hooks in a unit test.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use trimtab_controller::Result;
/// # use trimtab_reconciler::{Fixture, Parent};
/// # async fn test<App: Parent>(app: App, settings: ConfigMap) -> Result<()> {
/// let mut fixture = Fixture::<App>::new(app);
/// fixture.input(&settings)?;
/// let cx = fixture.context()?;
/// assert!(cx.get::<ConfigMap>("missing").await.unwrap_err().is_wait());
/// # Ok(()) }
/// ```
pub struct Fixture<P, D = ()> {
    parent: P,
    graph: Graph,
    inputs: Vec<Object>,
    /// The children of each earlier step.
    steps: Vec<Vec<Object>>,
    outputs: Vec<(usize, Box<dyn Any + Send + Sync>)>,
    own_children: Vec<Object>,
    data: PhantomData<fn() -> D>,
}

impl<P: Parent, D: Default + Send + 'static> Fixture<P, D> {
    /// For this parent, which is put in the namespace `default` if it needs one and has none.
    pub fn new(mut parent: P) -> Self {
        if !trimtab_runtime::Kind::of::<P>().is_cluster_scoped() {
            parent.meta_mut().namespace.get_or_insert_with(|| "default".to_owned());
        }
        Self {
            parent,
            graph: Graph::new(),
            inputs: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            own_children: Vec::new(),
            data: PhantomData,
        }
    }

    /// An object for `get` and `list` to find, by default in the parent's namespace.
    ///
    /// # Errors
    ///
    /// If it has no name.
    pub fn input<K: Child>(&mut self, input: &K) -> Result<&mut Self> {
        let mut input = Object::from_typed(input)?;
        if input.key().namespace.is_none()
            && !K::declared().is_some_and(|kind| kind.is_cluster_scoped())
        {
            input.set_namespace(self.parent.meta().namespace.as_deref());
        }
        self.inputs.push(input);
        Ok(self)
    }

    /// Stands in for an earlier step that has these children.
    ///
    /// # Errors
    ///
    /// If one has no name.
    pub fn step<K: Child>(&mut self, children: &[K]) -> Result<Handle<K>> {
        self.steps.push(to_objects(children)?);
        Ok(Handle::new(StepId { graph: self.graph.id, index: self.steps.len() - 1 }))
    }

    /// Stands in for an earlier [external](crate::external) step that has these outputs.
    pub fn external<O: Send + Sync + 'static>(&mut self, outputs: O) -> Handle<Outputs<O>> {
        self.outputs.push((self.steps.len(), Box::new(outputs)));
        self.steps.push(Vec::new());
        Handle::new(StepId { graph: self.graph.id, index: self.steps.len() - 1 })
    }

    /// An object for [`own_children`](Context::own_children) to find.
    ///
    /// # Errors
    ///
    /// If it has no name.
    pub fn own_child<K: Child>(&mut self, child: &K) -> Result<&mut Self> {
        self.own_children.push(Object::from_typed(child)?);
        Ok(self)
    }

    /// The context. Its client refuses every request.
    ///
    /// # Errors
    ///
    /// If the parent has no name.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn context(self) -> Result<Context<P, D>> {
        let pass = Pass::fixed(Object::from_typed(&self.parent)?, self.inputs);
        let cx = Context::new(self.graph.into(), self.parent, pass, Vec::new(), Default::default());
        for (step, children) in self.steps.into_iter().enumerate() {
            cx.published().set_children(Some(step), children);
        }
        for (step, outputs) in self.outputs {
            cx.published().set_outputs(Some(step), outputs);
        }
        cx.published().set_children(None, self.own_children);
        Ok(cx)
    }
}

impl<P, D> fmt::Debug for Fixture<P, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fixture").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
