//! Takes one set from its start to its end. Each has a task of its own, so no pass waits for one.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, timeout},
};
use tracing::{Instrument, instrument::WithSubscriber};
use trimtab_controller::{Env, Error, Meter, Result, Tenancy};
use trimtab_core::Object;
use trimtab_runtime::{Kind, Runtime, Store};

use crate::{
    ControllerSet, Starter, Tenant,
    attempt::{Attempt, Failure, Phase},
    provider::Running,
    set::Member,
    starter::Inputs,
};

const RUNNING: Meter = ("trimtab_tenants_running", "Tenants whose controllers run");
const STARTS: Meter = ("trimtab_tenant_starts", "Starts of tenants, by result");
const CRASHES: Meter = ("trimtab_tenant_crashes", "Sets of controllers that ended by themselves");
const ABORTS: Meter = ("trimtab_tenant_aborts", "Sets of controllers that outlasted their grace");

impl<S: Starter> Running<S> {
    /// Starts a set for `config`, unless it has one.
    pub(crate) fn launch(
        self: &Arc<Self>,
        config: &Object,
        tenancy: &Tenancy,
    ) -> Option<Arc<Attempt>> {
        let (uid, name) = (config.uid()?.to_owned(), config.key().name.clone());
        // The map is public, so an entry does not prove that anything runs.
        let set = Some(self.sets.get_or_create(&uid).0).filter(ControllerSet::adopt)?;
        let earlier = self.latest.insert(name.clone(), set.clone());
        let attempt = Arc::new(Attempt::new(set, config));
        let (this, config, env) = (self.clone(), config.clone(), self.env.for_tenant(tenancy));
        let (supervised, span) =
            (attempt.clone(), tracing::info_span!(parent: None, "tenant", tenant = %name));
        let task = async move {
            // Also when this one is stopped meanwhile, since the next one waits only for it.
            if let Some(earlier) = earlier {
                earlier.ended().await;
            }
            this.supervise(&supervised, &config, &env).await;
            env.drained().await;
            this.sets.remove(&uid);
            this.latest.remove_if(&name, |_, latest| latest.is(&supervised.set));
            supervised.set.mark_ended();
            this.trigger.queue(None, &name);
        };
        self.supervisors.spawn(task.instrument(span).with_current_subscriber());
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
            self.caught_up.get_or_try_init(|| self.catch_up()).await?;
            let started =
                self.start(config, env, &attempt.set, attempt.inputs.clone(), false).await;
            let result = match &started {
                Ok(_) => "success",
                Err(error) if error.is_wait() => "waiting",
                Err(_) => "error",
            };
            env.count(STARTS, &[labels[0], ("result", result)]);
            for member in started? {
                let work = run(member, env.clone());
                members.spawn(work.in_current_span().with_current_subscriber());
            }
            tracing::info!("started");
            env.gauge(RUNNING, &labels, 1);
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
            () = env.stopping() => Ok(()),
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
        env.stop();
        // Members of a start that did not succeed may hold the set, which holds them.
        drop(attempt.set.take_members());
        let finish = timeout(self.grace, async { while members.join_next().await.is_some() {} });
        if let Some(Err(_)) = self.abort.run_until_cancelled(finish).await {
            tracing::warn!("aborting the controllers that did not stop within {:?}", self.grace);
            env.count(ABORTS, &labels);
        }
        members.shutdown().await;
        if since.is_some() {
            tracing::info!("stopped");
            env.gauge(RUNNING, &labels, -1);
            if matches!(attempt.phase(), Phase::Failed(_)) {
                env.count(CRASHES, &labels);
            }
        }
    }

    /// Brings the objects that hold finalizers up to date in the cache. Were one missing which an
    /// earlier leader took on, a syncer would collect its things.
    async fn catch_up(&self) -> Result<()> {
        let (env, cluster) = (&self.env, self.env.cluster());
        for kind in &*self.parents {
            let cache = env.parents(kind);
            cache.synced().await?;
            for live in Store::list(cluster, kind, env.cache().scope(), env.selector()).await?.all()
            {
                let (live, cached) = (live.object(), cache.get(&live.key()).map(|it| it.object()));
                let is_current =
                    cached.is_some_and(|it| it.resource_version() == live.resource_version());
                if !is_current && live.finalizers().next().is_some() {
                    let key = live.key();
                    let read = cluster.read(kind, key.namespace.as_deref(), &key.name);
                    trimtab_runtime::internal::record(&cache, key, None, read).await?;
                }
            }
        }
        Ok(())
    }

    /// Asks the starter for the members of `set`.
    pub(crate) async fn start(
        &self,
        config: &Object,
        env: &Env,
        set: &ControllerSet,
        inputs: Arc<Inputs>,
        is_preview: bool,
    ) -> Result<Vec<Member>> {
        let (trigger, name) = (self.trigger.clone(), config.key().name.clone());
        let tenant = Tenant {
            env: env.clone(),
            set: set.clone(),
            readable: self.readable.clone(),
            wake: Arc::new(move || trigger.queue(None, &name)),
            inputs,
            is_preview,
        };
        let (starter, config, parents) =
            (self.starter.clone(), config.clone(), self.parents.clone());
        let checked = Arc::new(Mutex::new(Vec::new()));
        let members = checked.clone();
        let start = async move {
            if !starter.start(&config.parse()?, &tenant).await?.is(&tenant.set) {
                let remedy = "return `tenant.controllers()`";
                return Err(Error::permanent(format!(
                    "the starter returned another set; {remedy}"
                )));
            }
            // Here, because a component's `needs` is the user's code too.
            let taken = tenant.set.take_members();
            check(&taken, &parents).map(|()| *members.lock() = taken)
        };
        let started = env.isolate(start, self.start_timeout).await;
        started.map_err(|error| error.context("cannot start"))?;
        Ok(std::mem::take(&mut checked.lock()))
    }
}

fn check(members: &[Member], parents: &[Kind]) -> Result<()> {
    let mut seen = Vec::new();
    for member in members {
        let Member::Component(component) = member else { continue };
        for parent in component.as_ref().needs()?.parents {
            let kind = &parent.0;
            // Nobody would look for its objects before letting the tenant go.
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
        Err(error) => {
            let panic = error.try_into_panic().ok();
            let text = panic.as_ref().and_then(|panic| {
                panic
                    .downcast_ref::<&str>()
                    .copied()
                    .or(panic.downcast_ref::<String>().map(String::as_str))
            });
            format!("a controller panicked: {}", text.unwrap_or("no message"))
        }
    };
    Error::retry(message).with_reason("Crashed")
}
