//! One step in one pass.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;
use trimtab_controller::{Error, Preview, Result};
use trimtab_core::{Action, Change, Object, ObjectKey, Plan, Readiness};

use super::is_failure;
use crate::{Context, Parent};

/// How many unready children a condition names.
const NAMED: usize = 3;

const TIMED_OUT: &str = "TimedOut";

pub(super) async fn run<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    index: usize,
) -> Result<()> {
    if cx.is_preview() {
        return preview(cx, index).await;
    }
    match converge(cx, index).await {
        Err(error) if is_failure(&error) => {
            cx.run.progress.lock().failed.insert(index);
            cx.run.graph.steps[index].step.on_error(cx, error).await
        }
        result => result,
    }
}

async fn converge<P: Parent, D: Send + 'static>(cx: &Context<P, D>, index: usize) -> Result<()> {
    let step = &cx.run.graph.steps[index].step;
    let (desired, mut plan) = decide(cx, index).await?;
    // A hook may drop a change, which leaves its child as it is.
    let mut live: HashMap<_, _> = stored(&plan).collect();
    if plan.has_changes() {
        step.on_diff(cx, &mut plan).await?;
    }
    settle(cx, index, &plan);
    let mut done = step.apply(cx, plan).await?;
    done.retain(|change| change.desired().is_some());
    live.extend(stored(&done));

    let children = desired.iter().filter_map(|key| live.get(key).cloned()).collect();
    cx.run.progress.lock().children.insert(index, children);

    let mut states = Vec::new();
    for key in &desired {
        states.push(match live.get(key) {
            Some(child) => (key, step.readiness(cx, child).await?),
            None => (key, Readiness::Missing),
        });
    }
    limit(cx, index, verdict(&states), done.has_changes())?;
    step.on_success(cx, &done).await
}

/// The desired objects that exist, as far as the plan knows.
fn stored(plan: &Plan) -> impl Iterator<Item = (ObjectKey, Object)> {
    let desired = plan.entries().iter().filter(|change| change.desired().is_some());
    desired.filter_map(|it| Some((it.key().clone(), it.outcome().or(it.live())?.clone())))
}

/// Tells the pruning what hooks have added to the plan, and which deletes they have taken out.
fn settle<P, D>(cx: &Context<P, D>, index: usize, plan: &Plan) {
    let progress = &mut *cx.run.progress.lock();
    for change in plan.entries().iter().filter(|change| change.desired().is_some()) {
        progress.desired.entry(change.key().clone()).or_insert(index);
    }
    let agreed: HashSet<_> = plan.with(Action::Delete).map(Change::key).collect();
    let proposed = progress.proposed.remove(&index).unwrap_or_default();
    progress.spared.extend(proposed.into_iter().filter(|key| !agreed.contains(key)));
}

/// Runs the hooks that write nothing. Returns the desired identities in order, and the plan.
async fn decide<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    index: usize,
) -> Result<(Vec<ObjectKey>, Plan)> {
    let steps = &cx.run.graph.steps;
    steps[index].step.configure(cx).await?;
    let desired = cx.locate(steps[index].step.desired(cx).await?).await?;
    let mut keys: Vec<_> = desired.iter().map(|object| object.key().clone()).collect();
    keys.sort();
    for key in &keys {
        if let Some(other) = cx.run.progress.lock().desired.insert(key.clone(), index) {
            let (first, second) = (&steps[other.min(index)].name, &steps[other.max(index)].name);
            let problem = format!(
                "{key} is desired twice, by step {first} and by step {second}; rename or remove one"
            );
            return Err(Error::permanent(problem).with_reason("Invalid"));
        }
    }
    Ok((keys, steps[index].step.diff(cx, desired).await?))
}

/// Goes on if all are ready, stalls if one has failed, and waits otherwise.
pub(crate) fn verdict(states: &[(&ObjectKey, Readiness)]) -> Result<()> {
    let describe = |wanted: fn(&Readiness) -> bool| {
        let all: Vec<_> = states.iter().filter(|(_, state)| wanted(state)).collect();
        let named = all.iter().take(NAMED).map(|(key, state)| format!("{key}: {state}"));
        let more = (all.len() > NAMED).then(|| format!("and {} more", all.len() - NAMED));
        (!all.is_empty()).then(|| named.chain(more).collect::<Vec<_>>().join(", "))
    };
    if let Some(failed) = describe(|state| matches!(state, Readiness::Failed(_))) {
        return Err(Error::permanent(failed).with_reason("ChildFailed"));
    }
    describe(|state| *state != Readiness::Ready)
        .map_or(Ok(()), |late| Err(Error::wait(late).with_reason("Progressing")))
}

/// Turns a wait for readiness that has lasted too long into a stall.
fn limit<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    index: usize,
    verdict: Result<()>,
    changed: bool,
) -> Result<()> {
    let (node, parent) = (&cx.run.graph.steps[index], cx.pass().parent());
    let mut waiting = cx.run.state.waiting.lock();
    let earlier = waiting
        .remove(&index)
        .filter(|(generation, _)| *generation == parent.generation() && !changed);
    let (wait, timeout) = match (verdict, node.timeout) {
        (Err(wait), Some(timeout)) if wait.is_wait() => (wait, timeout),
        (verdict, _) => return verdict,
    };
    let since = earlier.map_or_else(Instant::now, |(_, since)| since);
    waiting.insert(index, (parent.generation(), since));

    // A restart loses the clock, and must not take back a timeout that was reported.
    let was_reported = parent.condition(&node.condition).is_some_and(|it| {
        it["reason"] == TIMED_OUT
            && it["observedGeneration"].as_i64() == parent.generation()
            && !changed
    });
    match timeout.checked_sub(since.elapsed()).filter(|_| !was_reported) {
        Some(left) => Err(wait.after(left)),
        None => {
            let late = format!("not ready after {}: {wait}", humantime::format_duration(timeout));
            Err(Error::permanent(late).with_reason(TIMED_OUT))
        }
    }
}

async fn preview<P: Parent, D: Send + 'static>(cx: &Context<P, D>, index: usize) -> Result<()> {
    let (graph, node) = (&cx.run.graph, &cx.run.graph.steps[index]);
    let mut preview = Preview::new(cx.pass().parent().key(), &node.name);
    preview.provisional =
        cx.run.progress.lock().unsettled.iter().any(|earlier| graph.follows(index, *earlier));
    let planned = async {
        let (_, plan) = decide(cx, index).await?;
        let mut is_settled = plan.to_apply().next().is_none();
        for child in
            plan.entries().iter().filter(|it| it.desired().is_some()).filter_map(Change::live)
        {
            is_settled = is_settled && cx.readiness(child).await? == Readiness::Ready;
        }
        Ok::<_, Error>((plan, is_settled))
    };
    let (mut plan, is_settled) = match planned.await {
        Ok(planned) => planned,
        Err(stop) => {
            // It may fail only for want of what an earlier step has yet to make.
            let stop = if preview.provisional { Error::wait(stop.to_string()) } else { stop };
            let copy = if stop.is_wait() {
                Error::wait(stop.to_string())
            } else {
                Error::retry(stop.to_string())
            };
            preview.stop = Some(stop);
            cx.pass().previewed(preview);
            return Err(copy);
        }
    };
    settle(cx, index, &plan);
    let may_be_held = node.step.has_on_diff() && plan.has_changes();
    plan.retain(|change| change.desired().is_some());
    if !node.policy.replace
        && let Some(change) = plan.with(Action::Replace).next()
    {
        preview.stop =
            Some(Error::permanent(format!("{} needs `.replace()` on its step", change.key())));
    }

    let mut children: Vec<_> = plan.entries().iter().filter_map(foreseen).collect();
    children.sort_by(|one, other| one.key().cmp(other.key()));
    let mut progress = cx.run.progress.lock();
    progress.children.insert(index, children);
    preview.provisional |= may_be_held;
    progress.unsettled.extend((!is_settled || preview.provisional).then_some(index));
    (preview.plan, preview.local) = (plan, progress.local.contains(&index));
    cx.pass().previewed(preview);
    Ok(())
}

/// What a change would leave, as far as later steps can be told.
fn foreseen(change: &Change) -> Option<Object> {
    if let Some(outcome) = change.outcome() {
        return Some(outcome.clone());
    }
    let mut value = change.desired()?.object().value().clone();
    value["metadata"]["uid"] =
        change.live().and_then(Object::uid).unwrap_or("not-created-yet").into();
    Object::new(value).ok()
}
