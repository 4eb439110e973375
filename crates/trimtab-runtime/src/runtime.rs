use async_trait::async_trait;
use trimtab_core::Object;

use crate::{
    ApplyOptions, DeleteOptions, Kind, Kubernetes, Relation, Result, Watch, apply::Expect,
    delete::remove, read::as_kind, watch,
};

/// How [`Runtime::import`] imports.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    show_secrets: bool,
}

impl ImportOptions {
    /// Whether a Secret keeps its values. Without them its manifest cannot be applied.
    #[must_use]
    pub fn show_secrets(self, show_secrets: bool) -> Self {
        Self { show_secrets }
    }
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for crate::Kubernetes {}
}

/// What can be done to one object of any kind. [`Object::from_typed`] and [`Object::parse`]
/// convert from and to Rust types.
///
/// A namespace that is left out is the client's default one, and is ignored for a cluster-scoped
/// kind. [`Kubernetes`] is the one implementation; tests use it on a real API server.
///
/// # Cancel safety
///
/// Dropping a future abandons its request, which the server may still carry out.
///
/// ```no_run
/// # use trimtab_runtime::{ApplyOptions, DeleteOptions, ImportOptions, Kind, Kubernetes, Runtime};
/// # async fn move_knobs(cluster: Kubernetes) -> trimtab_runtime::Result<()> {
/// let (maps, options) = (Kind::new("v1", "ConfigMap"), ImportOptions::default());
/// if let Some(mut knobs) = cluster.import(&maps, Some("shop"), "knobs", &options).await? {
///     knobs.set_namespace(Some("yard"));
///     cluster.apply(knobs, &ApplyOptions::new("mover")).await?;
///     cluster.delete(&maps, Some("shop"), "knobs", &DeleteOptions::default()).await?;
/// }
/// assert!(cluster.read(&maps, Some("shop"), "knobs").await?.is_none());
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Runtime: sealed::Sealed + Send + Sync {
    /// Creates or updates by server-side apply, and returns what is stored; for a dry-run, what
    /// would be. It takes its fields from other managers and asks no questions about ownership:
    /// that is [`Convergence`](crate::Convergence)'s job.
    async fn apply(&self, object: Object, options: &ApplyOptions) -> Result<Object>;

    /// The object; `None` if it is missing or its kind is not served. One that is served only at
    /// other versions is [`Error::NotServed`](crate::Error::NotServed).
    async fn read(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>>;

    /// As [`read`](Self::read), without `managedFields`, the uid, versions and timestamps.
    async fn read_without_bookkeeping(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>> {
        Ok(self.read(kind, namespace, name).await?.map(Object::without_bookkeeping))
    }

    /// The object as a manifest: see [`trimtab_core::import`]. It writes nothing.
    async fn import(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        options: &ImportOptions,
    ) -> Result<Option<Object>> {
        let manifest = self.read(kind, namespace, name).await?.as_ref().map(trimtab_core::import);
        Ok(manifest.map(|it| if options.show_secrets { it } else { it.redacted() }))
    }

    /// Watches the object, which need not exist yet, and what its built-in relations lead to.
    ///
    /// | From | To |
    /// |---|---|
    /// | Deployment | its ReplicaSets, and their Pods |
    /// | StatefulSet, DaemonSet | its ControllerRevisions and Pods |
    /// | CronJob | its Jobs, and their Pods |
    /// | Service | its EndpointSlices |
    /// | Namespace | its default ServiceAccount |
    ///
    /// ```no_run
    /// # use futures::TryStreamExt;
    /// # use trimtab_runtime::{Kind, Kubernetes, Runtime, Sighting};
    /// # async fn run(cluster: Kubernetes) -> trimtab_runtime::Result<()> {
    /// let mut watch = cluster.watch(&Kind::new("apps/v1", "Deployment"), None, "web").await?;
    /// while let Some(sighting) = watch.try_next().await? {
    ///     if let Sighting::Gone(key) = sighting {
    ///         println!("{key} is gone");
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    async fn watch(&self, kind: &Kind, namespace: Option<&str>, name: &str) -> Result<Watch>;

    /// Watches the objects that stand in `relation` to `object` as it is given.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use trimtab_runtime::{Kind, Kubernetes, Relation, Runtime};
    /// # fn run(cluster: Kubernetes, job: trimtab_core::Object) {
    /// let pods = Relation::owned(Kind::new("v1", "Pod")).expect(3, Duration::from_secs(60));
    /// let watch = cluster.watch_related(&job, pods);
    /// # }
    /// ```
    fn watch_related(&self, object: &Object, relation: Relation) -> Watch;

    /// Deletes the object. One that is missing already is no error.
    async fn delete(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<()>;
}

#[async_trait]
impl Runtime for Kubernetes {
    async fn apply(&self, object: Object, options: &ApplyOptions) -> Result<Object> {
        self.apply_object(object, options, Expect::Anything).await
    }

    async fn read(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Object>> {
        let Some(served) = self.serving(kind).await? else { return Ok(None) };
        let found = self.get(&served, &self.key(&served, namespace, name)).await?;
        found.map(|object| as_kind(kind, object)).transpose()
    }

    async fn watch(&self, kind: &Kind, namespace: Option<&str>, name: &str) -> Result<Watch> {
        let namespaced =
            self.discover(kind).await?.map_or(!kind.is_cluster_scoped(), |it| it.namespaced);
        let namespace = namespace.unwrap_or(self.client().default_namespace());
        Ok(watch::named(
            self,
            vec![(kind.clone(), kind.key(namespaced.then_some(namespace), name))],
        ))
    }

    fn watch_related(&self, object: &Object, relation: Relation) -> Watch {
        watch::related(self, object, relation)
    }

    async fn delete(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<()> {
        let Some(served) = self.serving(kind).await? else { return Ok(()) };
        remove(self, &served, &self.key(&served, namespace, name), options).await.map(drop)
    }
}
