use std::fmt;

use crate::{Action, Change, Desired};

/// What happens, or happened, to a set of objects. `Display` gives each change with its diff.
#[derive(Clone, Debug, Default)]
pub struct Plan(Vec<Change>);

impl Plan {
    /// Every object, the unchanged ones too.
    pub fn entries(&self) -> &[Change] {
        &self.0
    }

    /// The same, to edit.
    pub fn entries_mut(&mut self) -> &mut [Change] {
        &mut self.0
    }

    /// The objects that get this action.
    pub fn with(&self, action: Action) -> impl Iterator<Item = &Change> {
        self.0.iter().filter(move |change| change.action == action)
    }

    /// Whether any object gets this action.
    pub fn has(&self, action: Action) -> bool {
        self.with(action).next().is_some()
    }

    /// The objects that are not unchanged.
    pub fn changed(&self) -> impl Iterator<Item = &Change> {
        self.0.iter().filter(|change| change.action != Action::Unchanged)
    }

    /// Whether anything is written.
    pub fn has_changes(&self) -> bool {
        self.changed().next().is_some()
    }

    /// The objects that are created, updated or replaced.
    pub fn to_apply(&self) -> impl Iterator<Item = &Desired> {
        self.changed().filter_map(Change::desired)
    }

    /// Drops the changes that `keep` rejects.
    pub fn retain(&mut self, keep: impl FnMut(&Change) -> bool) {
        self.0.retain(keep);
    }

    /// How many objects get each action, as in `2 create, 1 unchanged`.
    pub fn tally(&self) -> String {
        use Action::{Create, Delete, Replace, Unchanged, Update};
        let counts =
            [Create, Update, Replace, Delete, Unchanged].map(|it| (self.with(it).count(), it));
        let shown = counts.iter().filter(|(count, it)| *count > 0 || *it == Unchanged);
        shown.map(|(count, action)| format!("{count} {action}")).collect::<Vec<_>>().join(", ")
    }

    /// The changes on one line, without diffs.
    pub fn summary(&self) -> String {
        self.changed().map(Change::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl FromIterator<Change> for Plan {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}

impl Extend<Change> for Plan {
    fn extend<I: IntoIterator<Item = Change>>(&mut self, changes: I) {
        self.0.extend(changes);
    }
}

impl IntoIterator for Plan {
    type Item = Change;
    type IntoIter = std::vec::IntoIter<Change>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.changed().try_for_each(|change| write!(f, "{change}\n{}", change.diff()))
    }
}
