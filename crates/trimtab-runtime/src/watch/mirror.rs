//! Keeps a copy of what several watches say, and reports how the related part of it changes.

use std::collections::{BTreeMap, HashMap, VecDeque};

use futures::{StreamExt, stream};
use trimtab_core::{Object, ObjectKey};

use super::{
    built_in::{owner_id, owner_ids_of},
    sighting::{Sighting, Watch},
};
use crate::{
    Cached, Error, Kind, Kubernetes, Scope,
    follow::{Delta, State, Target, Update, follow},
};

/// How many updates are taken in before the next snapshot.
const BATCH: usize = 512;

type IsRoot = Box<dyn Fn(&Object) -> bool + Send>;

/// One watched kind: either of roots, which were asked for, or of their possible dependents.
pub(super) struct Source {
    target: Target,
    is_root: Option<IsRoot>,
    state: State,
    /// The changes of a list that is under way. They are shown only once the list is whole.
    held_back: Vec<Delta>,
    /// The objects to show, each with the ids of its owners.
    objects: BTreeMap<ObjectKey, (Cached, Vec<String>)>,
    is_synced: bool,
}

impl Source {
    pub(super) fn roots(
        target: Target,
        is_root: impl Fn(&Object) -> bool + Send + 'static,
    ) -> Self {
        Self::new(target, Some(Box::new(is_root)))
    }

    pub(super) fn dependents((kind, scope): (Kind, Scope)) -> Self {
        Self::new(Target::all(kind, scope), None)
    }

    fn new(target: Target, is_root: Option<IsRoot>) -> Self {
        let (state, held_back, objects) = Default::default();
        Self { target, is_root, state, held_back, objects, is_synced: false }
    }

    /// Returns the failure to report, if `update` is a failure.
    fn apply(&mut self, update: Update) -> Option<Error> {
        let is_wanted = |it: &Cached| self.is_root.as_ref().is_none_or(|test| test(&it.object()));
        match update.filtered(is_wanted)? {
            // Someone who may not see Pods still learns how their Deployment fares, and is told once.
            Update::Failed(error @ Error::Forbidden { .. }) if self.is_root.is_none() => {
                return (!std::mem::replace(&mut self.is_synced, true)).then_some(error);
            }
            Update::Failed(error) => return Some(error),
            update => self.held_back.extend(self.state.apply(&update)),
        }
        if !self.state.is_listing() {
            self.is_synced = true;
            std::mem::take(&mut self.held_back).into_iter().for_each(|delta| self.show(delta));
        }
        None
    }

    fn show(&mut self, Delta { name, after, .. }: Delta) {
        let key = self.target.kind.key(name.namespace(), name.name());
        let Some(object) = after else { return drop(self.objects.remove(&key)) };
        let owners = self.is_root.is_none().then(|| owner_ids_of(&object.object()));
        self.objects.insert(key, (object, owners.unwrap_or_default()));
    }
}

/// Each object, with the object that it is shown under.
type Snapshot = BTreeMap<ObjectKey, (Cached, Option<ObjectKey>)>;

/// The roots and their dependents at any depth, and their keys with each owner first.
fn snapshot(sources: &[Source]) -> (Snapshot, Vec<ObjectKey>) {
    let (mut queue, mut by_owner) = (VecDeque::new(), HashMap::<&str, Vec<_>>::new());
    for source in sources {
        for (key, (object, owners)) in &source.objects {
            if source.is_root.is_some() {
                queue.push_back((key, object, None));
            }
            owners.iter().for_each(|owner| by_owner.entry(owner).or_default().push((key, object)));
        }
    }
    let (mut snapshot, mut order) = (Snapshot::new(), Vec::new());
    while let Some((key, object, parent)) = queue.pop_front() {
        if snapshot.contains_key(key) {
            continue;
        }
        let dependents = by_owner.remove(owner_id(key, object.uid()).as_str()).unwrap_or_default();
        queue.extend(dependents.into_iter().map(|(child, object)| (child, object, Some(key))));
        snapshot.insert(key.clone(), (object.clone(), parent.cloned()));
        order.push(key.clone());
    }
    (snapshot, order)
}

fn differences(before: &Snapshot, after: &Snapshot, order: &[ObjectKey]) -> Vec<Sighting> {
    let is_gone = |key, old: &Cached| after.get(key).is_none_or(|(new, _)| new.uid() != old.uid());
    let gone = before.iter().filter(|(key, (old, _))| is_gone(*key, old));
    let mut sightings: Vec<_> = gone.map(|(key, _)| Sighting::Gone(key.clone())).collect();
    for key in order {
        let (new, parent) = &after[key];
        if before
            .get(key)
            .is_none_or(|(old, was_under)| !old.is_same_as(new) || was_under != parent)
        {
            sightings.push(Sighting::Present { object: new.object(), parent: parent.clone() });
        }
    }
    sightings
}

/// Watches all `sources`. Those of the `expected` roots that do not exist are reported as missing.
pub(super) fn mirror(
    cluster: &Kubernetes,
    mut sources: Vec<Source>,
    expected: Vec<ObjectKey>,
) -> Watch {
    let follows = sources.iter().enumerate().map(|(at, source)| {
        follow(cluster, source.target.clone()).map(move |update| (at, update)).boxed()
    });
    let mut batches = stream::select_all(follows).ready_chunks(BATCH);
    Box::pin(async_stream::stream! {
        let mut shown: Option<Snapshot> = None;
        while let Some(batch) = batches.next().await {
            for (at, update) in batch {
                match sources[at].apply(update) {
                    Some(error @ Error::Forbidden { .. }) if sources[at].is_root.is_some() => {
                        yield Err(error);
                        return;
                    }
                    Some(error) => yield Ok(Sighting::Interrupted(error)),
                    None => {}
                }
            }
            if !sources.iter().all(|source| source.is_synced) {
                continue;
            }
            let (now, order) = snapshot(&sources);
            let sightings = differences(shown.as_ref().unwrap_or(&Snapshot::new()), &now, &order);
            if shown.is_none() || !sightings.is_empty() {
                for sighting in sightings {
                    yield Ok(sighting);
                }
                // A kind that was not served at first may have turned out to have no namespaces.
                let is_there = |key: &ObjectKey| {
                    now.contains_key(key) || now.contains_key(&ObjectKey { namespace: None, ..key.clone() })
                };
                let missing = expected.iter().filter(|key| !is_there(key)).cloned().collect();
                yield Ok(Sighting::CaughtUp { missing });
            }
            shown = Some(now);
        }
    })
}
