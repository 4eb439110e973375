//! The kind of step that makes children, by the hooks of a [`Step`].

use std::collections::{HashMap, HashSet};

use futures::FutureExt;
use trimtab_controller::{Error, Preview, Result, internal::PassExt};
use trimtab_core::{
    Action, Change, Object, ObjectKey, Plan, Readiness,
    internal::{applying::source_of, changes::held_because},
};

use super::{generate::is_rotation, pacing};
use crate::{
    Context, Parent, Step,
    callbacks::{Call, Converged, Revise, StepKind},
    child::to_objects,
    decide::{
        outcome::Wanted,
        report::{PROGRESSING, require_ready},
    },
    default_hook::is_written,
};

pub(crate) fn has_on_diff<P: Parent, D: Send + 'static>(step: &impl Step<P, D>) -> bool {
    is_written(|(cx, plan)| step.on_diff(cx, plan))
}

pub(crate) struct ChildStep<P, D, S> {
    pub(crate) hooks: S,
    /// Whether they are made from a function, and so are the default ones.
    pub(crate) is_function: bool,
    pub(crate) revisers: Vec<Box<dyn Revise<P, D>>>,
}

impl<P: Parent, D: Send + 'static, S: Step<P, D>> StepKind<P, D> for ChildStep<P, D, S> {
    fn converge<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
    ) -> Call<'a, Converged> {
        Box::pin(async move {
            let (desired, mut plan) = make_plan(&self.hooks, cx, wanted).await?;
            // A hook may drop a change, which leaves its child as it is.
            let mut live: HashMap<_, _> = stored(&plan).collect();
            if plan.has_changes() {
                let reviewed = self.hooks.on_diff(cx, &mut plan).await;
                if reviewed.as_ref().is_err_and(Error::is_wait) {
                    cx.pass().set_held_by_hook(cx.step_name());
                }
                reviewed?;
            }
            let held = Error::join(holds(cx, &plan));
            let uncreated = pacing::hold_back(cx, &mut plan).await?;
            // Until a successor is created, later steps see the children that it will replace.
            let replaced = plan.with(Action::Delete).filter(|_| !uncreated.is_empty());
            let replaced = Vec::from_iter(replaced.filter_map(Change::live).cloned());
            let unfinished = self.revise(cx, &mut plan).await;
            record_edits(cx, &plan, wanted);

            let mut done = match self.hooks.apply(cx, plan).await {
                // An early stage is not ready, and the step's deadline applies to that too.
                Err(wait) if wait.is_wait() && wait.reason() == PROGRESSING => {
                    let readiness =
                        Error::join(unfinished.into_iter().chain([wait])).map_or(Ok(()), Err);
                    return Ok(Converged { done: Plan::default(), readiness, held });
                }
                done => done?,
            };
            done.retain(|change| change.desired().is_some());
            live.extend(stored(&done));
            let children = desired.iter().filter_map(|key| live.get(key).cloned());
            publish(cx, children.chain(replaced).collect(), wanted);

            let mut states = Vec::new();
            for key in desired.iter().filter(|key| !uncreated.contains(key)) {
                states.push(match live.get(key) {
                    Some(child) => (key, self.hooks.readiness(cx, child).await?),
                    None => (key, Readiness::Missing),
                });
            }
            let errors = unfinished.into_iter().chain(require_ready(&states).err());
            let readiness = Error::join(errors).map_or(Ok(()), Err);
            Ok(Converged { done, readiness, held })
        })
    }

    fn preview<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        wanted: &'a mut Wanted,
        preview: &'a mut Preview,
    ) -> Call<'a, bool> {
        Box::pin(async move {
            let (_, mut plan) = make_plan(&self.hooks, cx, wanted).await?;
            let may_be_held = has_on_diff(&self.hooks) && plan.has_changes();
            let mut stops = holds(cx, &plan);
            stops.extend(self.revise(cx, &mut plan).await);
            record_edits(cx, &plan, wanted);
            plan.retain(|change| change.desired().is_some());

            let mut is_steady = !plan.has_changes() && stops.is_empty();
            for child in plan.entries().iter().filter_map(Change::live) {
                is_steady = is_steady && cx.readiness(child).await? == Readiness::Ready;
            }
            publish(cx, plan.entries().iter().filter_map(predicted).collect(), wanted);

            if let Some(change) = plan.with(Action::Replace).next()
                && !cx.policy().replace
            {
                let problem = format!("{} needs `.replace()` on its step", change.key());
                stops.push(Error::permanent(problem));
            }
            cx.published().plans.extend(cx.step().map(|step| (step, plan.clone())));
            preview.stop = Error::join(stops);
            preview.provisional |= may_be_held;
            (preview.plan, preview.local) = (plan, cx.notes().is_local);
            Ok(is_steady)
        })
    }

    fn on_success<'a>(&'a self, cx: &'a Context<P, D>, done: &'a Plan) -> Call<'a, ()> {
        self.hooks.on_success(cx, done).boxed()
    }

    fn on_error<'a>(&'a self, cx: &'a Context<P, D>, error: Error) -> Call<'a, ()> {
        self.hooks.on_error(cx, error).boxed()
    }

    fn delete<'a>(&'a self, cx: &'a Context<P, D>, child: &'a Object) -> Call<'a, ()> {
        self.hooks.delete(cx, child).boxed()
    }

    fn needs_finalizer(&self) -> bool {
        is_written(|(cx, child)| self.hooks.delete(cx, child))
    }

    fn only_builds(&self) -> bool {
        self.is_function && self.revisers.is_empty()
    }

    fn revisers(&mut self) -> Option<&mut Vec<Box<dyn Revise<P, D>>>> {
        Some(&mut self.revisers)
    }
}

impl<P: Parent, D: Send + 'static, S: Sync> ChildStep<P, D, S> {
    /// Has each reviser see each desired child, and returns why some changes are not whole.
    async fn revise(&self, cx: &Context<P, D>, plan: &mut Plan) -> Vec<Error> {
        let mut unfinished = Vec::new();
        for reviser in &self.revisers {
            for change in plan.entries_mut().iter_mut().filter(|it| it.desired().is_some()) {
                let error = reviser.revise(cx, change).await.unwrap_or_else(|error| {
                    change.skip();
                    Some(error)
                });
                cx.published().held.extend(error.as_ref().map(|_| change.key().clone()));
                unfinished.extend(error);
            }
        }
        unfinished
    }
}

/// The waits for the changes that a hook holds.
fn holds<P: Parent, D: Send + 'static>(cx: &Context<P, D>, plan: &Plan) -> Vec<Error> {
    let wait = |change: &Change| {
        let reason = held_because(change)?;
        cx.published().held.extend(change.desired().map(|it| it.key().clone()));
        Some(Error::wait(reason).context(change.key()).with_reason("Held"))
    };
    plan.entries().iter().filter_map(wait).collect()
}

/// Runs the hooks that write nothing. Returns the desired identities in order, and the plan.
async fn make_plan<P: Parent, D: Send + 'static>(
    step: &impl Step<P, D>,
    cx: &Context<P, D>,
    wanted: &mut Wanted,
) -> Result<(Vec<ObjectKey>, Plan)> {
    step.configure(cx).await?;
    let desired = to_objects(&step.desired(cx).await?)?;
    let desired = cx.locate(desired).await?;
    let mut keys: Vec<_> = desired.iter().map(|object| object.key().clone()).collect();
    keys.sort();
    for key in &keys {
        cx.claim(key)?;
        wanted.desired.insert(key.clone());
    }
    Ok((keys, step.diff(cx, desired).await?))
}

/// Records what hooks have added to the plan, and which deletes they have taken out of it.
fn record_edits<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    plan: &Plan,
    wanted: &mut Wanted,
) {
    for change in plan.entries().iter().filter(|change| change.desired().is_some()) {
        if wanted.desired.insert(change.key().clone()) {
            // A hook may add what another step has desired before.
            cx.claim(change.key()).ok();
        }
    }
    let agreed: HashSet<_> = plan.with(Action::Delete).map(Change::key).collect();
    wanted.spared.extend(cx.notes().proposed_deletes.drain(..).filter(|key| !agreed.contains(key)));
}

/// Shows the children of an applied step to later ones.
fn publish<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    mut children: Vec<Object>,
    wanted: &mut Wanted,
) {
    let mut published = cx.published();
    // A child whose change is held may still need one that is no longer desired.
    wanted.is_complete = published.held.is_disjoint(&wanted.desired);
    children.sort_by(|one, other| one.key().cmp(other.key()));
    published.set_children(cx.step(), children);
}

/// The desired objects that exist, as far as the plan knows.
fn stored(plan: &Plan) -> impl Iterator<Item = (ObjectKey, Object)> {
    let desired = plan.entries().iter().filter(|change| change.desired().is_some());
    desired.filter_map(|it| Some((it.key().clone(), it.outcome().or(it.live())?.clone())))
}

/// What a change would leave, as far as later steps can be told.
fn predicted(change: &Change) -> Option<Object> {
    // What a rotation will generate is unknown, and is not what the child has now.
    let mut value = match change.outcome() {
        _ if is_rotation(change) => source_of(change.desired()?),
        Some(outcome) => return Some(outcome.clone()),
        None => change.desired()?.object(),
    }
    .value()
    .clone();
    value["metadata"]["uid"] =
        change.live().and_then(Object::uid).unwrap_or("not-created-yet").into();
    Object::new(value).ok()
}
