//! Folds list and watch events into state, for stores, inputs and watches alike.

use std::collections::HashMap;

use super::update::Update;
use crate::{Cached, cached::Name};

/// The objects of one kind, as far as a watch and the responses to our own requests have shown
/// them.
///
/// The server is always believed, even where its version is older, as after a restore of etcd.
/// Only a response can be ahead of the watch, and only until the next list begins.
#[derive(Default)]
pub(crate) struct State {
    entries: HashMap<Name, Entry>,
    is_listing: bool,
}

struct Entry {
    object: Cached,
    /// Set if a response said that the object is gone. The entry stays until the watch agrees.
    tombstone: Option<Tombstone>,
    /// The entry is from a response that came after the latest list began.
    is_ahead: bool,
    /// The latest list, or the watch after it, has named the object.
    is_listed: bool,
}

#[derive(Clone, Copy)]
enum Tombstone {
    Deleted,
    /// It no longer matches the selector, and may come back under its uid.
    Unselected,
}

/// One object before and after it changed, appeared or went.
pub(crate) struct Delta {
    pub(crate) name: Name,
    pub(crate) before: Option<Cached>,
    pub(crate) after: Option<Cached>,
}

impl Entry {
    fn visible(&self) -> Option<&Cached> {
        self.tombstone.is_none().then_some(&self.object)
    }

    fn is_tombstone_of(&self, object: &Cached) -> bool {
        match self.tombstone {
            Some(Tombstone::Deleted) => self.object.uid() == object.uid(),
            Some(Tombstone::Unselected) => object.is_covered_by(&self.object),
            None => false,
        }
    }
}

impl State {
    pub(crate) fn get(&self, name: &Name) -> Option<&Cached> {
        self.entries.get(name)?.visible()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Cached> {
        self.entries.values().filter_map(Entry::visible)
    }

    /// How many objects it knows of, deleted ones included until the watch agrees.
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether a list has begun and is not complete, so that deleted objects may still be here.
    pub(crate) fn is_listing(&self) -> bool {
        self.is_listing
    }

    /// The objects that only a response has shown. After a complete list they need a re-read:
    /// either the list was too early for them, or they are gone again and no event will say so.
    pub(crate) fn unlisted(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys().filter(|name| self.is_unlisted(name))
    }

    pub(crate) fn is_unlisted(&self, name: &Name) -> bool {
        self.entries.get(name).is_some_and(|entry| !entry.is_listed && entry.tombstone.is_none())
    }

    /// Takes in an update, and returns what it changed.
    pub(crate) fn apply(&mut self, update: &Update) -> Vec<Delta> {
        match update {
            Update::Listing => {
                self.is_listing = true;
                for entry in self.entries.values_mut() {
                    (entry.is_ahead, entry.is_listed) = (false, false);
                }
                Vec::new()
            }
            Update::Listed(object) | Update::Changed(object) => Vec::from_iter(self.put(object)),
            Update::Gone(object) => match self.entries.get(object.name()) {
                Some(entry) if object.is_older_than(&entry.object) => Vec::new(),
                _ => Vec::from_iter(self.replace(object.name(), None)),
            },
            Update::Complete => self.end_list(|entry| entry.is_listed || entry.is_ahead),
            Update::Unserved => self.end_list(|_| false),
            Update::Failed(_) => Vec::new(),
        }
    }

    /// Takes in the object that a request returned, unless a later state is known.
    pub(crate) fn put_response(&mut self, object: Cached) -> Option<Delta> {
        let old = self.entries.get(object.name());
        if old.is_some_and(|old| object.is_covered_by(&old.object) || old.is_tombstone_of(&object))
        {
            return None;
        }
        let is_listed = old.is_some_and(|old| old.is_listed && old.object.uid() == object.uid());
        let name = object.name().clone();
        self.replace(&name, Some(Entry { object, tombstone: None, is_ahead: true, is_listed }))
    }

    /// Takes in a response which says that the object with this uid is gone.
    pub(crate) fn put_tombstone(&mut self, name: &Name, uid: Option<&str>) -> Option<Delta> {
        let old = self.entries.get(name).filter(|old| old.object.uid() == uid)?;
        let (object, tombstone) = (old.object.clone(), Some(Tombstone::Deleted));
        self.replace(name, Some(Entry { object, tombstone, is_ahead: true, ..*old }))
    }

    /// Takes in an object that a read returned and that does not match the selector.
    pub(crate) fn put_unselected(&mut self, object: Cached) -> Option<Delta> {
        let (name, tombstone) = (object.name().clone(), Some(Tombstone::Unselected));
        let is_outdated =
            |old: &&Entry| !object.is_older_than(&old.object) && !old.is_tombstone_of(&object);
        let old = self.entries.get(&name).filter(is_outdated)?;
        self.replace(&name, Some(Entry { object, tombstone, is_ahead: true, ..*old }))
    }

    fn put(&mut self, object: &Cached) -> Option<Delta> {
        if let Some(old) = self.entries.get_mut(object.name()) {
            let is_behind = object.is_older_than(&old.object) || old.is_tombstone_of(object);
            if old.is_ahead && is_behind {
                old.is_listed = true;
                return None;
            }
            if old.tombstone.is_none() && object.is_same_version_as(&old.object) {
                (old.is_listed, old.is_ahead) = (true, false);
                return None;
            }
        }
        let new =
            Entry { object: object.clone(), tombstone: None, is_ahead: false, is_listed: true };
        self.replace(object.name(), Some(new))
    }

    fn end_list(&mut self, stays: impl Fn(&Entry) -> bool) -> Vec<Delta> {
        self.is_listing = false;
        let gone = self.entries.extract_if(|_, entry| !stays(entry));
        let gone = gone.filter(|(_, entry)| entry.tombstone.is_none());
        gone.map(|(name, entry)| Delta { name, before: Some(entry.object), after: None }).collect()
    }

    fn replace(&mut self, name: &Name, new: Option<Entry>) -> Option<Delta> {
        let after = new.as_ref().and_then(Entry::visible).cloned();
        let old = match new {
            Some(new) => self.entries.insert(name.clone(), new),
            None => self.entries.remove(name),
        };
        let before = old.as_ref().and_then(Entry::visible).cloned();
        (before.is_some() || after.is_some()).then(|| Delta { name: name.clone(), before, after })
    }
}
