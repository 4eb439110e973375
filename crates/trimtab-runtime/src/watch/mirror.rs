//! Keeps a copy of what several watches say, and reports how the related part of it changes.

use std::collections::{BTreeMap, HashMap, VecDeque};

use futures::{StreamExt, stream};
use trimtab_core::{Object, ObjectKey};

use super::{Sighting, Watch, relation};
use crate::{
    Cached, Error, Kubernetes,
    follow::{Target, Update},
};

/// How many updates are taken in before the picture is drawn again.
const BATCH: usize = 512;

/// Where an object belongs in the picture.
pub(super) enum Place {
    Root,
    /// Under whichever object in the picture has one of these hooks.
    Below(Vec<String>),
    Outside,
}

struct Entry {
    object: Cached,
    place: Place,
}

pub(super) struct Source {
    target: Target,
    place: Box<dyn Fn(&Object) -> Place + Send>,
    /// Whether the watch is of no use without it.
    is_needed: bool,
    entries: BTreeMap<ObjectKey, Entry>,
    /// A list that is under way. It replaces the entries only once it is whole.
    listing: BTreeMap<ObjectKey, Entry>,
    is_synced: bool,
}

impl Source {
    pub(super) fn roots(
        target: Target,
        is_root: impl Fn(&Object) -> bool + Send + 'static,
    ) -> Self {
        let place =
            move |object: &Object| if is_root(object) { Place::Root } else { Place::Outside };
        Self { is_needed: true, ..Self::related(target, place) }
    }

    pub(super) fn related(
        target: Target,
        place: impl Fn(&Object) -> Place + Send + 'static,
    ) -> Self {
        let (entries, listing, place) = (BTreeMap::new(), BTreeMap::new(), Box::new(place));
        Self { target, place, is_needed: false, entries, listing, is_synced: false }
    }

    fn entry(&self, object: Cached) -> Option<(ObjectKey, Entry)> {
        match (self.place)(&object.object()) {
            Place::Outside => None,
            place => Some((object.key(), Entry { object, place })),
        }
    }

    /// Returns the failure to report, if `update` is one.
    fn take_in(&mut self, update: Update) -> Option<Error> {
        match update {
            Update::Listing => self.listing.clear(),
            Update::Listed(object) => {
                let entry = self.entry(object);
                self.listing.extend(entry);
            }
            Update::Complete => {
                (self.entries, self.is_synced) = (std::mem::take(&mut self.listing), true)
            }
            Update::Unserved => (self.entries, self.is_synced) = (BTreeMap::new(), true),
            Update::Changed(object) => {
                self.entries.remove(&object.key());
                let entry = self.entry(object);
                self.entries.extend(entry);
            }
            Update::Gone(object) => drop(self.entries.remove(&object.key())),
            // Someone who may not see Pods still learns how their Deployment fares, and is told once.
            Update::Failed(error @ Error::Forbidden { .. }) if !self.is_needed => {
                return (!std::mem::replace(&mut self.is_synced, true)).then_some(error);
            }
            Update::Failed(error) => return Some(error),
        }
        None
    }
}

type Picture = BTreeMap<ObjectKey, (Cached, Option<ObjectKey>)>;

/// The roots and all that hangs from them, and their keys with each parent before its children.
fn draw(sources: &[Source]) -> (Picture, Vec<ObjectKey>) {
    let (mut queue, mut below) = (VecDeque::new(), HashMap::<&str, Vec<_>>::new());
    for (key, entry) in sources.iter().flat_map(|source| &source.entries) {
        match &entry.place {
            Place::Below(hooks) => {
                hooks.iter().for_each(|it| below.entry(it).or_default().push((key, entry)))
            }
            _ => queue.push_back((key, entry, None)),
        }
    }
    let (mut picture, mut order) = (Picture::new(), Vec::new());
    while let Some((key, entry, parent)) = queue.pop_front() {
        if picture.contains_key(key) {
            continue;
        }
        let children = below.remove(relation::hook(key, entry.object.uid()).as_str());
        queue
            .extend(children.into_iter().flatten().map(|(child, entry)| (child, entry, Some(key))));
        picture.insert(key.clone(), (entry.object.clone(), parent.cloned()));
        order.push(key.clone());
    }
    (picture, order)
}

fn differences(before: &Picture, after: &Picture, order: &[ObjectKey]) -> Vec<Sighting> {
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

impl Kubernetes {
    pub(super) fn mirror(&self, mut sources: Vec<Source>, expected: Vec<ObjectKey>) -> Watch {
        let follows = sources.iter().enumerate().map(|(at, source)| {
            self.follow(source.target.clone()).map(move |update| (at, update)).boxed()
        });
        let mut batches = stream::select_all(follows).ready_chunks(BATCH);
        Box::pin(async_stream::stream! {
            let mut shown: Option<Picture> = None;
            while let Some(batch) = batches.next().await {
                for (at, update) in batch {
                    match sources[at].take_in(update) {
                        Some(error @ Error::Forbidden { .. }) if sources[at].is_needed => {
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
                let (picture, order) = draw(&sources);
                let sightings = differences(shown.as_ref().unwrap_or(&Picture::new()), &picture, &order);
                if shown.is_none() || !sightings.is_empty() {
                    for sighting in sightings {
                        yield Ok(sighting);
                    }
                    // A kind that was not served at first may have turned out to have no namespaces.
                    let is_there = |key: &ObjectKey| {
                        picture.contains_key(key) || picture.contains_key(&ObjectKey { namespace: None, ..key.clone() })
                    };
                    let missing = expected.iter().filter(|key| !is_there(key)).cloned().collect();
                    yield Ok(Sighting::CaughtUp { missing });
                }
                shown = Some(picture);
            }
        })
    }
}
