use std::fmt;

use serde_json::Value;

use crate::{
    Desired, Loss, Object, ObjectKey,
    desired::rebase,
    diff, fields,
    loss::{self, Deletion, ScaledAway},
    text::printable,
};

/// How many fields or objects a note names.
const NAMED: usize = 8;

/// What happens to one object. Plans, events, logs and metrics all use these words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// It does not exist yet, or is terminating and will be made again.
    Create,
    /// It is applied over the live object.
    Update,
    /// It is deleted and created anew.
    Replace,
    /// It is no longer desired.
    Delete,
    /// Nothing is written.
    Unchanged,
}

impl Action {
    /// The word, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
            Self::Unchanged => "unchanged",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What happens, or happened, to one object. `Display` gives one line, such as
/// `update Deployment shop/web`.
#[derive(Clone, Debug)]
pub struct Change {
    key: ObjectKey,
    pub(crate) action: Action,
    desired: Option<Desired>,
    live: Option<Object>,
    pub(crate) outcome: Option<Object>,
    pub(crate) immutable: Vec<String>,
    adopts: bool,
    spared: Option<String>,
    remarks: Vec<String>,
    /// Whether it is the part of a change that was done before a failure.
    is_partial: bool,
    /// The rank that must be applied first, since the server refuses this change until then.
    deferred: Option<u8>,
}

impl Change {
    /// An update of `live`, or a create where there is none.
    pub fn apply(desired: Desired, live: Option<Object>) -> Self {
        let exists = live.as_ref().is_some_and(|live| !live.is_terminating());
        let action = if exists { Action::Update } else { Action::Create };
        Self::new(desired.key().clone(), action, Some(desired), live)
    }

    /// A delete of `live`; or nothing, where its annotation protects it.
    pub fn delete(live: Object) -> Self {
        let action = if live.is_protected() { Action::Unchanged } else { Action::Delete };
        Self::new(live.key().clone(), action, None, Some(live))
    }

    fn new(key: ObjectKey, action: Action, desired: Option<Desired>, live: Option<Object>) -> Self {
        Self {
            key,
            action,
            desired,
            live,
            outcome: None,
            immutable: Vec::new(),
            adopts: false,
            spared: None,
            remarks: Vec::new(),
            is_partial: false,
            deferred: None,
        }
    }

    /// The object's identity.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// What happens.
    pub fn action(&self) -> Action {
        self.action
    }

    /// What should exist, unless the object is no longer desired.
    pub fn desired(&self) -> Option<&Desired> {
        self.desired.as_ref()
    }

    /// A hash of what is desired, apart from a Secret's values. It is the same in every pass and
    /// every process, so someone can approve this very change by quoting it.
    pub fn stamp(&self) -> Option<&str> {
        self.desired.as_ref()?.object().annotation(crate::names::STAMP)
    }

    /// What existed before the change.
    pub fn live(&self) -> Option<&Object> {
        self.live.as_ref()
    }

    /// What exists after the change, where the server has said so or nothing changes.
    pub fn outcome(&self) -> Option<&Object> {
        match self.action {
            Action::Unchanged => self.outcome.as_ref().or(self.live()),
            _ => self.outcome.as_ref(),
        }
    }

    /// The fields that make this a replacement.
    pub fn immutable_fields(&self) -> &[String] {
        &self.immutable
    }

    /// Whether the object belonged to nobody, and is taken over.
    pub fn adopts(&self) -> bool {
        self.adopts
    }

    /// What it destroys besides the object.
    pub fn destroys(&self) -> Vec<Loss> {
        loss::judge(self).map(|(losses, _)| losses).unwrap_or_default()
    }

    /// What a replacement creates.
    pub(crate) fn successor(&self) -> Option<Object> {
        Some(rebase(self.desired()?, None).ok()?.object().clone())
    }

    /// Whether the value at a JSON pointer changes, such as `/spec/template`.
    pub fn touches(&self, pointer: &str) -> bool {
        let (before, after) = self.sides();
        self.action != Action::Unchanged && before.pointer(pointer) != after.pointer(pointer)
    }

    /// Leaves the object as it is.
    pub fn skip(&mut self) {
        self.action = Action::Unchanged;
        self.outcome = None;
    }

    /// Applies the object even if it seems unchanged.
    pub fn force(&mut self) {
        if let (Action::Unchanged, Some(desired)) = (self.action, &self.desired) {
            self.action = Self::apply(desired.clone(), self.live.clone()).action;
        }
    }

    /// A unified diff of the object as YAML, with a Secret's values hidden.
    pub fn diff(&self) -> String {
        if self.action == Action::Unchanged {
            return String::new();
        }
        let (before, after) = self.sides();
        diff::text(&self.key, before, after)
    }

    /// The object before and after. Without the server's word, only our own fields are compared.
    fn sides(&self) -> (Value, Value) {
        let desired = self.desired.as_ref().filter(|_| self.action != Action::Delete);
        match (desired, &self.live, &self.outcome) {
            (None, live, _) => {
                let shown = live.clone().map(|live| live.without_bookkeeping().into_value());
                let mut shown = shown.unwrap_or_default();
                shown.as_object_mut().map(|map| map.remove("status"));
                (shown, Value::Null)
            }
            (Some(desired), Some(live), outcome) if self.action != Action::Create => {
                match outcome {
                    // A replacement also discards what other managers have set.
                    None if self.action == Action::Replace => {
                        let after = self.successor().map(Object::into_value).unwrap_or_default();
                        (diff::comparable(&fields::managed_part(live), live.value(), &after), after)
                    }
                    Some(outcome) => (desired.content(live), desired.content(outcome)),
                    None => {
                        let after = desired.object().value().clone();
                        let owned = fields::owned_part(live, desired.manager());
                        (diff::comparable(&owned, live.value(), &after), after)
                    }
                }
            }
            (Some(desired), ..) => (Value::Null, desired.object().value().clone()),
        }
    }

    /// What a reader would not guess from the action.
    pub fn note(&self) -> Option<String> {
        let destroys = loss::judge(self).map(|(_, text)| text);
        let immutable = (!self.immutable.is_empty())
            .then(|| format!("{} cannot change", printable(&self.immutable.join(", "))));
        let live = self.live.as_ref();
        let waits = self.action == Action::Create && live.is_some();
        let protected = self.desired.is_none() && live.is_some_and(Object::is_protected);
        let spared = self.spared.as_ref().map(|reason| format!("not desired, but {reason}"));
        let notes = [
            spared.as_deref(),
            immutable.as_deref(),
            destroys.as_deref(),
            self.adopts.then_some("adopts it"),
            waits.then_some("once the terminating one is gone"),
            protected.then_some("not desired, but protected by its annotation"),
        ];
        let shared = if self.is_partial { Vec::new() } else { self.shared_fields() };
        let more = self.remarks.iter().chain(&shared).map(String::as_str);
        let notes: Vec<_> = notes.into_iter().flatten().chain(more).collect();
        (!notes.is_empty()).then(|| notes.join("; "))
    }

    /// Names the fields that an update drops in vain.
    fn shared_fields(&self) -> Vec<String> {
        let (Action::Update, Some(desired), Some(live), Some(outcome)) =
            (self.action, &self.desired, &self.live, &self.outcome)
        else {
            return Vec::new();
        };
        let shared = fields::shared_fields(live, outcome, desired.manager());
        let describe = |fields: &[(String, String)]| {
            let paths: Vec<_> = fields.iter().map(|(_, path)| path.clone()).collect();
            staying(&paths, &format!("also set by {}", fields.first()?.0))
        };
        shared.chunk_by(|one, next| one.0 == next.0).filter_map(describe).collect()
    }
}

/// Whether it scales a StatefulSet down and so destroys `claim`.
pub fn destroys_claim(change: &Change, claim: &ObjectKey) -> bool {
    ScaledAway::by(change).is_some_and(|pods| pods.includes(claim))
}

/// How the live object is deleted, if it is.
pub fn deletion_of(change: &Change) -> Option<Deletion> {
    let live =
        change.live().filter(|_| matches!(change.action, Action::Delete | Action::Replace))?;
    Some(Deletion::of(live, change.desired().map(Desired::object)))
}

/// Takes back a delete, for a `reason` that its note gives.
pub fn cancel_delete(change: &mut Change, reason: String) {
    if change.action == Action::Delete {
        (change.action, change.spared) = (Action::Unchanged, Some(reason));
    }
}

/// Adds to its note.
pub fn add_note(change: &mut Change, remark: String) {
    change.remarks.push(remark);
}

/// Adds to its note that these fields stay although they are not desired, and why.
pub fn note_leftover_fields(change: &mut Change, fields: &[String], reason: &str) {
    change.remarks.extend(staying(fields, reason));
}

/// Puts it off until the changes of `rank` are made.
pub fn defer(change: &mut Change, rank: u8) {
    change.deferred = Some(rank);
}

/// The rank that it waits for, if it was put off.
pub fn deferred_until(change: &Change) -> Option<u8> {
    change.deferred
}

/// The same change, planned anew for a live object that differs from the one that it saw.
#[must_use]
pub fn replan(change: Change, desired: Desired, live: Option<Object>) -> Change {
    Change { remarks: change.remarks, ..Change::apply(desired, live) }
}

/// The part of it that was done before it failed: an update that left `stored`, or else the
/// delete of a replacement.
#[must_use]
pub fn partly_done(change: &Change, stored: Option<Object>, remark: &str) -> Change {
    let action = if stored.is_some() { Action::Update } else { Action::Delete };
    Change {
        action,
        outcome: stored,
        adopts: false,
        is_partial: true,
        remarks: vec![remark.into()],
        ..change.clone()
    }
}

/// Turns an update into a replacement, because `fields` cannot change.
pub fn require_replacement(change: &mut Change, fields: Vec<String>) {
    if change.action == Action::Update {
        (change.action, change.immutable, change.outcome) = (Action::Replace, fields, None);
    }
}

/// Marks this as the adoption of an object that belonged to nobody.
pub fn adopt(change: &mut Change) {
    change.adopts = true;
    change.force();
}

/// Records what the server stored. An update that changed no content becomes unchanged.
pub fn record_stored(change: &mut Change, stored: Object) {
    if let (Action::Update, Some(desired), Some(live)) =
        (change.action, &change.desired, &change.live)
        && !change.adopts
        && !desired.differs(live, &stored)
    {
        change.action = Action::Unchanged;
    }
    change.outcome = Some(stored);
}

/// Its line and its diff, in ANSI colours.
pub fn styled(change: &Change) -> String {
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') => format!("\x1b[32m{line}\x1b[0m\n"),
        Some(b'-') => format!("\x1b[31m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    format!("\x1b[1m{change}\x1b[0m\n{}", change.diff().lines().map(paint).collect::<String>())
}

fn staying(fields: &[String], reason: &str) -> Option<String> {
    let named = some_of(fields.iter().cloned(), fields.len());
    (!fields.is_empty()).then(|| format!("cannot remove {named}, {}", printable(reason)))
}

/// The first few of `count` names, and how many more there are.
pub(crate) fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let more = (count > NAMED).then(|| format!(" and {} more", count - NAMED));
    let named = Vec::from_iter(names.take(NAMED)).join(", ") + &more.unwrap_or_default();
    printable(&named).into_owned()
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.key)?;
        self.note().map_or(Ok(()), |note| write!(f, " ({note})"))
    }
}
