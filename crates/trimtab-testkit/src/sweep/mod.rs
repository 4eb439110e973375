//! Crashing an operator at each of its writes.

mod baseline;
mod crash_point;
mod report;
mod run;
mod trial;

use std::{env, fmt, sync::Arc, time::Duration};

use futures::{FutureExt, TryStreamExt, stream::FuturesOrdered};
use k8s_openapi::NamespaceResourceScope;
use kube::{Client, Resource, api::ApiResource};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;

use self::{baseline::Baseline, run::Settings, trial::trial};
pub use self::{report::SweepReport, run::Run};
use crate::{BoxError, Cluster, Error, Identity, Result, Seed};

/// Checks that an operator recovers from a crash at any of its writes.
///
/// The sweep plays a scenario twice without a crash. Then, for each write, it plays it again with
/// the operator cut off just before that write, and again just after it, before the answer arrives.
/// The operator is started afresh, and must bring the namespace to the clean run's
/// [`Snapshot`](crate::Snapshot).
///
/// It does the same around each [outside call](crate::Tap::outside_calls) other than `observe`, and
/// also loses that call's answer while the operator goes on. See [`outside`](Self::outside).
///
/// A value that differs between the two clean runs counts as generated. It may differ between runs,
/// but within one the operator must not change it more often than in a clean run.
///
/// # Caveats
///
/// Each run has a namespace of its own, and several run at once, so the operator must keep to its
/// client's default namespace. A crash drops the operator's whole Tokio runtime, but statics
/// survive it and destructors run. Turn leader election off, or each restart waits for the Lease.
///
/// ```no_run
/// use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// use kube::Api;
/// use trimtab_testkit::{Cluster, Sweep, until};
///
/// # async fn operator(_: kube::Client) {}
/// # fn parent() -> ConfigMap { ConfigMap::default() }
/// # async fn test() -> trimtab_testkit::Result<()> {
/// Sweep::new(&Cluster::shared().await?, operator)
///     .then_delete::<ConfigMap>()
///     .run(|run| async move {
///         Api::default_namespaced(run.client()).create(&Default::default(), &parent()).await?;
///         until(&Api::<Secret>::default_namespaced(run.client()), "login", |_| true).await;
///         Ok(())
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct Sweep {
    settings: Settings,
}

impl Sweep {
    /// Sweeps the operator that `operator` runs. It is called for each start, with the client to use.
    pub fn new<F>(cluster: &Cluster, operator: impl Fn(Client) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let settings = Settings {
            cluster: cluster.clone(),
            operator: Box::new(move |client| operator(client).boxed()),
            identity: None,
            outside: None,
            normalize: Box::new(|_| {}),
            parents: None,
            sample: None,
            concurrency: 4,
            settle: Duration::from_millis(500),
            patience: Duration::from_secs(30),
            kinds: Mutex::default(),
        };
        Self { settings }
    }

    /// Ends each run by deleting every `K` in its namespace, and waiting until they are gone.
    ///
    /// Each earlier crash is then also tried with that deletion made while the operator is down,
    /// which is what exposes a finalizer that is added too late. That cuts the scenario short, so
    /// an object that outlives a clean deletion, such as a kept child, may then stay as the crash
    /// found it, or never have been made. Nothing else may stay, not even what the scenario itself
    /// would have deleted later.
    pub fn then_delete<K>(mut self) -> Self
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.settings.parents = Some(ApiResource::erase::<K>(&()));
        self
    }

    /// Gives the operator the permissions of this account, which must cover every namespace.
    pub fn identity(mut self, identity: &Identity) -> Self {
        self.settings.identity = Some(identity.clone());
        self
    }

    /// Also compares what a run has made outside its namespace, such as cloud resources.
    pub fn outside<F>(mut self, observe: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Value> + Send + 'static,
    {
        self.settings.outside = Some(Box::new(move |run| observe(run).boxed()));
        self
    }

    /// Edits each object before it is compared, to remove what a crash may rightly change.
    pub fn normalize(mut self, edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        self.settings.normalize = Box::new(edit);
        self
    }

    /// Tries only this many crashes, chosen by `seed`, which a failure names.
    ///
    /// A number in `TRIMTAB_CRASHES` takes the place of `crashes`.
    pub fn sample(mut self, crashes: usize, seed: Seed) -> Self {
        let chosen = env::var("TRIMTAB_CRASHES").ok().and_then(|text| text.parse().ok());
        self.settings.sample = Some((chosen.unwrap_or(crashes), seed));
        self
    }

    /// How many runs go on at once. The default is 4.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.settings.concurrency = runs.max(1);
        self
    }

    /// How long the operator must write nothing to count as finished. The default is 500 ms.
    ///
    /// Raise it for an operator that pauses longer between writes, or before its first.
    pub fn settle(mut self, quiet: Duration) -> Self {
        self.settings.settle = quiet;
        self
    }

    /// How long a restarted operator has to reach the clean state. The default is 30 s.
    pub fn patience(mut self, deadline: Duration) -> Self {
        self.settings.patience = deadline;
        self
    }

    /// Plays `scenario` once for each run, while the operator works.
    ///
    /// A scenario makes changes as a user would, and waits for their effect, under a deadline as
    /// [`until`](crate::until) does. It calls [`Run::checkpoint`] where an intermediate state
    /// matters. The state at its end is always compared. The report is also printed.
    ///
    /// # Errors
    ///
    /// At the first crash that the operator does not recover from, naming the write and showing the
    /// difference. Also if the scenario fails, or the clean runs disagree or write nothing.
    pub async fn run<F>(self, scenario: impl Fn(Run) -> F) -> Result<SweepReport>
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let sweep = Arc::new(self.settings);
        let clean = || trial(&sweep, &scenario, None);
        let (first, second) = match sweep.concurrency {
            1 => (clean().await?, clean().await?),
            _ => futures::try_join!(clean(), clean())?,
        };
        let baseline = Baseline::new(&first, &second)
            .map_err(|problem| Error::Sweep { run: "without a crash".into(), problem })?;
        let baseline = Arc::new(baseline);

        let mut points = crash_point::all(&first, &second);
        let possible = points.len();
        if let Some((count, seed)) = sweep.sample {
            // Ranking each point by itself keeps a sample stable when unrelated writes come and go.
            points.sort_by_cached_key(|point| seed.rng(point.to_string()).u64(..));
            points.truncate(count);
        }
        // A slow trial holds up no other, and yet the earliest crash that fails is the one reported.
        let permits = Semaphore::new(sweep.concurrency.min(possible));
        let trials = points.iter().map(async |point| {
            let _permit = permits.acquire().await;
            Box::pin(trial(&sweep, &scenario, Some((point, &baseline)))).await
        });
        let records: Vec<_> = trials.collect::<FuturesOrdered<_>>().try_collect().await?;

        let named = |crashed| {
            let points =
                points.iter().zip(&records).filter(|(_, record)| record.crashed == crashed);
            points.map(|(point, _)| point.to_string()).collect()
        };
        let report = SweepReport {
            untried: possible - points.len(),
            crashes: named(true),
            missed: named(false),
            generated: baseline.generated().cloned().collect(),
            writes: first.writes,
        };
        eprintln!("sweep: {report}");
        Ok(report)
    }
}

impl fmt::Debug for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweep").field("cluster", &self.settings.cluster).finish_non_exhaustive()
    }
}
