//! Reads and writes the parent's [`Inventory`], and removes the things in it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Namespace;
use trimtab_controller::{Error, Result, internal::PassExt};
use trimtab_core::{Change, Object, ObjectKey, Plan};
use trimtab_runtime::{Kind, Runtime};

use crate::{
    Context, Parent,
    callbacks::Callbacks,
    external::inventory::{ABANDON, GIVEN_ID, INVENTORY, Inventory, Record},
};

/// Whose uid is the origin of a cluster-scoped parent's marks.
pub(crate) const CLUSTER_NAMESPACE: &str = "kube-system";

/// The parent's inventory after this pass's writes, or else an empty one.
pub(super) async fn load<P: Parent, D: Send + 'static>(cx: &Context<P, D>) -> Result<Inventory> {
    let parent = cx.pass().current();
    if let Some(stored) = Inventory::of(&parent)? {
        return Ok(stored);
    }
    let read_origin = async || {
        let name = parent.key().namespace.as_deref().unwrap_or(CLUSTER_NAMESPACE);
        let found = cx.pass().cluster().read(&Kind::of::<Namespace>(), None, name).await?;
        let uid = found.as_ref().and_then(Object::uid).map(str::to_owned);
        uid.ok_or_else(|| Error::retry(format!("the namespace {name} is gone")))
    };
    Ok(Inventory::new(
        parent.key(),
        cx.memory().external.origin.get_or_try_init(read_origin).await?,
    ))
}

/// When the inventory is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Routine,
    /// A user's word that there is no such thing holds for this create alone, and is taken off.
    BeforeCreate,
    /// What the create has done is noted even if the parent was edited meanwhile.
    AfterCreate,
}

/// Writes the edited inventory if it differs, and then takes off the id that a user gave this step.
pub(super) async fn edit<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    moment: Moment,
    edit: impl Fn(&mut Inventory) + Send + Sync,
) -> Result<()> {
    let (empty, given) = (load(cx).await?, format!("{GIVEN_ID}{}", cx.step_name()));
    let annotations = |parent: &Object| {
        let before = Inventory::of(parent)?;
        let mut inventory = before.clone().unwrap_or_else(|| empty.without_things());
        edit(&mut inventory);
        let is_same =
            moment != Moment::BeforeCreate && before.is_some_and(|before| before == inventory);
        Ok(if is_same {
            Vec::new()
        } else {
            vec![(INVENTORY.to_owned(), inventory.encode()?), (given.clone(), None)]
        })
    };
    cx.pass().annotate(annotations, moment == Moment::AfterCreate).await
}

/// The parent's recorded things, each with the step that can delete it, later steps first.
pub(crate) fn all<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
) -> Result<Vec<(Option<usize>, Record)>> {
    let things = Inventory::of(&cx.pass().current())?.into_iter().flat_map(|it| it.things);
    let mut all = Vec::from_iter(things.map(|thing| (cx.graph().step_of_thing(&thing), thing)));
    all.sort_by_key(|(step, _)| std::cmp::Reverse(*step));
    Ok(all)
}

/// Removes them in their order, up to the first that has to wait. A preview adds the deletes to
/// `planned`, and does not make them.
pub(crate) async fn remove_all<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    things: &[(Option<usize>, Record)],
    planned: &mut Plan,
) -> Result<()> {
    for (step, thing) in things {
        planned.extend(Box::pin(remove(cx, callbacks, *step, thing)).await?);
    }
    Ok(())
}

/// Deletes the thing, unless it is to stay, and then its record.
async fn remove<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    callbacks: &Callbacks<P, D>,
    step: Option<usize>,
    thing: &Record,
) -> Result<Option<Change>> {
    let cx = &cx.for_step(step);
    let name = step.and_then(|step| callbacks.steps[step].kind.name_of(thing));
    let name = name.unwrap_or_else(|| thing.identity());
    let abandoned = cx.pass().parent().annotation(ABANDON).unwrap_or_default();
    let only_observes =
        cx.node().and_then(|it| it.external.as_ref()).is_some_and(|it| it.only_observes);
    let mut planned = None;
    if only_observes || step.map_or(thing.kept, |step| callbacks.steps[step].keeps(cx.parent())) {
        leave(cx, &name, "it is kept");
    } else if abandoned.split(',').any(|it| it.trim() == thing.step) {
        leave(cx, &name, "it is abandoned");
    } else {
        let removed = match step {
            Some(step) => callbacks.steps[step].kind.remove(cx, thing).await,
            None => Err(Error::permanent(format!(
                "no step deletes {name} any more; delete it yourself"
            ))
            .with_reason("NoStep")),
        };
        planned = removed.map_err(|error| {
            with_way_out(cx, error.context(format_args!("step {}", thing.step)))
        })?;
    }
    edit(cx, Moment::Routine, |all| all.forget(thing)).await?;
    cx.memory().external.recent.lock().remove(&thing.identity());
    Ok(planned)
}

/// Reports that a thing is forgotten, and not deleted.
pub(super) fn leave<P: Parent, D: Send + 'static>(cx: &Context<P, D>, name: &ObjectKey, why: &str) {
    cx.pass().performed(cx.step_name(), &format!("leave {name} in place, since {why}"));
}

/// Adds the remedy, unless the error is a wait that ends by itself.
fn with_way_out<P: Parent, D: Send + 'static>(cx: &Context<P, D>, error: Error) -> Error {
    if error.is_wait() && error.delay().is_some() {
        return error;
    }
    let steps = BTreeSet::from_iter(all(cx).into_iter().flatten().map(|(_, thing)| thing.step));
    // We never take it off: its author may count on it to keep what a later deletion would destroy.
    let afterwards = match cx.pass().parent().is_terminating() {
        true => "",
        false => {
            ", and remove that annotation afterwards, or later deletions leave their things too"
        }
    };
    let remedy = format!(
        "to go on and leave what is outside the cluster as it is, annotate this object with {ABANDON}={}{afterwards}",
        Vec::from_iter(steps).join(",")
    );
    let remedy = if error.is_wait() { Error::wait(remedy) } else { Error::permanent(remedy) };
    Error::join([error, remedy]).unwrap_or_else(|| Error::retry("the deletion failed"))
}
