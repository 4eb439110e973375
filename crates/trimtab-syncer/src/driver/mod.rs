//! Runs a syncer inside an operator: a controller for the syncs, and a sweeper beside it.

mod identity;
mod ledger;
mod pass;
mod source;
mod sweep;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use trimtab_controller::{Controller, Env, Error, Needs, Result, Run, Trigger, Typed};
use trimtab_runtime::{Kind, Store};

pub use self::source::{Context, Failure, Keep, Source};
use self::{identity::Identity, ledger::Ledger};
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
}

#[derive(Clone, Copy)]
struct Timing {
    timeout: Duration,
    resync: Duration,
    gc_period: Duration,
    gc_quiet: Duration,
    gc_latest: Duration,
}

/// One run of a driver.
struct Running<S, R> {
    syncer: Arc<S>,
    source: Arc<R>,
    needs: Needs,
    timing: Timing,
    identity: Identity,
    env: Env,
    objects: Store,
    ledger: Ledger,
    trigger: Trigger,
}

/// A [`Syncer`] whose errors a driver can report.
trait Driven: Syncer<SyncError: Failure, GcError: Failure> {}

impl<S: Syncer<SyncError: Failure, GcError: Failure>> Driven for S {}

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
        Self { instance: instance.to_owned(), syncer, source, needs: Needs::default(), timing }
    }

    /// Declares a kind that the source reads.
    #[must_use]
    pub fn reads<K: Typed>(mut self) -> Self {
        self.needs.inputs.push(Kind::of::<K>());
        self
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
}

#[async_trait]
impl<S: Syncer<SyncError: Failure, GcError: Failure>, R: Source<S>> Run for Driver<S, R> {
    fn needs(&self) -> Result<Needs> {
        identity::check(&self.instance)?;
        let Timing { timeout, resync, gc_period, .. } = self.timing;
        if [timeout, resync, gc_period].iter().any(Duration::is_zero) {
            return Err(Error::permanent(
                "a driver's timeout, resync and gc_period must be above 0",
            ));
        }
        let mut needs = self.needs.clone();
        needs.parents.push((Kind::of::<R::Resource>(), Some(identity::manager(&self.instance))));
        Ok(needs)
    }

    async fn run(&self, env: Env) -> Result<()> {
        self.needs()?;
        let kind = Kind::of::<R::Resource>();
        let running = Arc::new(Running {
            syncer: self.syncer.clone(),
            source: self.source.clone(),
            needs: self.needs.clone(),
            timing: self.timing,
            identity: Identity::new(&env, &self.instance, &kind),
            objects: env.parents(&kind),
            env: env.clone(),
            ledger: Ledger::default(),
            trigger: Trigger::default(),
        });
        let listener = running.clone();
        let _listening = running.objects.listen(move |event| listener.notice(event));
        let controller = Controller::new(pass::Syncs(running.clone()))
            .pass_timeout(self.timing.timeout)
            .triggered_by(running.trigger.clone());

        let beside = async {
            tokio::select! {
                () = env.stopping() => Ok(()),
                () = running.keep_sweeping() => Ok(()),
                () = running.keep_resyncing() => Ok(()),
            }
        };
        tokio::try_join!(controller.run(env.clone()), beside).map(drop)
    }
}

impl<S, R> Running<S, R> {
    async fn keep_resyncing(&self) {
        self.env.lead().await;
        loop {
            tokio::time::sleep(self.timing.resync).await;
            self.trigger.queue_all();
        }
    }
}

impl<S, R> fmt::Debug for Driver<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Driver({})", self.instance)
    }
}
