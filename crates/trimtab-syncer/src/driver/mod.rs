//! Runs a syncer inside an operator: a controller for the syncs, and a garbage collector beside it.

mod gc;
mod identity;
mod pass;
mod schedule;
mod shared;
mod source;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use trimtab_controller::{
    Controller, Error, Needs, Preview, Result, Trigger, Typed,
    internal::{Declaration, Env, Run, policy_rule},
};
use trimtab_runtime::Kind;

pub use self::source::{Context, Failure, Keep, Source};
use self::{
    gc::Collector,
    identity::Identity,
    pass::Syncs,
    schedule::GcSchedule,
    shared::{Shared, Timing},
};
use crate::Syncer;

/// Runs a [`Syncer`] for every object of one kind, inside an
/// [`Operator`](trimtab_controller::Operator) or for a tenant.
///
/// # Guarantees
///
/// - The finalizer is stored before the first sync. It is removed once a collection has succeeded
///   that began after the object was deleted or stopped being ours.
/// - A collection runs at the start, periodically and after changes. It never runs from an
///   unsynced cache, and never at the same time as a sync.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Service;
/// # use trimtab_controller::{Error, Operator, Result};
/// # use trimtab_syncer::{Driver, IngressSyncer, Source, SyncController};
/// # async fn run<C: SyncController<Error = Error>>(cloud: C, ingresses: impl Source<IngressSyncer<C>>) -> Result<()> {
/// let driver = Driver::new("edge", IngressSyncer::new(cloud), ingresses).reads::<Service>();
/// Operator::new("balancers").with(driver).run(std::future::pending()).await
/// # }
/// ```
pub struct Driver<S, R> {
    instance: String,
    syncer: Arc<S>,
    source: Arc<R>,
    needs: Needs,
    timing: Timing,
    previews: bool,
    writes_conditions: bool,
}

impl<S: Syncer<SyncError: Failure, GcError: Failure>, R: Source<S>> Driver<S, R> {
    /// `instance` tells this driver from every other with the same operator's name: in this cluster,
    /// even under another selector, and in any that shares the outside system. It is stored in the
    /// finalizer and in the mark: under another name, the driver no longer knows its things.
    pub fn new(instance: &str, syncer: S, source: R) -> Self {
        let timing = Timing {
            timeout: Duration::from_secs(120),
            resync: Duration::from_secs(300),
            gc_period: Duration::from_secs(600),
            gc_quiet: Duration::from_secs(1),
            gc_latest: Duration::from_secs(30),
        };
        let (syncer, source) = (Arc::new(syncer), Arc::new(source));
        let (needs, previews, writes_conditions) = Default::default();
        Self {
            instance: instance.to_owned(),
            syncer,
            source,
            needs,
            timing,
            previews,
            writes_conditions,
        }
    }

    /// Declares a kind that the source reads.
    #[must_use]
    pub fn reads<K: Typed>(mut self) -> Self {
        self.needs.inputs.push(Kind::of::<K>());
        self
    }

    /// Adds to the generated RBAC, for direct calls of [`Context::client`].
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

    /// Has `plan` show what [`Syncer::preview`] says, and which objects' things would be collected.
    /// The source's `claims` and `state` then run in `plan` too, so they must only read.
    #[must_use]
    pub fn previews(self) -> Self {
        Self { previews: true, ..self }
    }

    /// Reports each sync of our objects in the conditions `Ready`, `Reconciling` and `Stalled`. Their
    /// status must be or flatten [`Status`](trimtab_controller::Status).
    #[must_use]
    pub fn conditions(self) -> Self {
        Self { writes_conditions: true, ..self }
    }

    /// How long a sync or a collection may take before it is cut off; two minutes by default.
    #[must_use]
    pub fn pass_timeout(mut self, timeout: Duration) -> Self {
        self.timing.timeout = timeout;
        self
    }

    /// How often every object is synced, to repair drift outside; five minutes by default.
    #[must_use]
    pub fn resync(mut self, period: Duration) -> Self {
        self.timing.resync = period;
        self
    }

    /// How often a collection runs when nothing calls for one; ten minutes by default.
    #[must_use]
    pub fn gc_period(mut self, period: Duration) -> Self {
        self.timing.gc_period = period;
        self
    }

    /// A collection that is called for waits until there has been no change for `quiet`, but no
    /// longer than `latest`; one and 30 seconds by default.
    #[must_use]
    pub fn gc_delay(mut self, quiet: Duration, latest: Duration) -> Self {
        (self.timing.gc_quiet, self.timing.gc_latest) = (quiet, latest);
        self
    }

    fn shared(&self, env: &Env) -> Arc<Shared<S, R>> {
        let objects = (env.parents)(&Kind::of::<R::Resource>());
        Arc::new(Shared {
            syncer: self.syncer.clone(),
            source: self.source.clone(),
            timing: self.timing,
            writes_conditions: self.writes_conditions,
            identity: Identity::new(env, &self.instance, &*objects),
            env: env.clone(),
            objects,
            schedule: GcSchedule::default(),
            trigger: Trigger::default(),
        })
    }

    fn syncs(&self, shared: &Arc<Shared<S, R>>) -> Controller<Syncs<S, R>> {
        let syncs = Controller::new(Syncs { shared: shared.clone(), needs: self.needs.clone() });
        syncs.pass_timeout(self.timing.timeout).triggered_by(shared.trigger.clone())
    }
}

#[async_trait]
impl<S: Syncer<SyncError: Failure, GcError: Failure>, R: Source<S>> Run for Driver<S, R> {
    fn declare(&self) -> Result<Declaration> {
        identity::check(&self.instance)?;
        let Timing { timeout, resync, gc_period, .. } = self.timing;
        if [timeout, resync, gc_period].iter().any(Duration::is_zero) {
            return Err(Error::permanent(
                "a driver's timeout, resync and gc_period must be above 0",
            ));
        }
        let parents = vec![(Kind::of::<R::Resource>(), Some(identity::manager(&self.instance)))];
        let with_conditions = Vec::from_iter(self.writes_conditions.then(Kind::of::<R::Resource>));
        Ok(Declaration {
            parents,
            with_conditions,
            needs: self.needs.clone(),
            ..Declaration::default()
        })
    }

    async fn run(&self, env: Env) -> Result<()> {
        let shared = self.shared(&env);
        let (syncs, trigger) = (self.syncs(&shared), shared.trigger.clone());
        let resyncs = env.tasks.until_stopping(async {
            loop {
                tokio::time::sleep(self.timing.resync).await;
                trigger.queue_all();
            }
        });
        let beside = async { Ok(tokio::join!(Collector::run(shared), resyncs)) };
        tokio::try_join!(syncs.run(env.clone()), beside).map(drop)
    }

    async fn preview(&self, env: Env, only: Option<&str>) -> Result<Vec<Preview>> {
        if self.previews {
            self.syncs(&self.shared(&env)).preview(env, only).await
        } else {
            Ok(Vec::new())
        }
    }
}

impl<S, R> fmt::Debug for Driver<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Driver({})", self.instance)
    }
}
