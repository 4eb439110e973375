//! Divides a store into named parts, so that an event costs the same however many there are.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use trimtab_core::Object;

use super::{Cached, Event, Name, index::Index, store::Listener};

type Sort = dyn Fn(&Object) -> Option<String> + Send + Sync;

/// An event and who is to hear it, once no lock is held.
pub(super) type Delivery = (Arc<Listener>, Event);

/// One way to divide a store.
pub(super) struct Division {
    id: String,
    sort: Box<Sort>,
    members: Mutex<Members>,
    audience: Arc<Audience>,
}

#[derive(Default)]
struct Members {
    part_of: HashMap<Name, String>,
    by_part: HashMap<String, HashMap<Name, Cached>>,
}

/// What a store shows of a division.
#[derive(Clone)]
pub(super) struct Part {
    division: Arc<Division>,
    name: Arc<str>,
}

/// Listeners, by the part that they care about.
#[derive(Default)]
struct Audience(Mutex<HashMap<Arc<str>, Vec<Weak<Listener>>>>);

/// A place in an audience, given up on drop.
pub(super) struct Seat {
    audience: Arc<Audience>,
    part: Arc<str>,
    listener: Weak<Listener>,
}

/// Where the events of one store go, besides its plain listeners.
#[derive(Default)]
pub(super) struct Routes {
    own: Vec<Arc<Division>>,
    /// Divisions of the stores that hold the parents of this one's objects.
    parents: Vec<(Arc<Division>, Arc<Audience>)>,
}

impl Routes {
    pub(super) fn part(&mut self, index: &Index, id: &str, name: &str, sort: Box<Sort>) -> Part {
        let division = self.own.iter().find(|it| it.id == id).cloned().unwrap_or_else(|| {
            let (members, audience) = Default::default();
            let division = Arc::new(Division { id: id.to_owned(), sort, members, audience });
            index.all().for_each(|object| drop(division.place(object.name(), Some(object))));
            self.own.push(division.clone());
            division
        });
        Part { division, name: name.into() }
    }

    /// Seats a listener for the objects whose parents are in `part`.
    pub(super) fn follow(&mut self, part: &Part, listener: &Arc<Listener>) -> Seat {
        let known = self.parents.iter().position(|it| Arc::ptr_eq(&it.0, &part.division));
        let at = known.unwrap_or_else(|| {
            self.parents.push((part.division.clone(), Arc::default()));
            self.parents.len() - 1
        });
        self.parents[at].1.seat(&part.name, listener)
    }

    /// Brings the parts up to date with `index`, which already reflects `events`.
    pub(super) fn route(&self, index: &Index, events: &[Event]) -> Vec<Delivery> {
        let mut out = Vec::new();
        for event in events {
            self.own.iter().for_each(|division| division.route(index, event, &mut out));
            for (division, audience) in &self.parents {
                let parents = event.before.iter().chain(&event.after);
                let mut parts: Vec<_> = (parents.filter_map(Cached::named_parent))
                    .filter_map(|it| division.members.lock().part_of.get(&Name::of(it)).cloned())
                    .collect();
                parts.dedup();
                parts.iter().for_each(|part| audience.tell(part, event, &mut out));
            }
        }
        out
    }
}

impl Division {
    /// Returns the part that the object was in, with its state there, and the one that it is in.
    fn place(
        &self,
        name: &Name,
        now: Option<&Cached>,
    ) -> (Option<(String, Cached)>, Option<String>) {
        let part = now.and_then(|now| (self.sort)(&now.object()));
        let members = &mut *self.members.lock();
        let old = members.part_of.remove(name).and_then(|old| {
            let objects = members.by_part.get_mut(&old)?;
            let object = objects.remove(name)?;
            if objects.is_empty() {
                members.by_part.remove(&old);
            }
            Some((old, object))
        });
        if let Some((part, now)) = part.as_ref().zip(now) {
            members.part_of.insert(name.clone(), part.clone());
            members.by_part.entry(part.clone()).or_default().insert(name.clone(), now.clone());
        }
        (old, part)
    }

    fn route(&self, index: &Index, event: &Event, out: &mut Vec<Delivery>) {
        let Some(name) = event.after.as_ref().or(event.before.as_ref()).map(Cached::name) else {
            return;
        };
        let now = index.get(name);
        match self.place(name, now) {
            (Some((old, _)), Some(new)) if old == new => self.audience.tell(&new, event, out),
            // A move is news even to the writer, who would not hear of the object again.
            (old, new) => {
                let moved =
                    |before, after| Event { before, after, known_to: None, initial: event.initial };
                if let Some((old, object)) = old {
                    self.audience.tell(&old, &moved(Some(object), None), out);
                }
                if let Some(new) = new {
                    self.audience.tell(&new, &moved(None, now.cloned()), out);
                }
            }
        }
    }
}

impl Part {
    pub(super) fn get(&self, name: &Name) -> Option<Cached> {
        self.division.members.lock().by_part.get(&*self.name)?.get(name).cloned()
    }

    pub(super) fn all(&self) -> Vec<Cached> {
        let members = self.division.members.lock();
        members.by_part.get(&*self.name).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    pub(super) fn listen(&self, listener: &Arc<Listener>) -> Seat {
        self.division.audience.seat(&self.name, listener)
    }
}

impl Audience {
    fn seat(self: &Arc<Self>, part: &Arc<str>, listener: &Arc<Listener>) -> Seat {
        let listener = Arc::downgrade(listener);
        self.0.lock().entry(part.clone()).or_default().push(listener.clone());
        Seat { audience: self.clone(), part: part.clone(), listener }
    }

    fn tell(&self, part: &str, event: &Event, out: &mut Vec<Delivery>) {
        let all = self.0.lock();
        let listeners = all.get(part).into_iter().flatten().filter_map(Weak::upgrade);
        out.extend(listeners.map(|listener| (listener, event.clone())));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut all = self.audience.0.lock();
        if let Some(listeners) = all.get_mut(&self.part) {
            listeners.retain(|listener| !listener.ptr_eq(&self.listener));
            if listeners.is_empty() {
                all.remove(&self.part);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Kind;

    fn put(index: &mut Index, routes: &Routes, part: &str, version: u32) -> Vec<Event> {
        let metadata =
            json!({"name": "x", "resourceVersion": version.to_string(), "labels": {"p": part}});
        let object =
            Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap();
        index.observe(Cached::new(&Kind::from(&object), &object));
        let events = std::mem::take(&mut index.events);
        routes.route(index, &events).into_iter().map(|(_, event)| event).collect()
    }

    #[test]
    fn an_event_reaches_only_the_parts_that_it_concerns_and_nothing_is_left_behind() {
        let (mut index, mut routes) = (Index::default(), Routes::default());
        let sort = || Box::new(|object: &Object| object.label("p").map(str::to_owned));
        let parts: Vec<_> =
            (0..200).map(|n| routes.part(&index, "p", &n.to_string(), sort())).collect();
        let listener: Arc<Listener> = Arc::new(|_| ());
        let seats: Vec<_> = parts.iter().map(|part| part.listen(&listener)).collect();

        assert_eq!(put(&mut index, &routes, "7", 1).len(), 1);
        assert_eq!(put(&mut index, &routes, "7", 2).len(), 1);
        let moved = put(&mut index, &routes, "8", 3);
        assert_eq!(moved.iter().map(|it| it.after.is_some()).collect::<Vec<_>>(), [false, true]);
        assert_eq!((parts[7].all().len(), parts[8].all().len()), (0, 1));

        drop(seats);
        assert!(routes.own[0].audience.0.lock().is_empty());
        assert_eq!(routes.own[0].members.lock().by_part.len(), 1);
    }
}
