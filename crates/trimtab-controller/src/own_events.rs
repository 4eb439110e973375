//! The events that hooks ask for.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// How many a pass emits.
pub(crate) const MOST_EVENTS: usize = 16;

#[derive(PartialEq, Hash)]
pub(crate) struct OwnEvent {
    pub(crate) is_warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) note: String,
}

/// The reason and a hash of each event that a parent's last pass asked for.
#[derive(Default)]
pub(crate) struct Emitted(Vec<(&'static str, u64)>);

impl Emitted {
    /// Those of a pass's events that do not repeat the last one's. A pass that did not come to its
    /// end says nothing about the reasons that it did not give.
    pub(crate) fn new_among(&mut self, events: Vec<OwnEvent>, is_complete: bool) -> Vec<OwnEvent> {
        let id =
            |it: &OwnEvent| (it.reason, BuildHasherDefault::<DefaultHasher>::new().hash_one(it));
        let is_open = |reason| !is_complete && events.iter().all(|event| event.reason != reason);
        let kept = self.0.iter().copied().filter(|(reason, _)| is_open(*reason));
        let now = kept.chain(events.iter().map(id)).collect();
        let before = std::mem::replace(&mut self.0, now);
        events.into_iter().filter(|event| !before.contains(&id(event))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_emitted_again_only_after_a_pass_without_it() {
        let mut emitted = Emitted::default();
        for (notes, is_complete, expected) in [
            (&["a"][..], true, "a"),
            (&["a"], true, ""),
            (&[], false, ""),
            (&["a", "b"], true, "b"),
            (&[], true, ""),
            (&["a"], false, "a"),
        ] {
            let event =
                |note: &&str| OwnEvent { is_warning: true, reason: "Hot", note: (*note).into() };
            let new = emitted.new_among(notes.iter().map(event).collect(), is_complete);
            assert_eq!(String::from_iter(new.into_iter().map(|it| it.note)), expected, "{notes:?}");
        }
    }
}
