use std::{collections::HashMap, fmt};

use crate::{Desired, Object, ObjectKey, hash::Digest};

/// What the server said to a dry-run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// It would store this.
    Stored(Object),
    /// These fields cannot change, but a replacement would be accepted.
    Immutable(Vec<String>),
}

/// The results of dry-runs for objects that the proof cannot decide, so that each is dry-run
/// once and not in every pass. It holds one entry per object, valid while neither side changes.
#[derive(Default)]
pub struct Memory(HashMap<ObjectKey, Entry>);

struct Entry {
    uid: Option<String>,
    desired: Digest,
    live: Digest,
    /// `None` for "no change".
    answer: Option<Answer>,
}

impl Memory {
    /// Takes in the answer to a real apply of `desired`.
    pub fn applied(&mut self, desired: &Desired, stored: &Object) {
        if desired.is_proved_by(stored) {
            self.0.remove(desired.key());
        } else {
            self.remember(desired, stored, None);
        }
    }

    /// Forgets the objects that `keep` rejects.
    pub fn retain(&mut self, mut keep: impl FnMut(&ObjectKey) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    pub(crate) fn remember(&mut self, desired: &Desired, live: &Object, answer: Option<Answer>) {
        let entry = Entry {
            uid: live.uid().map(str::to_owned),
            desired: desired.digest,
            live: Digest::of(&desired.content(live)),
            answer,
        };
        self.0.insert(desired.key().clone(), entry);
    }

    pub(crate) fn recall(&self, desired: &Desired, live: &Object) -> Option<&Option<Answer>> {
        let entry = self.0.get(desired.key())?;
        let is_current = entry.uid.as_deref() == live.uid()
            && entry.desired == desired.digest
            && entry.live == Digest::of(&desired.content(live));
        is_current.then_some(&entry.answer)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
