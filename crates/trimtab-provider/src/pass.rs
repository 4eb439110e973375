//! One pass over one ProviderConfig. It never waits for a set, whose supervisor calls the next.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::core::PartialObjectMeta;
use tokio::{sync::Mutex, time::Instant};
use trimtab_controller::{Error, Pass, Reconcile, Result, internal::backoff};
use trimtab_core::{Object, ObjectKey};

use crate::{
    Starter,
    attempt::{Attempt, Failure, Phase},
    supervisor::Supervisor,
    tenancy::Tenancy,
};

/// A set that has run for this long starts its backoff anew.
const STEADY: Duration = Duration::from_secs(60);
const SLOW_RETRY: Duration = Duration::from_secs(600);
const LONGEST_DELAY: Duration = Duration::from_secs(86_400);
/// The users are counted in the cache, and not at each event, as each count rewrites the status.
const RECOUNT: Duration = Duration::from_secs(1);
const NAMED_USERS: usize = 10;

pub(crate) struct Tenants<S>(pub(crate) Arc<Supervisor<S>>);

/// What is kept about one uid.
#[derive(Default)]
pub(crate) struct State {
    tenancy: Option<Arc<Tenancy>>,
    attempt: Option<Arc<Attempt>>,
    added_finalizer: bool,
    failures: u32,
    /// Reported until a start succeeds or something changes.
    last_failure: Option<Failure>,
    retry_at: Option<Instant>,
}

/// The controller drops the state when its object vanishes or is replaced by a namesake.
impl Drop for State {
    fn drop(&mut self) {
        self.attempt.iter().for_each(|attempt| attempt.retire());
    }
}

impl<S: Starter> Reconcile for Tenants<S> {
    // One that cannot be decoded must still be stopped and released.
    type Parent = PartialObjectMeta<S::Config>;
    type State = Mutex<State>;

    async fn reconcile(&self, _: Self::Parent, state: &Self::State, pass: Pass) -> Result<()> {
        let state = &mut *state.lock().await;
        if pass.parent().is_terminating() && !self.has_finalizer(pass.parent()) {
            state.attempt.iter().for_each(|attempt| attempt.retire());
            return Ok(());
        }
        let tenancy = state.tenancy.get_or_insert(Tenancy::new(pass.parent().key())?).clone();
        if pass.parent().is_terminating() {
            self.finalize(state, &tenancy, &pass).await
        } else {
            self.keep_running(state, &tenancy, &pass).await
        }
    }
}

impl<S: Starter> Tenants<S> {
    fn has_finalizer(&self, config: &Object) -> bool {
        config.finalizers().any(|held| held == self.0.finalizer)
    }

    async fn keep_running(
        &self,
        state: &mut State,
        tenancy: &Arc<Tenancy>,
        pass: &Pass,
    ) -> Result<()> {
        let config = pass.parent();
        if let Some(attempt) = state.attempt.clone() {
            // Credentials are often deleted with their tenant, and no new set could clean up.
            let may_vanish = config.is_terminating() && matches!(attempt.phase(), Phase::Running);
            if !attempt.is_for(config) || attempt.inputs.has_changed(may_vanish).await? {
                attempt.retire();
                (state.failures, state.last_failure) = (0, None);
            }
            if !attempt.set.has_ended() {
                pass.add_finalizer(&self.0.finalizer).await?;
                return report(state, attempt.phase(), config);
            }
            if let Phase::Failed(failure) = attempt.phase() {
                let (is_news, retry_at) = (state.retry_at.is_none(), state.retry_after(&failure));
                state.last_failure = Some(failure.clone());
                let removes_finalizer =
                    failure.ran.is_none() && state.added_finalizer && !config.is_terminating();
                if removes_finalizer {
                    if self.0.tenancies.users(tenancy, true).await?.is_empty() {
                        pass.remove_finalizer(&self.0.finalizer).await?;
                    }
                    state.added_finalizer = false;
                }
                // The next attempt has to begin in a pass that sees the finalizer as it now is.
                if is_news || removes_finalizer || Instant::now() < retry_at {
                    pass.requeue_after(retry_at.saturating_duration_since(Instant::now()));
                    return Err(failure.report());
                }
            }
        }

        let had_finalizer = self.has_finalizer(config);
        pass.add_finalizer(&self.0.finalizer).await?;
        let attempt = self.0.launch(config, tenancy).ok_or_else(|| {
            Error::wait("its earlier controllers are stopping")
                .with_reason("Restarting")
                .after(RECOUNT)
        })?;
        (state.attempt, state.added_finalizer, state.retry_at) =
            (Some(attempt), !had_finalizer, None);
        report(state, Phase::Starting, config)
    }

    async fn finalize(&self, state: &mut State, tenancy: &Arc<Tenancy>, pass: &Pass) -> Result<()> {
        tenancy.terminate();
        let users = self.0.tenancies.users(tenancy, false).await?;
        if !users.is_empty() {
            pass.requeue_after(RECOUNT);
            return Err(match self.keep_running(state, tenancy, pass).await {
                Err(error) if error.reason() != STARTING => error.context(in_use(&users)),
                _ => in_use(&users),
            });
        }
        state.attempt.iter().for_each(|attempt| attempt.retire());
        // By name: a set from before the ProviderConfig last came into view counts too.
        if self.0.latest.contains_key(&pass.parent().key().name) {
            return Err(Error::wait("its controllers are stopping").with_reason("Stopping"));
        }
        // A pass that was cut off may have stored a finalizer which the cache has yet to see.
        let users = self.0.tenancies.users(tenancy, true).await?;
        if users.is_empty() {
            pass.remove_finalizer(&self.0.finalizer).await
        } else {
            Err(in_use(&users).after(RECOUNT))
        }
    }
}

impl State {
    /// When to follow the attempt that ended in `failure`.
    fn retry_after(&mut self, failure: &Failure) -> Instant {
        *self.retry_at.get_or_insert_with(|| {
            let was_steady = failure.ran.is_some_and(|ran| ran >= STEADY);
            self.failures = if was_steady { 1 } else { self.failures.saturating_add(1) };
            let (error, asked) = (&failure.error, failure.error.delay());
            let delay = if error.is_wait() || error.is_permanent() {
                asked.unwrap_or(SLOW_RETRY)
            } else {
                backoff(self.failures).max(asked.unwrap_or_default())
            };
            Instant::now() + delay.min(LONGEST_DELAY)
        })
    }
}

const STARTING: &str = "Starting";

fn report(state: &mut State, phase: Phase, config: &Object) -> Result<()> {
    let was_ready = config.condition("Ready").is_some_and(|ready| {
        ready["status"] == "True" && ready["observedGeneration"].as_i64() == config.generation()
    });
    match (phase, &state.last_failure) {
        (Phase::Running, _) => {
            state.last_failure = None;
            Ok(())
        }
        (Phase::Failed(failure), _) => Err(failure.report()),
        (Phase::Starting, Some(failure)) => Err(failure.report()),
        // After a restart of the operator, the status is rewritten only if the start fails.
        (Phase::Starting, None) if was_ready => Ok(()),
        (Phase::Starting, None) => {
            Err(Error::wait("its controllers are starting").with_reason(STARTING))
        }
        (Phase::Retired, _) => {
            Err(Error::wait("its earlier controllers are stopping").with_reason("Restarting"))
        }
    }
}

fn in_use(users: &BTreeSet<ObjectKey>) -> Error {
    let mut names: Vec<_> = users.iter().take(NAMED_USERS).map(ToString::to_string).collect();
    names.extend(
        (users.len() > NAMED_USERS).then(|| format!("and {} more", users.len() - NAMED_USERS)),
    );
    let names = names.join(", ");
    Error::wait(format!("in use by {names}; delete them or label them with another tenant"))
        .with_reason("InUse")
}
