//! Lowers a StatefulSet's replicas one at a time, each after the user's hook.

use std::future::ready;

use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use trimtab_controller::{Error, Result, internal::PassExt};
use trimtab_core::{
    Action, Change, Object,
    internal::{applying::source_of, workloads::replicas},
};
use trimtab_runtime::Error as RuntimeError;

use super::{
    orphans::replicas_to_keep,
    replicas::{Source, observe, pods, polled, progressing},
};
use crate::{
    Context, Parent, PodHooks,
    callbacks::{Call, Revise},
    decide::{
        growth::ordinals,
        pods::{Replica, removal_obstacles},
        report::require_ready,
    },
};

pub(crate) struct ScaleDown<H>(pub(crate) H);

impl<P: Parent, D: Send + 'static, H: PodHooks<P, D>> Revise<P, D> for ScaleDown<H> {
    fn revise<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        change: &'a mut Change,
    ) -> Call<'a, Option<Error>> {
        Box::pin(async move {
            let Some(desired) = change.desired().filter(|_| change.action() != Action::Unchanged)
            else {
                return Ok(None);
            };
            // The dry-run shows the default where `replicas` is dropped, and an autoscaler's number.
            let after = change.outcome().unwrap_or(desired.object());
            let (wanted, kept) = (replicas(after), ordinals(after));
            let live = change.live().filter(|live| !live.is_terminating());
            let current = match live {
                Some(live) => replicas(live),
                // Its Pods are orphaned only by the time that it has gone.
                None if change.live().is_some() => {
                    return Err(RuntimeError::Lingering(change.key().clone()).into());
                }
                None => replicas_to_keep(cx, after).await?,
            };
            if let Some(old) = live.map(ordinals)
                && old.start != kept.start
                && !old.is_empty()
                && (old.start < kept.start || old.end > kept.end)
            {
                return Err(Error::permanent(format!(
                    "{}: that spec.ordinals.start would remove Pods without their hook; change only spec.replicas",
                    change.key()
                )));
            }
            if current <= wanted {
                return Ok(None);
            }
            if cx.pass().is_preview() {
                let pods = pods(cx, after, Source::Cache).await?;
                for (_, pod) in pods.range(kept.end..).rev() {
                    cx.perform(&format!("remove {}", pod.key()), ready(Ok(()))).await?;
                }
                return Ok(None);
            }

            let prepared = match live {
                // No Pod is drained for a change that may be refused.
                Some(_) if change.action() == Action::Replace => {
                    Err(progressing(format!("{} is replaced before it scales down", change.key())))
                }
                Some(live) => self.prepare_last(cx, live, kept.end).await,
                None => Err(progressing(format!("{} takes its Pods back first", change.key()))),
            };
            let next = current - i64::from(prepared.is_ok());
            if next == wanted {
                return Ok(None);
            }
            let mut revised = source_of(desired).value().clone();
            revised["spec"]["replicas"] = next.into();
            cx.replan(change, Object::new(revised)?, cx.policy()).await?;
            let rest = || progressing(format!("{}: scaling from {next} to {wanted}", change.key()));
            Ok(Some(prepared.err().unwrap_or_else(rest)))
        })
    }
}

impl<H> ScaleDown<H> {
    /// Returns once the last Pod of `set` may go. The ordinals below `end` are to stay.
    async fn prepare_last<P: Parent, D: Send + 'static>(
        &self,
        cx: &Context<P, D>,
        set: &Object,
        end: i64,
    ) -> Result<()>
    where
        H: PodHooks<P, D>,
    {
        // The StatefulSets of one step count as one group.
        let mut siblings = cx.own_objects().await?;
        siblings.retain(|it| it.key() != set.key());
        let is_first = !std::mem::replace(&mut cx.notes().is_scaling_down, true);
        let removable = async |source| {
            let replicas = observe(cx, &self.0, set, None, source).await?;
            let last = replicas.iter().find(|it| it.ordinal == ordinals(set).end - 1);
            let Some(last) = last else { return Err(Error::retry("it has no replica to remove")) };
            let mut others = Vec::new();
            for sibling in siblings.iter().filter(|_| !last.is_broken) {
                others.extend(observe(cx, &self.0, sibling, None, source).await?);
            }
            let mut obstacles = removal_obstacles(&replicas, last, end);
            obstacles.extend(others.iter().filter(|it| it.is_down()));
            let states = Vec::from_iter(obstacles.iter().map(|it| (&it.key, it.health.clone())));
            let wait = |error| progressing(format!("{} is not removed yet: {error}", last.key));
            require_ready(&states).map_err(wait)?;
            if !is_first && !last.is_broken {
                return Err(progressing(format!(
                    "{} goes after the Pods of another StatefulSet",
                    last.key
                )));
            }
            Ok((last.key.clone(), as_pod(last)?))
        };
        let (key, pod) = removable(Source::Cache).await?;
        // The spec that asks for this may have been reverted already.
        cx.pass().confirm_parent(true).await?;
        self.0.before_removal(cx, &pod).await.map_err(|error| polled(error).context(key))?;
        // The cache may lag, and the hook may have taken long.
        removable(Source::Server).await?;
        cx.pass().confirm_parent(true).await
    }
}

fn as_pod(replica: &Replica) -> Result<Pod> {
    let (name, namespace) = (Some(replica.key.name.clone()), replica.key.namespace.clone());
    let named = Pod {
        metadata: ObjectMeta { name, namespace, ..Default::default() },
        ..Default::default()
    };
    Ok(replica.pod.as_ref().map_or(Ok(named), Object::parse)?)
}
