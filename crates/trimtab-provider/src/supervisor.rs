//! Takes each set from its start to its end, in a task of its own, so that no pass waits for one.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use futures::future::try_join_all;
use kube::Resource;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use trimtab_controller::{
    Error, Preview, Result, Trigger,
    internal::{Env, Meter, Reader, panic_message},
};
use trimtab_core::Object;
use trimtab_runtime::Kind;

use crate::{
    ControllerMap, ControllerSet, Starter, Tenant,
    attempt::{Attempt, Failure, Phase},
    record::TenantKeys,
    set::Member,
    tenancy::{Tenancies, Tenancy},
};

const RUNNING: Meter = ("trimtab_tenants_running", "Tenants whose controllers run");
const STARTS: Meter = ("trimtab_tenant_starts", "Starts of tenants, by result");
const CRASHES: Meter = ("trimtab_tenant_crashes", "Sets of controllers that ended by themselves");
const ABORTS: Meter = ("trimtab_tenant_aborts", "Sets of controllers that outlasted their grace");

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) readable: Vec<Kind>,
    pub(crate) finalizer: Option<String>,
    pub(crate) label: String,
    pub(crate) start_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) sets: ControllerMap,
}

/// The sets of one running provider.
pub(crate) struct Supervisor<S> {
    starter: Arc<S>,
    options: Options,
    /// Its tasks are those of all sets.
    pub(crate) env: Env,
    pub(crate) finalizer: String,
    pub(crate) tenancies: Arc<Tenancies>,
    /// The newest set of each name that has not ended.
    pub(crate) latest: DashMap<String, ControllerSet>,
    /// Queues ProviderConfigs.
    pub(crate) trigger: Trigger,
    /// Ends every set without a grace period.
    pub(crate) abort: CancellationToken,
}

impl<S: Starter> Supervisor<S> {
    /// `kinds` are those that tenants reconcile.
    pub(crate) fn new(
        starter: Arc<S>,
        options: Options,
        kinds: impl Iterator<Item = Kind>,
        env: &Env,
    ) -> Self {
        let prefix = format!("{}.trimtab.dev", env.operator);
        let keys = TenantKeys {
            label: options.label.clone(),
            annotation: format!("{prefix}/{}", S::Config::kind(&()).to_lowercase()),
        };
        let (env, (latest, trigger, abort)) = (env.child(), Default::default());
        let finalizer = options.finalizer.clone().unwrap_or(format!("{prefix}/tenant"));
        let tenancies = Tenancies::new(&env, keys, kinds).into();
        Self { starter, options, env, finalizer, tenancies, latest, trigger, abort }
    }

    /// Starts a set for `config`, unless it has one.
    pub(crate) fn launch(
        self: &Arc<Self>,
        config: &Object,
        tenancy: &Arc<Tenancy>,
    ) -> Option<Arc<Attempt>> {
        let (uid, name) = (config.uid()?.to_owned(), config.key().name.clone());
        // The map is public, so an entry does not prove that anything runs.
        let set = Some(self.options.sets.get_or_create(&uid).0).filter(ControllerSet::adopt)?;
        let earlier = self.latest.insert(name.clone(), set.clone());
        let attempt = Arc::new(Attempt::new(set, config, self.reader(&name)));
        let (this, config, env) = (self.clone(), config.clone(), self.tenancies.env_of(tenancy));
        let (supervised, span) =
            (attempt.clone(), tracing::info_span!(parent: None, "tenant", tenant = %name));
        let task = async move {
            // Also when this one is stopped meanwhile, since the next one waits only for it.
            if let Some(earlier) = earlier {
                earlier.ended().await;
            }
            this.supervise(&supervised, &config, &env).await;
            env.tasks.drained().await;
            this.options.sets.remove(&uid);
            this.latest.remove_if(&name, |_, latest| latest.is(&supervised.set));
            supervised.set.mark_ended();
            this.trigger.queue(None, &name);
        };
        tokio::spawn(self.env.tasks.track(task.instrument(span)));
        Some(attempt)
    }

    async fn supervise(&self, attempt: &Attempt, config: &Object, env: &Env) {
        let (labels, mut members) = ([("kind", config.key().kind.as_str())], JoinSet::new());
        let enter = |phase| {
            attempt.enter(phase);
            self.trigger.queue(None, &config.key().name);
        };
        let mut since = None;
        let life = async {
            self.tenancies.catch_up().await?;
            let started = self.start(config, env, attempt, false).await;
            let result = match &started {
                Ok(_) => "success",
                Err(error) if error.is_wait() => "waiting",
                Err(_) => "error",
            };
            env.metrics.counter(STARTS, &[labels[0], ("result", result)]).inc();
            for member in started? {
                let work = run(member, env.clone());
                members.spawn(env.tasks.track(work.in_current_span()));
            }
            tracing::info!("started");
            env.metrics.gauge(RUNNING, &labels).inc();
            since = Some(Instant::now());
            enter(Phase::Running);
            match members.join_next().await {
                Some(end) => Err(crash(end)),
                None => std::future::pending().await,
            }
        };
        let end: Result<()> = tokio::select! {
            biased;
            () = self.abort.cancelled() => Ok(()),
            () = env.tasks.stopping() => Ok(()),
            () = attempt.set.stopping() => Err(Error::retry("its controllers were told to stop")),
            end = life => end,
        };
        match end {
            Ok(()) => attempt.retire(),
            Err(error) => {
                let ran = since.map(|since| since.elapsed());
                enter(Phase::Failed(Failure { error: error.into(), ran }));
            }
        }

        attempt.set.stop();
        env.tasks.stop();
        // Members of a start that did not succeed may hold the set, which holds them.
        drop(attempt.set.take_members());
        let grace = self.options.grace;
        let finish = timeout(grace, async { while members.join_next().await.is_some() {} });
        if let Some(Err(_)) = self.abort.run_until_cancelled(finish).await {
            tracing::warn!("aborting the controllers that did not stop within {grace:?}");
            env.metrics.counter(ABORTS, &labels).inc();
        }
        members.shutdown().await;
        if since.is_some() {
            tracing::info!("stopped");
            env.metrics.gauge(RUNNING, &labels).dec();
            if matches!(attempt.phase(), Phase::Failed(_)) {
                env.metrics.counter(CRASHES, &labels).inc();
            }
        }
    }

    /// What the tenant's components would change.
    pub(crate) async fn preview(
        &self,
        config: &Object,
        only: Option<&str>,
    ) -> Result<Vec<Preview>> {
        let env = self.tenancies.env_of(&Tenancy::new(config.key())?);
        let attempt = Attempt::new(ControllerSet::new(), config, self.reader(&config.key().name));
        let members = self.start(config, &env, &attempt, true).await?;
        let components = Vec::from_iter(members.into_iter().filter_map(|member| match member {
            Member::Component(component) => Some(component),
            Member::Task(_) => None,
        }));
        let previews = components.iter().map(|it| it.as_ref().preview(env.clone(), only));
        Ok(try_join_all(previews).await?.into_iter().flatten().collect())
    }

    /// Reads a starter's inputs, and queues its ProviderConfig when they change.
    fn reader(&self, name: &str) -> Arc<Reader> {
        let (trigger, name) = (self.trigger.clone(), name.to_owned());
        let (readable, wake) = (self.options.readable.clone(), move || trigger.queue(None, &name));
        Reader::subscribing(&self.env.cache, &readable.into(), None, wake).into()
    }

    /// Asks the starter for the members of the attempt's set.
    async fn start(
        &self,
        config: &Object,
        env: &Env,
        attempt: &Attempt,
        is_preview: bool,
    ) -> Result<Vec<Member>> {
        let tenant = Tenant {
            name: config.key().name.clone(),
            client: env.cluster.client().clone(),
            set: attempt.set.clone(),
            inputs: attempt.inputs.clone(),
            is_preview,
        };
        let (starter, config) = (self.starter.clone(), config.clone());
        let tenancies = self.tenancies.clone();
        let start = async move {
            if !starter.start(&config.parse()?, &tenant).await?.is(&tenant.set) {
                let remedy = "return `tenant.controllers()`";
                return Err(Error::permanent(format!(
                    "the starter returned another set; {remedy}"
                )));
            }
            // Here, because a component's `needs` is the user's code too.
            let members = tenant.set.take_members();
            check(&members, &tenancies.kinds).map(|()| members)
        };
        let started = env.tasks.isolate(start, self.options.start_timeout).await;
        started.map_err(|error| error.context("cannot start"))
    }
}

fn check(members: &[Member], parents: &[Kind]) -> Result<()> {
    let mut seen = Vec::new();
    for member in members {
        let Member::Component(component) = member else { continue };
        for parent in component.as_ref().declare()?.parents {
            let kind = &parent.0;
            // Nobody would look for its objects before removing the tenant's finalizer.
            if !parents.contains(kind) {
                return Err(Error::permanent(format!(
                    "a controller of {kind} is not declared; give the provider one with `.runs(…)`"
                )));
            }
            if seen.contains(&parent) {
                return Err(Error::permanent(format!(
                    "two controllers of {kind} share a field manager; give one its own"
                )));
            }
            seen.push(parent);
        }
    }
    Ok(())
}

async fn run(member: Member, env: Env) -> Result<()> {
    match member {
        Member::Component(component) => component.as_ref().run(env).await,
        Member::Task(task) => task.await,
    }
}

fn crash(end: Result<Result<()>, JoinError>) -> Error {
    let message = match end {
        Ok(Ok(())) => "a controller ended by itself".to_owned(),
        Ok(Err(error)) => format!("a controller failed: {error}"),
        Err(panic) => format!("a controller panicked: {}", panic_message(panic)),
    };
    Error::retry(message).with_reason("Crashed")
}
