//! The state of a store, fed by two sources that race: the watch, and the responses to our own
//! requests. No I/O happens here, so every interleaving can be tested.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    Cached,
    cached::Name,
    follow::{Delta, State, Update},
};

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

/// What the response to a request says of an object.
pub(super) enum Response {
    Stored(Cached),
    /// The object with this uid is gone.
    Gone(String),
    /// There is no such object.
    Absent,
    /// A read found it outside the store's selector.
    Unselected(Cached),
    Unknown,
}

/// A request that has no response yet.
struct InFlight {
    id: u64,
    writer: Option<Writer>,
    /// The object as it was when the request was sent.
    before: Option<Cached>,
    /// What the watch has last said since, and whether that was a deletion.
    watched: Option<(Cached, bool)>,
    /// The last event that was hidden from the writer.
    hidden: Option<Event>,
    spans_a_list: bool,
}

#[derive(Default)]
pub(super) struct Index {
    state: State,
    by_owner: HashMap<Arc<str>, BTreeSet<Name>>,
    in_flight: HashMap<Name, Vec<InFlight>>,
    last_request: u64,
    has_listed: bool,
    /// Objects that we wrote while a list ran, and that the list did not name.
    pub(super) to_reread: Vec<Name>,
    /// The events that listeners have not been given yet.
    pub(super) events: Vec<Event>,
}

impl Index {
    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn labelled(&self, owner: &str) -> impl Iterator<Item = &Cached> + use<'_> {
        self.by_owner.get(owner).into_iter().flatten().filter_map(|name| self.state.get(name))
    }

    /// Takes in an update from the list or the watch.
    pub(super) fn apply(&mut self, update: &Update) {
        if let Some(object) = update.object() {
            for request in self.in_flight.get_mut(object.name()).into_iter().flatten() {
                request.watched = Some((object.clone(), matches!(update, Update::Gone(_))));
            }
        }
        for delta in self.state.apply(update) {
            self.publish(delta, None);
        }
        if matches!(update, Update::Complete | Update::Unserved) {
            self.to_reread.extend(self.state.unlisted().cloned());
            self.in_flight.values_mut().flatten().for_each(|request| request.spans_a_list = true);
            self.has_listed = true;
        }
    }

    /// Notes that a request about `name` is about to be sent, and returns its id.
    pub(super) fn begin_request(&mut self, name: &Name, writer: Option<Writer>) -> u64 {
        self.last_request += 1;
        let (id, before) = (self.last_request, self.state.get(name).cloned());
        let request =
            InFlight { id, writer, before, watched: None, hidden: None, spans_a_list: false };
        self.in_flight.entry(name.clone()).or_default().push(request);
        id
    }

    /// Takes in the response to a request.
    pub(super) fn end_request(&mut self, name: &Name, id: u64, response: Response) {
        let Some(requests) = self.in_flight.get_mut(name) else { return };
        let Some(at) = requests.iter().position(|request| request.id == id) else { return };
        let InFlight { writer, before, watched, hidden, spans_a_list, .. } = requests.remove(at);
        if requests.is_empty() {
            self.in_flight.remove(name);
        }

        let was_echo = match (&response, &watched) {
            (Response::Stored(stored), Some((watched, gone))) => {
                !(stored.is_older_than(watched) || (*gone && stored.is_covered_by(watched)))
            }
            (Response::Gone(uid), Some((watched, _))) => watched.uid() == Some(uid),
            _ => false,
        };
        if let Some(event) = hidden.filter(|_| !was_echo) {
            self.events.push(Event { known_to: None, ..event });
        }

        let delta = match response {
            Response::Stored(stored) if watched.is_some_and(|it| stored.is_covered_by(&it.0)) => {
                None
            }
            Response::Stored(stored) => self.state.put_response(stored),
            Response::Gone(uid) => self.state.put_tombstone(name, Some(&uid)),
            Response::Absent => before.and_then(|it| self.state.put_tombstone(name, it.uid())),
            Response::Unselected(found) => self.state.put_unselected(found),
            Response::Unknown => None,
        };
        let Some(delta) = delta else { return };
        if spans_a_list && !self.state.is_listing() && self.state.is_unlisted(name) {
            self.to_reread.push(name.clone());
        }
        self.publish(delta, writer);
    }

    /// Brings the index by owner up to date, and queues the event.
    fn publish(&mut self, Delta { name, before, after }: Delta, writer: Option<Writer>) {
        if let Some(owner) = before.as_ref().and_then(Cached::owner_label)
            && let Some(names) = self.by_owner.get_mut(owner)
        {
            names.remove(&name);
            if names.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        if let Some(owner) = after.as_ref().and_then(Cached::owner_label) {
            self.by_owner.entry(owner.clone()).or_default().insert(name.clone());
        }

        let mut event = Event { before, after, known_to: writer, initial: !self.has_listed };
        // The echo often overtakes the response, which then decides whether it was an echo.
        if let (None, Some(request)) =
            (writer, self.in_flight.get_mut(&name).and_then(|all| all.first_mut()))
        {
            event.known_to = request.writer;
            request.hidden = request.writer.map(|_| event.clone());
        }
        self.events.push(event);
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
        let (mut index, mut request) = (Index::default(), 0);
        let name = state("a1").name().clone();
        index.apply(&Update::Listing);
        index.apply(&Update::Complete);
        for step in script.split(", ") {
            match step.split_once(' ').unwrap_or((step, "")) {
                ("list", _) => index.apply(&Update::Listing),
                ("complete", _) => index.apply(&Update::Complete),
                ("event", it) => index.apply(&Update::Changed(state(it))),
                ("gone", it) => index.apply(&Update::Gone(state(it))),
                ("send", _) => request = index.begin_request(&name, Some(Writer(1))),
                ("stored", it) => index.end_request(&name, request, Response::Stored(state(it))),
                ("deleted", uid) => index.end_request(&name, request, Response::Gone(uid.into())),
                ("absent", _) => index.end_request(&name, request, Response::Absent),
                ("unselected", it) => {
                    index.end_request(&name, request, Response::Unselected(state(it)))
                }
                ("lost", _) => index.end_request(&name, request, Response::Unknown),
                ("quiet", _) => index.events.clear(),
                other => panic!("unknown step {other:?}"),
            }
        }
        let show = |it: &Cached| {
            format!("{}{}", it.uid().unwrap(), it.object().resource_version().unwrap())
        };
        let wakes = index.events.iter().filter(|event| event.known_to.is_none()).count();
        (index.state.get(&name).map(show).unwrap_or_default(), wakes, !index.to_reread.is_empty())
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
            ("what left the selector stays out", "event a1, quiet, send, unselected a3, event a2", "", 0, false),
            ("until it comes back", "event a1, quiet, list, send, unselected a3, complete, event a4", "a4", 1, false),
            ("which it may have already", "event a1, quiet, send, event a4, unselected a3", "a4", 1, false),
            ("a restored server is believed", "event a9, quiet, list, event a4, complete", "a4", 1, false),
            ("also against our own write", "send, stored a9, list, event a4, complete", "a4", 1, false),
            ("and against our own delete", "event a4, quiet, send, deleted a, list, event a4, complete", "a4", 1, false),
            ("and where it counts a version again", "event a4, quiet, list, event b4, complete", "b4", 1, false),
        ];
        for (case, script, state, wakes, reread) in cases {
            assert_eq!(play(script), (state.to_owned(), wakes, reread), "{case}");
        }
    }
}
