use std::{
    pin::pin,
    sync::{Arc, atomic::AtomicBool},
};

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use tokio_util::sync::CancellationToken;
use trimtab_runtime::{Cache, Kind, Kubernetes};

use super::{Operator, gate::Gate, lease::Election, probes};
use crate::{Env, Error, Preview, Result, metrics::Metrics};

impl Operator {
    /// Works until `shutdown` completes, then lets the passes in flight finish and releases the
    /// Lease. It installs no logger and no signal handler.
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
            // Where the server asks us to wait, the queue does that, and the worker is free.
            connected = self.connect(&gate, Kubernetes::without_retries) => connected?,
            () = &mut shutdown => return Ok(()),
        };
        let envs: Vec<_> =
            self.components.iter().map(|_| Env { ready: Arc::default(), ..env.clone() }).collect();
        let probes = probes::serve(
            self.listener.take(),
            envs.iter().map(|env| env.ready.clone()).collect(),
            &env,
        );
        let mut election = self.elect.then(|| Election::new(&self, direct, &env));

        let lead = async {
            match &mut election {
                Some(election) => election.hold(&gate, &env.leading).await,
                None => {
                    gate.open(None);
                    env.leading.cancel();
                    std::future::pending().await
                }
            }
        };
        let work = try_join_all(self.components.iter().zip(envs).map(|(it, env)| it.0.run(env)));
        let drain = async {
            shutdown.await;
            tracing::info!("stopping");
            env.stopping.cancel();
            tokio::time::sleep(self.drain).await;
            tracing::warn!("cutting off the passes that are still running");
        };
        let (result, is_drained) = tokio::select! {
            lost = lead => (Err(lost), false),
            result = work => (result.map(drop), true),
            () = drain => (Ok(()), false),
            never = probes => match never {},
        };
        gate.close();
        // A write of a pass that was cut off may still be on its way, so then the Lease runs out.
        if let Some(election) = election.as_mut().filter(|_| is_drained) {
            election.release().await;
        }
        result
    }

    /// Finds out what this build would change in the cluster, for every parent or for those
    /// called `only` (`NAME` or `NAMESPACE/NAME`). Its client refuses every write but a dry-run.
    ///
    /// # Errors
    ///
    /// If the cluster cannot be read or `only` names no parent. A failing step is part of the answer.
    ///
    /// ```no_run
    /// # async fn run(operator: trimtab_controller::Operator) -> trimtab_controller::Result<()> {
    /// for preview in operator.plan(Some("yard/small")).await? {
    ///     println!("{}: {}", preview.step, preview.plan.summary());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn plan(self, only: Option<&str>) -> Result<Vec<Preview>> {
        let (_, env) = self.connect(&Gate::closed(), |cluster| cluster).await?;
        let previews =
            try_join_all(self.components.iter().map(|it| it.0.preview(env.clone(), only))).await?;
        let previews: Vec<_> = previews.into_iter().flatten().collect();
        match only {
            Some(only) if previews.is_empty() => Err(Error::permanent(format!(
                "no parent is called {only:?}; give its NAME or NAMESPACE/NAME"
            ))),
            _ => Ok(previews),
        }
    }

    /// The cluster as it is, and an environment whose client goes through `gate`. Its cluster is
    /// given to `adapt` once it has answered.
    async fn connect(
        &self,
        gate: &Gate,
        adapt: fn(Kubernetes) -> Kubernetes,
    ) -> Result<(Kubernetes, Env)> {
        self.needs()?;
        let direct = match &self.client {
            Some(client) => Kubernetes::new(client.clone()),
            None => Kubernetes::infer().await?,
        };
        let metrics = Arc::new(Metrics::new());
        let cluster = trimtab_runtime::internal::with_client(
            &direct,
            gate.guard(direct.client().clone(), metrics.clone()),
        );
        cluster.discover(&Kind::of::<Lease>()).await?;
        let cluster = adapt(cluster);

        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| self.name.to_string());
        let env = Env {
            operator: self.name.clone(),
            instance: format!("{host}_{:016x}", fastrand::u64(..)).into(),
            cache: Cache::new(cluster.clone(), self.scope.clone()),
            cluster,
            selector: self.selector.clone(),
            concurrency: self.concurrency,
            resync: self.resync,
            metrics,
            leading: CancellationToken::new(),
            stopping: CancellationToken::new(),
            ready: Arc::new(AtomicBool::new(false)),
            tenancy: None,
            tasks: Default::default(),
        };
        Ok((direct, env))
    }
}
