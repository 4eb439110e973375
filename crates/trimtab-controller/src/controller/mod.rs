//! The loop for one kind of parent.

pub(crate) mod isolate;
mod pace;
mod wiring;
mod worker;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::task::JoinSet;
use trimtab_core::ObjectKey;
use trimtab_runtime::Kind;

use self::worker::Worker;
use crate::{Env, Error, Needs, Pass, Preview, Result, Run, Trigger, Typed};

/// Makes the world match one parent.
///
/// ```
/// # use k8s_openapi::api::core::v1::Namespace;
/// # use trimtab_controller::{Controller, Operator, Pass, Reconcile, Result};
/// struct Greeter;
///
/// impl Reconcile for Greeter {
///     type Parent = Namespace;
///     type State = ();
///
///     async fn reconcile(&self, namespace: Namespace, _: &(), _: Pass) -> Result<()> {
///         println!("hello, {:?}", namespace.metadata.name);
///         Ok(())
///     }
/// }
///
/// let operator = Operator::new("greeter").with(Controller::new(Greeter));
/// ```
pub trait Reconcile: Send + Sync + 'static {
    /// The kind that it reconciles.
    type Parent: Typed;

    /// What it keeps in memory about one parent. A parent re-created under the same name starts
    /// with a new one.
    type State: Default + Send + Sync + 'static;

    /// One pass. It is called for terminating parents too, but not for paused ones, and never
    /// twice at once for one parent. It runs on a thread of its own, so that a panic, a hang or
    /// blocking code costs this parent alone.
    fn reconcile(
        &self,
        parent: Self::Parent,
        state: &Self::State,
        pass: Pass,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The kinds that it makes and reads.
    ///
    /// # Errors
    ///
    /// If it is put together wrongly.
    fn needs(&self) -> Result<Needs> {
        Ok(Needs::default())
    }

    /// Whether the parent's status has the fields of [`Status`](crate::Status), and they are this
    /// controller's to write. By default that is so for custom resources, and not for built-in kinds.
    fn writes_conditions(&self) -> bool {
        !Kind::of::<Self::Parent>().key(None, "").is_built_in()
    }

    /// The status of a parent that has none yet, for a CRD that requires some of its fields.
    #[doc(hidden)]
    fn blank_status(&self) -> Value {
        Value::Null
    }

    /// The field manager, if it is not the operator's name.
    fn field_manager(&self) -> Option<&str> {
        None
    }
}

/// Calls a [`Reconcile`] whenever a parent, one of its children or one of its inputs changes, and
/// reports each pass in the parent's status and events.
pub struct Controller<R> {
    reconcile: Arc<R>,
    trigger: Trigger,
    timeout: Duration,
}

impl<R: Reconcile> Controller<R> {
    /// A controller whose passes may take five minutes.
    pub fn new(reconcile: R) -> Self {
        Self {
            reconcile: Arc::new(reconcile),
            trigger: Trigger::default(),
            timeout: Duration::from_secs(300),
        }
    }

    /// How long a pass may take before it is cut off and reported.
    #[must_use]
    pub fn pass_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets `trigger` queue parents.
    #[must_use]
    pub fn triggered_by(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }
}

#[async_trait]
impl<R: Reconcile> Run for Controller<R> {
    fn needs(&self) -> Result<Needs> {
        let mut needs = self.reconcile.needs()?;
        needs
            .parents
            .push((Kind::of::<R::Parent>(), self.reconcile.field_manager().map(str::to_owned)));
        needs.reported.extend(self.reconcile.writes_conditions().then(Kind::of::<R::Parent>));
        Ok(needs)
    }

    async fn run(&self, env: Env) -> Result<()> {
        let worker = Arc::new(Worker::new(self, env.clone())?);
        let _wiring = wiring::connect(&worker, &self.trigger);
        let Some(warm) = env.stopping.run_until_cancelled(worker.warm_up()).await else {
            return Ok(());
        };
        warm?;
        if !env.lead().await {
            return Ok(());
        }

        let (queue, metrics) = (&worker.queue, &worker.metrics);
        let _workers = isolate::Counted::new(&metrics.workers, env.concurrency);
        let mut passes = JoinSet::new();
        let mut depth = isolate::Counted::new(&metrics.depth, 0);
        loop {
            depth.set(queue.depth());
            tokio::select! {
                biased;
                () = env.stopping() => break,
                Some(_) = passes.join_next() => {}
                (key, waited) = queue.next(), if passes.len() < env.concurrency => {
                    metrics.adds.inc();
                    metrics.queue_time.observe(waited.as_secs_f64());
                    passes.spawn(tracing::instrument::WithSubscriber::with_current_subscriber(env.tasks.track_future(worker.clone().serve(key))));
                }
                () = tokio::time::sleep(Duration::from_secs(1)), if passes.len() >= env.concurrency => {}
            }
        }
        while passes.join_next().await.is_some() {}
        Ok(())
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let worker = Worker::new(self, env.clone())?;
        if !worker.parents.synced().await? {
            return Err(Error::from(trimtab_runtime::Error::NotServed(Kind::of::<R::Parent>())));
        }
        let is_named = |key: &ObjectKey| match only.map(|only| only.split_once('/').ok_or(only)) {
            None => true,
            Some(Ok((namespace, name))) => {
                key.namespace.as_deref() == Some(namespace) && key.name == name
            }
            Some(Err(name)) => key.name == name,
        };
        let mut parents = worker.parents.all();
        parents.retain(|parent| is_named(&parent.key()));
        parents.sort_by_cached_key(|parent| parent.key());
        let previews = stream::iter(parents).map(|parent| worker.preview(parent.object()));
        Ok(previews.buffered(env.concurrency).concat().await)
    }
}

impl<R> fmt::Debug for Controller<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Controller<{}>", std::any::type_name::<R>())
    }
}
