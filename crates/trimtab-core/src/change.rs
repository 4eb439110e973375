use std::fmt;

use serde_json::{Value, json};

use crate::{
    Desired, Error, Impact, Loss, Object, ObjectKey,
    desired::rebase,
    diff, fields,
    impact::{self, Declared},
    loss::{self, Deletion, Losses, ScaleDown},
    order::rank,
    text::{printable, some_of},
    tree::unread,
};

/// What happens to one object. Plans, events, logs and metrics all use these words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// It does not exist yet, or is terminating and will be made again.
    Create,
    /// It is applied over the live object.
    Update,
    /// It is deleted and created again.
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
    immutable: Vec<String>,
    /// What a replacement creates.
    pub(crate) successor: Option<Object>,
    pub(crate) declared: Declared,
    adopts: bool,
    /// Why a delete was cancelled.
    kept_because: Option<String>,
    /// Why a hook holds it.
    held_because: Option<String>,
    notes: Vec<String>,
    /// Whether it is the part of a change that was done before a failure.
    is_partial: bool,
    /// The rank that must be applied first, since the server refuses this change until then.
    deferred: Option<u8>,
    /// The states of a thing outside the cluster, which is no object.
    external: Option<Box<(Value, Value)>>,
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
            successor: None,
            declared: Declared::default(),
            adopts: false,
            kept_because: None,
            held_because: None,
            notes: Vec::new(),
            is_partial: false,
            deferred: None,
            external: None,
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

    /// The most that it does to running Pods and to data.
    ///
    /// ```
    /// # use serde_json::json;
    /// # use trimtab_core::{Change, Impact, Object};
    /// let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}});
    /// assert_eq!(Change::delete(Object::new(claim)?).impact(), Impact::Destroy);
    /// # Ok::<(), trimtab_core::Error>(())
    /// ```
    pub fn impact(&self) -> Impact {
        let mut all = [Impact::Destroy, Impact::Restart].into_iter();
        all.find(|it| self.has_impact(*it)).unwrap_or_default()
    }

    /// Whether it has this impact. One change can both restart and destroy.
    pub fn has_impact(&self, impact: Impact) -> bool {
        match impact {
            Impact::InPlace => self.impact() == impact,
            Impact::Restart => impact::restarts(self),
            Impact::Destroy => impact::destroys(self),
        }
    }

    /// How many Pods it replaces or stops. That is known only for the built-in workloads.
    pub fn restarted_pods(&self) -> usize {
        impact::restarted_pods(self)
    }

    /// What it destroys besides the object.
    pub fn destroys(&self) -> Vec<Loss> {
        self.losses().map(|(losses, _)| losses).unwrap_or_default()
    }

    fn losses(&self) -> Option<Losses> {
        match self.scale_down() {
            Some(pods) => Some(pods.losses()),
            None if matches!(self.action, Action::Delete | Action::Replace) => {
                loss::of_deletion(self.live()?, self.desired(), self.successor.as_ref())
            }
            None => None,
        }
    }

    /// The Pods that this removes from a StatefulSet, if their claims are deleted with them.
    pub(crate) fn scale_down(&self) -> Option<ScaleDown<'_>> {
        let live = self.live().filter(|it| it.key().group_kind() == ("apps", "StatefulSet"))?;
        let after = match self.action {
            Action::Replace => self.successor.as_ref(),
            // Without a dry-run, a `replicas` that is not desired may belong to another manager.
            Action::Update => self.outcome().or_else(|| {
                Some(self.desired()?.object())
                    .filter(|it| it.value()["spec"]["replicas"].is_number())
            }),
            _ => None,
        };
        ScaleDown::between(live, after?)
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

    /// Leaves the object as it is for now. In a step's `on_diff`, the step's other creates and
    /// updates go on, and it then waits with this reason.
    pub fn hold(&mut self, reason: impl Into<String>) {
        if self.action != Action::Unchanged {
            self.skip();
            self.held_because = Some(reason.into());
        }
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
        match self.external {
            Some(_) => diff::of_states(&before, &after),
            None => diff::text(&self.key, before, after),
        }
    }

    /// The object before and after. Without a dry-run, only our own fields are compared.
    fn sides(&self) -> (Value, Value) {
        if let Some(states) = &self.external {
            return (**states).clone();
        }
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
                        let after =
                            self.successor.clone().map(Object::into_value).unwrap_or_default();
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
        let destroys = self.losses().map(|(_, text)| text);
        let immutable = (!self.immutable.is_empty())
            .then(|| format!("{} cannot change", printable(&self.immutable.join(", "))));
        let live = self.live.as_ref();
        let waits = self.action == Action::Create && live.is_some();
        let protected = self.desired.is_none() && live.is_some_and(Object::is_protected);
        let kept_because =
            self.kept_because.as_ref().map(|reason| format!("not desired, but {reason}"));
        let notes = [
            kept_because.as_deref(),
            immutable.as_deref(),
            destroys.as_deref(),
            self.adopts.then_some("adopts it"),
            waits.then_some("once the terminating one is gone"),
            protected.then_some("not desired, but protected by its annotation"),
        ];
        let shared = if self.is_partial { Vec::new() } else { self.shared_fields() };
        let impact = impact::notes(self);
        let more = impact.iter().chain(&self.notes).chain(&shared).map(String::as_str);
        let notes: Vec<_> = notes.into_iter().flatten().chain(more).collect();
        (!notes.is_empty()).then(|| notes.join("; "))
    }

    /// Names the fields that an update drops and that stay, because another manager holds them.
    fn shared_fields(&self) -> Vec<String> {
        let (Action::Update, Some(desired), Some(live), Some(outcome)) =
            (self.action, &self.desired, &self.live, &self.outcome)
        else {
            return Vec::new();
        };
        let shared = fields::shared_fields(live, outcome, desired.manager());
        let describe = |fields: &[(String, String)]| {
            let paths: Vec<_> = fields.iter().map(|(_, path)| path.clone()).collect();
            cannot_remove(&paths, &format!("also set by {}", fields.first()?.0))
        };
        shared.chunk_by(|one, next| one.0 == next.0).filter_map(describe).collect()
    }
}

/// How the live object of `change` is deleted.
pub fn deletion_of(change: &Change) -> Deletion {
    let successor = change.desired().map(Desired::object);
    change.live().map_or(Deletion::Cascade, |live| Deletion::of(live, successor))
}

/// Turns a delete into "unchanged", and gives `reason` in the note.
pub fn cancel_delete(change: &mut Change, reason: String) {
    if change.action == Action::Delete {
        (change.action, change.kept_because) = (Action::Unchanged, Some(reason));
    }
}

/// The reason that was given to [`Change::hold`].
pub fn held_because(change: &Change) -> Option<&str> {
    change.held_because.as_deref().filter(|_| change.action == Action::Unchanged)
}

/// Adds to [`Change::note`].
pub fn add_note(change: &mut Change, note: String) {
    change.notes.push(note);
}

/// Notes the fields of a restored object that stay although they are not desired. `without` is
/// the object as an apply would leave it if no other manager held them.
pub fn note_restored_fields(change: &mut Change, without: &Object) {
    let Some((desired, stored)) = change.desired().zip(change.outcome().or(change.live())) else {
        return;
    };
    let mut fields = Vec::new();
    diff::surplus(&desired.content(stored), &desired.content(without), "", &mut fields);
    change.notes.extend(cannot_remove(&fields, "which the restore set and the input lacks"));
}

/// Postpones a change that the server answered with `refusal`, until `after` has been applied.
pub fn defer(change: &mut Change, after: &ObjectKey, refusal: &str) {
    change.deferred = Some(rank(after));
    change.notes.push(format!("refused for now, and tried after {after}: {refusal}"));
}

/// The [`rank`] that must be applied before `change`, if it was [deferred](defer).
pub fn deferred_until(change: &Change) -> Option<u8> {
    change.deferred
}

/// Plans `change` again, because the live object has become `live`. A replacement becomes an
/// update again, as the object may no longer need to be replaced.
pub fn replan(change: &mut Change, live: Option<Object>) -> Result<(), Error> {
    let Some(desired) = change.desired() else { return Ok(()) };
    let desired = rebase(desired, live.as_ref())?;
    let is_proved = live.as_ref().is_some_and(|live| desired.is_proved_by(live));
    let (notes, declared) = (std::mem::take(&mut change.notes), change.declared);
    *change = Change { notes, declared, ..Change::apply(desired, live) };
    if is_proved {
        change.skip();
    }
    Ok(())
}

/// The part of `change` that is written so far: an update that left `stored`, or else the delete
/// of a replacement.
#[must_use]
pub fn partly_done(change: &Change, stored: Option<Object>, note: &str) -> Change {
    let action = if stored.is_some() { Action::Update } else { Action::Delete };
    let notes = vec![note.into()];
    Change { action, outcome: stored, adopts: false, is_partial: true, notes, ..change.clone() }
}

/// Turns an update into a replacement, because `fields` are immutable.
pub fn require_replacement(change: &mut Change, fields: Vec<String>) {
    if change.action == Action::Update {
        (change.action, change.immutable, change.outcome) = (Action::Replace, fields, None);
        change.successor =
            change.desired().and_then(|it| Some(rebase(it, None).ok()?.object().clone()));
    }
}

/// Marks `change` as the adoption of an object that belonged to nobody.
pub fn adopt(change: &mut Change) {
    change.adopts = true;
    change.force();
}

/// Frees the tree of the live object, if that can be [read again](unread).
pub fn drop_live_tree(change: &mut Change) {
    change.live = change.live.take().map(unread);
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

/// The line and the diff of `change`, in ANSI colours.
pub fn styled(change: &Change) -> String {
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') => format!("\x1b[32m{line}\x1b[0m\n"),
        Some(b'-') => format!("\x1b[31m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    format!("\x1b[1m{change}\x1b[0m\n{}", change.diff().lines().map(paint).collect::<String>())
}

/// The change of a thing outside the cluster from one state to another, with secrets hidden already.
pub fn external(key: ObjectKey, action: Action, before: Value, after: Value) -> Change {
    let declared = Declared { destroys: action == Action::Delete, ..Declared::default() };
    let external = Some((before, after).into());
    Change { external, declared, ..Change::new(key, action, None, None) }
}

/// The change as `-o json` prints it.
pub fn to_json(change: &Change) -> Value {
    let key = change.key();
    json!({
        "action": change.action().as_str(),
        "group": key.group,
        "kind": key.kind,
        "namespace": key.namespace,
        "name": key.name,
        "desired": change.desired().is_some(),
        "impact": change.impact().as_str(),
        "restartedPods": change.restarted_pods(),
        "destroys": change.destroys().into_iter().map(Loss::as_str).collect::<Value>(),
        "note": change.note(),
        "diff": change.diff(),
    })
}

fn cannot_remove(fields: &[String], reason: &str) -> Option<String> {
    let named = some_of(fields.iter().cloned(), fields.len());
    (!fields.is_empty()).then(|| format!("cannot remove {named}, {}", printable(reason)))
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.key)?;
        self.note().map_or(Ok(()), |note| write!(f, " ({note})"))
    }
}
