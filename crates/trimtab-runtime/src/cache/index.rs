//! The state of a store, fed by two sources that race: the watch, and the answers to our own
//! requests. No I/O happens here, so every interleaving can be tested.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use trimtab_core::ObjectKey;

use super::Cached;

/// A namespace and a name, within one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn of(key: &ObjectKey) -> Self {
        Self([key.namespace.as_deref().unwrap_or_default(), "/", &key.name].concat().into())
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace).filter(|it| !it.is_empty())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }
}

/// Who made a write, so that its echo can be hidden from them. Any number that others do not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer(pub u64);

/// A change in a [`Store`](super::Store).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The object before; `None` if it is new to the store.
    pub before: Option<Cached>,
    /// The object now; `None` if it has gone, or no longer matches the store's selector.
    pub after: Option<Cached>,
    /// Who knows of this already, or is about to learn of it from the answer to their request.
    pub(crate) known_to: Option<Writer>,
    /// Whether it comes from the store's first list, and so is no news about the cluster.
    pub initial: bool,
}

/// What the answer to a request says of an object.
pub(super) enum Answer {
    Stored(Cached),
    /// The object with this uid is gone, or out of the store's sight.
    Gone(String),
    /// There is no such object.
    Absent,
    Unknown,
}

struct Entry {
    object: Cached,
    /// We know it to be gone, and keep it until the watch agrees.
    buried: bool,
    /// The last list that named it.
    listed: u64,
    /// The list that was the latest when an answer last touched it.
    answered: Option<u64>,
}

struct Flight {
    id: u64,
    writer: Option<Writer>,
    /// The entry as it was when the request left.
    before: Option<Cached>,
    /// What the watch has said since, and whether that was a deletion.
    heard: Option<(Cached, bool)>,
    /// The last event that was hidden from the writer.
    hidden: Option<Event>,
    spans_a_list: bool,
}

#[derive(Default)]
pub(super) struct Index {
    entries: HashMap<Name, Entry>,
    by_owner: HashMap<Arc<str>, BTreeSet<Name>>,
    flights: HashMap<Name, Vec<Flight>>,
    last_flight: u64,
    list: u64,
    listing: bool,
    has_listed: bool,
    /// Objects that we wrote while a list ran and that it did not name. Either it was too early
    /// for them or they are gone again, in which case no event will say so.
    pub(super) suspects: Vec<Name>,
    /// What listeners have yet to hear.
    pub(super) events: Vec<Event>,
}

impl Index {
    pub(super) fn get(&self, name: &Name) -> Option<&Cached> {
        self.entries.get(name).filter(|entry| !entry.buried).map(|entry| &entry.object)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Cached> {
        self.entries.values().filter(|entry| !entry.buried).map(|entry| &entry.object)
    }

    pub(super) fn labelled(&self, owner: &str) -> impl Iterator<Item = &Cached> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten().filter_map(|name| self.get(name))
    }

    pub(super) fn begin_list(&mut self) {
        self.list += 1;
        self.listing = true;
    }

    /// Takes in an object from the list or the watch.
    pub(super) fn observe(&mut self, object: Cached) {
        self.hear(&object, false);
        let (name, list) = (object.name().clone(), self.list);
        match self.entries.get_mut(&name) {
            // Only an answer can be ahead of the server. Otherwise the server has been restored.
            Some(entry) if entry.answered.is_some() && object.is_older_than(&entry.object) => {
                entry.listed = list
            }
            Some(entry)
                if !entry.buried
                    && object.is_covered_by(&entry.object)
                    && entry.object.is_covered_by(&object) =>
            {
                (entry.listed, entry.answered) = (list, None);
            }
            Some(entry) if entry.buried && entry.object.uid() == object.uid() => {
                entry.listed = list
            }
            _ => self.replace(
                &name,
                Some(Entry { object, buried: false, listed: list, answered: None }),
                None,
            ),
        }
    }

    pub(super) fn observe_gone(&mut self, object: &Cached) {
        self.hear(object, true);
        if self.entries.get(object.name()).is_some_and(|entry| !object.is_older_than(&entry.object))
        {
            self.replace(object.name(), None, None);
        }
    }

    pub(super) fn end_list(&mut self) {
        let unlisted = self.entries.iter().filter(|(_, entry)| entry.listed != self.list);
        let unlisted: Vec<_> =
            unlisted.map(|(name, it)| (name.clone(), it.answered, it.buried)).collect();
        for (name, answered, buried) in unlisted {
            if answered != Some(self.list) {
                self.replace(&name, None, None);
            } else if !buried {
                self.suspects.push(name);
            }
        }
        self.flights.values_mut().flatten().for_each(|flight| flight.spans_a_list = true);
        (self.listing, self.has_listed) = (false, true);
    }

    /// Notes that a request about `name` is about to leave.
    pub(super) fn depart(&mut self, name: &Name, writer: Option<Writer>) -> u64 {
        self.last_flight += 1;
        let (id, before) = (self.last_flight, self.get(name).cloned());
        let flight = Flight { id, writer, before, heard: None, hidden: None, spans_a_list: false };
        self.flights.entry(name.clone()).or_default().push(flight);
        id
    }

    /// Takes in the answer to a request.
    pub(super) fn land(&mut self, name: &Name, id: u64, answer: Answer) {
        let Some(flights) = self.flights.get_mut(name) else { return };
        let Some(at) = flights.iter().position(|flight| flight.id == id) else { return };
        let flight = flights.remove(at);
        if flights.is_empty() {
            self.flights.remove(name);
        }

        let heard_last = match (&answer, &flight.heard) {
            (Answer::Stored(stored), Some((heard, gone))) => {
                stored.is_older_than(heard) || (*gone && stored.is_covered_by(heard))
            }
            (Answer::Gone(uid), Some((heard, _))) => heard.uid() != Some(uid),
            _ => true,
        };
        // The writer was spared an event which the answer does not account for.
        if let Some(event) = flight.hidden.filter(|_| heard_last) {
            self.events.push(Event { known_to: None, ..event });
        }

        let entry = self.entries.get(name);
        let buried = |entry: &Entry| Entry {
            object: entry.object.clone(),
            buried: true,
            answered: Some(self.list),
            ..*entry
        };
        let new = match answer {
            Answer::Stored(stored) => {
                let is_known = |entry: &Entry| {
                    stored.is_covered_by(&entry.object)
                        || (entry.buried && entry.object.uid() == stored.uid())
                };
                if entry.is_some_and(is_known)
                    || flight.heard.is_some_and(|(heard, _)| stored.is_covered_by(&heard))
                {
                    return;
                }
                let is_listed = entry
                    .is_some_and(|it| it.listed == self.list && it.object.uid() == stored.uid());
                if flight.spans_a_list && !is_listed && !self.listing {
                    self.suspects.push(name.clone());
                }
                let listed = if is_listed { self.list } else { 0 };
                Some(Entry { object: stored, buried: false, listed, answered: Some(self.list) })
            }
            Answer::Gone(uid) => entry.filter(|entry| entry.object.uid() == Some(&uid)).map(buried),
            Answer::Absent => {
                let is_same = |entry: &&Entry| {
                    flight.before.as_ref().is_some_and(|it| it.uid() == entry.object.uid())
                };
                entry.filter(is_same).map(buried)
            }
            Answer::Unknown => None,
        };
        if new.is_some() {
            self.replace(name, new, flight.writer);
        }
    }

    fn hear(&mut self, object: &Cached, gone: bool) {
        for flight in self.flights.get_mut(object.name()).into_iter().flatten() {
            flight.heard = Some((object.clone(), gone));
        }
    }

    fn replace(&mut self, name: &Name, new: Option<Entry>, writer: Option<Writer>) {
        let visible = |entry: &Entry| (!entry.buried).then(|| entry.object.clone());
        let after = new.as_ref().and_then(visible);
        let old = match new {
            Some(new) => self.entries.insert(name.clone(), new),
            None => self.entries.remove(name),
        };
        let before = old.as_ref().and_then(visible);

        if let Some(owner) = before.as_ref().and_then(Cached::owner_label)
            && let Some(names) = self.by_owner.get_mut(owner)
        {
            names.remove(name);
            if names.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        if let Some(owner) = after.as_ref().and_then(Cached::owner_label) {
            self.by_owner.entry(owner.clone()).or_default().insert(name.clone());
        }

        if before.is_some() || after.is_some() {
            let mut event = Event { before, after, known_to: writer, initial: !self.has_listed };
            // The echo often overtakes the answer, which then decides whether it was one.
            if let (None, Some(flight)) =
                (writer, self.flights.get_mut(name).and_then(|all| all.first_mut()))
            {
                event.known_to = flight.writer;
                flight.hidden = flight.writer.map(|_| event.clone());
            }
            self.events.push(event);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trimtab_core::Object;

    use super::*;
    use crate::Kind;

    /// `a5` is the object with uid `a` at version 5.
    fn state(text: &str) -> Cached {
        let metadata = json!({"name": "x", "uid": text[..1], "resourceVersion": text[1..]});
        let object =
            Object::new(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap();
        Cached::new(&Kind::from(&object), &object)
    }

    /// Returns the final state, how often the writer was woken, and whether a check is due.
    fn play(script: &str) -> (String, usize, bool) {
        let (mut index, mut flight) = (Index::default(), 0);
        let name = state("a1").name().clone();
        index.begin_list();
        index.end_list();
        for step in script.split(", ") {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("list", _) => index.begin_list(),
                ("complete", _) => index.end_list(),
                ("event", it) => index.observe(state(it)),
                ("gone", it) => index.observe_gone(&state(it)),
                ("send", _) => flight = index.depart(&name, Some(Writer(1))),
                ("stored", it) => index.land(&name, flight, Answer::Stored(state(it))),
                ("deleted", uid) => index.land(&name, flight, Answer::Gone(uid.into())),
                ("absent", _) => index.land(&name, flight, Answer::Absent),
                ("lost", _) => index.land(&name, flight, Answer::Unknown),
                ("quiet", _) => index.events.clear(),
                other => panic!("unknown step {other:?}"),
            }
        }
        let show = |it: &Cached| {
            format!("{}{}", it.uid().unwrap(), it.object().resource_version().unwrap())
        };
        let wakes = index.events.iter().filter(|event| event.known_to.is_none()).count();
        (index.get(&name).map(show).unwrap_or_default(), wakes, !index.suspects.is_empty())
    }

    #[test]
    fn answers_and_events_agree_in_any_order() {
        #[rustfmt::skip]
        let cases = [
            ("the answer counts at once", "send, stored a2", "a2", 0, false),
            ("its echo is silent", "send, stored a2, event a2", "a2", 0, false),
            ("also when it comes first", "send, event a2, stored a2", "a2", 0, false),
            ("an older event undoes nothing", "send, stored a5, event a3", "a5", 0, false),
            ("a later edit wakes the writer", "send, event a2, event a3, stored a2", "a3", 1, false),
            ("so does the echo of a lost answer", "send, event a2, lost", "a2", 1, false),
            ("a late answer revives nothing", "send, event a2, gone a3, stored a2", "", 1, false),
            ("nor does a late event", "event a1, quiet, send, deleted a, event a2", "", 0, false),
            ("our own deletion is silent", "event a1, quiet, send, gone a2, deleted a", "", 0, false),
            ("a successor survives the old deletion", "event a1, quiet, send, deleted a, send, stored b3, gone a2", "b3", 0, false),
            ("someone else's successor is seen", "event a1, quiet, send, deleted a, gone a2, event b3", "b3", 1, false),
            ("a list reports what vanished", "event a1, quiet, list, complete", "", 1, false),
            ("also what we wrote before it", "send, stored a2, list, complete", "", 1, false),
            ("and nothing that stayed", "event a1, quiet, list, event a1, complete", "a1", 0, false),
            ("an older list undoes nothing", "list, send, stored a5, event a3, complete", "a5", 0, false),
            ("and revives nothing", "event a1, quiet, list, send, deleted a, event a1, complete", "", 0, false),
            ("a write that a list missed is checked", "list, send, stored a2, complete", "a2", 0, true),
            ("also when its answer is late", "send, list, complete, stored a2", "a2", 0, true),
            ("a read that finds nothing counts", "event a1, quiet, send, absent", "", 0, false),
            ("but not against a newer object", "send, event a2, absent", "a2", 1, false),
            ("a restored server is believed", "event a9, quiet, list, event a4, complete", "a4", 1, false),
        ];
        for (case, script, state, wakes, suspect) in cases {
            assert_eq!(play(script), (state.to_owned(), wakes, suspect), "{case}");
        }
    }
}
