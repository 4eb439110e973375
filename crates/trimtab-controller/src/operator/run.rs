use std::{pin::pin, sync::Arc};

use futures::{StreamExt, future::try_join, stream::FuturesUnordered};
use k8s_openapi::api::coordination::v1::Lease;
use tokio_util::sync::CancellationToken;
use trimtab_runtime::{Cache, Kind, Kubernetes, internal::cache_from_watch_cache};

use super::{Operator, lease::Election, probes};
use crate::{
    Error, Explanation, Result, env::Env, explain::Inquiry, gate::Gate, metrics::Metrics,
    parents::Selected, rollout::Rollout, tasks::Tasks,
};

/// What an operator connects for.
pub(super) enum Use {
    Run,
    /// `plan` and `explain`, which confirm nothing, and so take consistent lists.
    Read,
}

impl Operator {
    /// Works until `shutdown` completes, or a component fails, then lets all work finish and
    /// releases the Lease. It installs no logger and no signal handler.
    ///
    /// # Errors
    ///
    /// If the operator is put together wrongly, the cluster cannot be reached at the start, or the
    /// Lease is lost. A kind that is not served yet, or a later outage, is waited out.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is a crash: all work stops at once, and the Lease runs out by itself.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let mut shutdown = pin!(shutdown);
        let gate = Gate::closed();
        let _closed_on_drop = gate.close_on_drop();
        let (direct, env) = tokio::select! {
            connected = self.connect(&gate, Use::Run) => connected?,
            () = &mut shutdown => return Ok(()),
        };
        let envs: Vec<_> =
            self.components.iter().map(|_| Env { ready: Arc::default(), ..env.clone() }).collect();
        let server = self.server().map(|_| server_env(&direct, &env));
        let deciding = server.as_ref().map_or(&envs[..], std::slice::from_ref);
        let ready = deciding.iter().map(|env| env.ready.clone()).collect();
        let probes = probes::serve(self.listener.take(), ready, &env);
        let election = self.elect.then(|| Election::new(&self, direct, &env));

        let work = async {
            let ended = self.work(&env, envs, election, shutdown).await?;
            server.iter().for_each(|server| server.tasks.stop());
            Ok::<_, Error>(ended)
        };
        let serve = async {
            let Some((webhooks, own)) = self.server().zip(server.clone()) else {
                return Ok(Ok(()));
            };
            let ended = webhooks.serve(own, env.tasks.clone()).await;
            env.tasks.stop();
            Ok(ended)
        };
        let (worked, served) = tokio::select! {
            ended = try_join(work, serve) => ended?,
            never = probes => match never {},
        };
        worked.and(served)
    }

    /// Runs the components, each in one of `envs`, until their work has ended. The outer error is
    /// the loss of the Lease, for which nothing is drained.
    async fn work(
        &self,
        env: &Env,
        envs: Vec<Env>,
        mut election: Option<Election>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Result<()>> {
        let gate = &env.gate;
        let lead = async {
            match &mut election {
                Some(election) => election.hold(gate, &env.leading).await,
                None => {
                    gate.open(None);
                    env.leading.cancel();
                    std::future::pending().await
                }
            }
        };
        let mut result = Ok(());
        let work = async {
            let components = self.components.iter().zip(envs).map(|(it, env)| it.0.run(env));
            let mut components = FuturesUnordered::from_iter(components);
            while let Some(end) = components.next().await {
                if end.is_err() && result.is_ok() {
                    result = end;
                    env.tasks.stop();
                }
            }
            env.tasks.drained().await;
        };
        let drain_timeout = async {
            env.tasks.until_stopping(shutdown).await;
            tracing::info!("stopping");
            env.tasks.stop();
            tokio::time::sleep(self.drain).await;
            tracing::warn!("cutting off the work that is still running");
        };
        let pace = async {
            match &env.rollout {
                Some(rollout) => rollout.keep(env).await,
                None => std::future::pending().await,
            }
        };
        let is_drained = tokio::select! {
            lost = lead => return Err(lost),
            never = pace => match never {},
            () = work => true,
            () = drain_timeout => false,
        };
        gate.close();
        // Work that was cut off may still act, so then the Lease is left to run out.
        if let Some(election) = election.as_mut().filter(|_| is_drained) {
            election.release().await;
        }
        Ok(result)
    }

    /// Finds out why each parent called `name` (`NAME` or `NAMESPACE/NAME`) is not ready, in the
    /// operator's scope or not. It only reads, and runs no hook.
    ///
    /// # Errors
    ///
    /// If the parents cannot be read, or none has that name. What cannot be read below a parent is
    /// part of the answer.
    ///
    /// ```no_run
    /// # async fn run(operator: trimtab_controller::Operator) -> trimtab_controller::Result<()> {
    /// for explanation in operator.explain("yard/small").await? {
    ///     println!("{explanation}");
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn explain(self, name: &str) -> Result<Vec<Explanation>> {
        let env = self.connect_to_read().await?;
        let home = self.lease_namespace.as_ref().unwrap_or(&env.installation.namespace);
        let inquiry = Inquiry {
            cluster: &env.cluster,
            declared: &self.declare()?,
            installation: &env.installation,
            lease_namespace: self.elect.then_some(home),
        };
        inquiry.explain(name).await
    }

    /// The cluster as it is, and an environment whose client goes through `gate`.
    pub(super) async fn connect(&self, gate: &Gate, purpose: Use) -> Result<(Kubernetes, Env)> {
        let declared = self.declare()?;
        let direct = match &self.client {
            Some(client) => Kubernetes::new(client.clone()),
            None => Kubernetes::infer().await?,
        };
        let metrics = Arc::new(Metrics::default());
        let cluster = trimtab_runtime::internal::with_client(
            &direct,
            gate.guard(direct.client().clone(), metrics.clone()),
        );
        cluster.discover(&Kind::of::<Lease>()).await?;
        let scope = self.scope.clone();
        let (cache, cluster) = match purpose {
            Use::Read => (Cache::new(cluster.clone(), scope), cluster),
            Use::Run => {
                // Where the server asks us to wait, the queue does that, and the worker is free.
                let cluster = cluster.without_retries();
                (cache_from_watch_cache(cluster.clone(), scope), cluster)
            }
        };

        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| self.name.to_string());
        let selected = (cluster.clone(), cache.clone(), self.selector.clone());
        let mut paced = declared.with_conditions.clone();
        paced.retain(|kind| {
            declared.outlines.iter().any(|it| it.kind == *kind && !it.steps.is_empty())
        });
        let env = Env {
            operator: self.name.clone(),
            instance: format!("{host}_{:016x}", fastrand::u64(..)).into(),
            cluster,
            cache,
            selector: self.selector.clone(),
            parents: Arc::new(move |kind| {
                let (cluster, cache, selector) = &selected;
                Arc::new(Selected::new(cluster, cache, kind, selector))
            }),
            tasks: Tasks::new(self.concurrency),
            metrics,
            installation: self.installation(&declared, direct.client().default_namespace()).into(),
            checks: declared.checks.into(),
            components: self.components.clone().into(),
            rollout: self.budget.map(|it| Rollout::new(it, self.restart_deadline, paced).into()),
            given: None,
            managers: declared.parents.into_iter().filter_map(|(_, manager)| manager).collect(),
            concurrency: self.concurrency,
            resync: self.resync,
            gate: gate.clone(),
            leading: CancellationToken::new(),
            ready: Arc::default(),
        };
        Ok((direct, env))
    }
}

/// The environment of the webhooks. They outlast the operator's tasks, and write without the Lease.
fn server_env(direct: &Kubernetes, env: &Env) -> Env {
    let gate = Gate::opened();
    let client = gate.guard(direct.client().clone(), env.metrics.clone());
    Env {
        cluster: trimtab_runtime::internal::with_client(direct, client),
        tasks: Tasks::new(env.concurrency),
        gate,
        ready: Arc::default(),
        ..env.clone()
    }
}
