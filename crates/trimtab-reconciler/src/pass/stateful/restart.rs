//! The kind of step that restarts the outdated Pods of another step's StatefulSets, one by one.

use std::{future::ready, time::Duration};

use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::PodTemplateSpec};
use serde::Deserialize;
use trimtab_controller::{Error, Preview, Result, internal::PassExt};
use trimtab_core::{
    Action, Change, Object,
    internal::deletion::{Deletion, deletion_of},
};
use trimtab_runtime::{Error as RuntimeError, Kind, internal::evict};

use super::replicas::{Source, observe, polled, progressing, selected_by};
use crate::{
    Context, Parent, PodHooks,
    callbacks::{Call, Converged, StepKind},
    decide::{
        growth::ordinals,
        outcome::Wanted,
        pods::{Replica, may_restart, to_restart},
        report::require_ready,
    },
};

/// How soon an eviction that a disruption budget has refused is tried again.
const EVICTION_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Restart<H> {
    /// The step that makes the StatefulSets.
    pub(crate) step: usize,
    pub(crate) hooks: H,
}

impl<P: Parent, D: Send + 'static, H: PodHooks<P, D>> StepKind<P, D> for Restart<H> {
    fn converge<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
    ) -> Call<'a, Converged> {
        wanted.is_complete = true;
        Box::pin(async move { Converged::without_children(self.restart_next(cx).await) })
    }

    fn preview<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
        _: &'a mut Preview,
    ) -> Call<'a, bool> {
        wanted.is_complete = true;
        Box::pin(async move {
            let plan = cx.published().plans.get(&self.step).cloned().unwrap_or_default();
            let mut all = Vec::new();
            for change in plan.entries() {
                let Some((live, desired)) = change.live().zip(change.desired()) else { continue };
                let after = change.outcome().unwrap_or(desired.object());
                require_on_delete(after)?;
                if change.action() == Action::Replace && deletion_of(change) != Deletion::Orphan {
                    continue;
                }
                let revision = planned_revision(cx, change, live).await?;
                let replicas = observe(cx, &self.hooks, live, revision.as_deref(), Source::Cache);
                let stays = |replica: &Replica| ordinals(after).contains(&replica.ordinal);
                all.extend(replicas.await?.into_iter().filter(stays));
            }
            for replica in self.ranked(cx, all).await?.iter().filter(|it| it.is_outdated) {
                cx.perform(&format!("evict {}", replica.key), ready(Ok(()))).await?;
            }
            Ok(true)
        })
    }
}

impl<H> Restart<H> {
    /// Evicts one Pod at most. Returns `Ok` once all are up to date and healthy.
    async fn restart_next<P: Parent, D: Send + 'static>(&self, cx: &Context<P, D>) -> Result<()>
    where
        H: PodHooks<P, D>,
    {
        let sets = cx.live_children(self.step).await?;
        for set in &sets {
            require_on_delete(set)?;
            if set.value()["status"]["observedGeneration"].as_i64() != set.generation() {
                return Err(progressing(format!("{} has no revision for its spec yet", set.key())));
            }
        }
        let pause = sets.iter().find(|set| cx.published().held.contains(set.key()));
        let pause = pause.map(|set| format!("a change of {} comes first", set.key()));
        let replicas = self.replicas(cx, &sets, Source::Cache).await?;
        let next = to_restart(&replicas, pause.is_some());
        let Some((next, pod)) = next.and_then(|next| Some((next, next.pod.as_ref()?))) else {
            return progress(&replicas, pause);
        };
        let (key, description) = (pod.key(), format!("evict {}", pod.key()));
        if !next.is_broken {
            let prepared = self.hooks.before_stop(cx, &pod.parse()?).await;
            prepared.map_err(|error| polled(error).context(key))?;
        }

        // The cache may lag, and the hook may have taken long.
        let now = self.replicas(cx, &sets, Source::Server).await?;
        let again = now.iter().find(|it| it.pod.as_ref().map(Object::uid) == Some(pod.uid()));
        let again = again.filter(|it| may_restart(&now, it) && (it.is_broken || !next.is_broken));
        let Some(pod) = again.and_then(|it| it.pod.as_ref()) else {
            return Err(RuntimeError::Stale(description).into());
        };
        cx.pass().confirm_parent(true).await?;
        // A broken Pod that has recovered by now must not go. For any other, a failed precondition
        // would still use up the disruption budget, for two minutes.
        let eviction = async {
            evict(cx.pass().cluster(), pod, next.is_broken).await.map_err(|error| match error {
                RuntimeError::Refused { code: 429, ref message, .. }
                    if message.contains("disruption budget") =>
                {
                    let problem =
                        format!("a PodDisruptionBudget does not allow evicting {key} now");
                    Error::wait(problem).with_reason("DisruptionBudget").after(EVICTION_RETRY)
                }
                error => error.into(),
            })
        };
        cx.perform(&description, eviction).await?;
        cx.notes().has_changed = true;
        Err(progressing(format!("{key} is restarting")))
    }

    /// The replicas of all `sets`, as one group.
    async fn replicas<P: Parent, D: Send + 'static>(
        &self,
        cx: &Context<P, D>,
        sets: &[Object],
        source: Source,
    ) -> Result<Vec<Replica>>
    where
        H: PodHooks<P, D>,
    {
        let mut all = Vec::new();
        for set in sets {
            all.extend(observe(cx, &self.hooks, set, update_revision(set), source).await?);
        }
        // Only a choice among healthy Pods needs the user's order, whose hook may need them all.
        let has_choice = matches!(source, Source::Cache) && !all.iter().any(Replica::is_down);
        if has_choice { self.ranked(cx, all).await } else { Ok(all) }
    }

    /// In the order of their restart: the broken ones, then the user's.
    async fn ranked<P: Parent, D: Send + 'static>(
        &self,
        cx: &Context<P, D>,
        replicas: Vec<Replica>,
    ) -> Result<Vec<Replica>>
    where
        H: PodHooks<P, D>,
    {
        let mut ranked = Vec::new();
        for replica in replicas {
            let rank =
                match replica.pod.as_ref().filter(|_| replica.is_outdated && !replica.is_broken) {
                    Some(pod) => Some(self.hooks.rank(cx, &pod.parse()?).await.map_err(polled)?),
                    None => None,
                };
            ranked.push((rank, replica));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        Ok(ranked.into_iter().map(|(_, replica)| replica).collect())
    }
}

fn update_revision(set: &Object) -> Option<&str> {
    set.value()["status"]["updateRevision"].as_str()
}

fn require_on_delete(set: &Object) -> Result<()> {
    if set.value()["spec"]["updateStrategy"]["type"] == "OnDelete" {
        return Ok(());
    }
    let problem = format!(
        "{} restarts its Pods by itself; set its spec.updateStrategy.type to OnDelete",
        set.key()
    );
    Err(Error::permanent(problem).with_reason("Invalid"))
}

/// The result of a pass in which no Pod can restart.
fn progress(replicas: &[Replica], pause: Option<String>) -> Result<()> {
    let states = Vec::from_iter(replicas.iter().rev().map(|it| (&it.key, it.health.clone())));
    let outdated = replicas.iter().filter(|replica| replica.is_outdated).count();
    match (require_ready(&states), outdated) {
        (Ok(()), 0) => Ok(()),
        // Without a rollout to stop, a Pod that fails is left to the kubelet.
        (Err(error), 0) => Err(progressing(error.to_string())),
        (result, _) => {
            let error = result.err().unwrap_or_else(|| progressing(pause.unwrap_or_default()));
            Err(error.context(format_args!("{outdated} of {} Pods are outdated", replicas.len())))
        }
    }
}

/// The revision that the Pods of `live` will be asked to have after `change`, if it exists already,
/// as it does when a change is taken back.
async fn planned_revision<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    change: &Change,
    live: &Object,
) -> Result<Option<String>> {
    if !change.touches("/spec/template") {
        return Ok(update_revision(live).map(str::to_owned));
    }
    let query = selected_by(live, Kind::of::<ControllerRevision>())?;
    let revisions = match query.fetch(cx.pass().cluster(), &cx.pass().scope()).await {
        // The operator's own account cannot list them, and then every Pod is named.
        Err(RuntimeError::Forbidden { .. }) => Vec::new(),
        revisions => revisions?,
    };
    let template =
        |of: &serde_json::Value| PodTemplateSpec::deserialize(&of["spec"]["template"]).ok();
    let planned = change.outcome().and_then(|outcome| template(outcome.value()));
    let is_planned = |it: &Object| planned.is_some() && template(&it.value()["data"]) == planned;
    Ok(revisions.into_iter().find(is_planned).map(|revision| revision.key().name.clone()))
}
