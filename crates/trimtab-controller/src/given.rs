//! Objects that a preview takes in place of the stored ones.

use trimtab_core::Object;
use trimtab_runtime::{Kind, Query};

#[derive(Default)]
pub(crate) struct Given {
    /// Parents and inputs.
    pub(crate) objects: Vec<Object>,
    /// Whether only these parents are previewed, and those that read these inputs.
    pub(crate) is_exclusive: bool,
    /// The kinds of parents that the cluster does not serve yet. All that they have are in `objects`.
    pub(crate) unserved: Vec<Kind>,
}

impl Given {
    pub(crate) fn of<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Object> {
        self.objects.iter().filter(|object| kind.describes(object))
    }

    /// Edits the stored `answer` to `query`, and returns whether a given object had a part in it.
    pub(crate) fn overlay(&self, query: &Query, answer: &mut Vec<Object>) -> bool {
        let stored = answer.len();
        answer.retain(|old| self.of(query.kind()).all(|new| new.key() != old.key()));
        let kept = answer.len();
        answer.extend(self.of(query.kind()).filter(|new| query.matches(new)).cloned());
        let has_changed = kept != stored || kept != answer.len();
        if has_changed {
            answer.sort_by(|one, other| one.key().cmp(other.key()));
        }
        has_changed
    }
}
