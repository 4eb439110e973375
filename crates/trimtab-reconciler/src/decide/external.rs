//! Whose a thing outside the cluster is, when its absence is believed, and how its change is shown.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use trimtab_core::{
    Action, Change, ObjectKey,
    internal::{changes, text::some_of},
};

use crate::external::{inventory::MARK_PREFIX, mask};

/// How many characters of a value an event shows.
const LONGEST_VALUE: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Only this may be deleted.
    Ours,
    /// This parent's, and marked for another key. Two keys can lead to one thing, as when a server
    /// gets a new name. The update that marks it anew keeps the old key's deletion away from it.
    OursByAnotherKey,
    Nobody,
    Other,
}

/// For a thing that has `found` where its mark goes, and would have `mark` if it were ours.
pub(crate) fn claim(found: Option<&str>, mark: &str, owner: &str) -> Claim {
    match found {
        Some(found) if found == mark => Claim::Ours,
        Some(found) if found.starts_with(owner) => Claim::OursByAnotherKey,
        Some(found) if found.starts_with(MARK_PREFIX) => Claim::Other,
        _ => Claim::Nobody,
    }
}

/// What this process has lately done to a thing, until the system shows it. Losing it restarts a
/// clock, or stalls a thing whose id has not been stored yet.
#[derive(Clone, Default)]
pub(crate) struct Recent {
    /// What its create returned.
    pub(crate) id: Option<String>,
    pub(crate) last: Last,
    absent_since: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) enum Last {
    /// A create may be on its way, from this process or an earlier one.
    #[default]
    Unknown,
    /// No create was sent, or the last one made nothing.
    NothingMade,
    Created,
    /// With the state that was asked for.
    Updated(Value, Instant),
    Deleted(Instant),
}

impl Recent {
    /// For a recorded thing that is not found: when to look again, unless it is believed by now.
    pub(crate) fn doubt_absence(
        &mut self,
        visible_within: Duration,
        now: Instant,
    ) -> Option<Duration> {
        if matches!(self.last, Last::NothingMade | Last::Deleted(_)) {
            return None;
        }
        look_again(*self.absent_since.get_or_insert(now), visible_within, now)
    }

    pub(crate) fn saw_it(&mut self) {
        self.absent_since = None;
        if matches!(self.last, Last::NothingMade | Last::Created) {
            self.last = Last::Unknown;
        }
    }
}

/// When to look again for what was awaited `since` then, unless its time is up.
pub(crate) fn look_again(since: Instant, within: Duration, now: Instant) -> Option<Duration> {
    let waited = now.duration_since(since);
    let left = within.checked_sub(waited).filter(|left| !left.is_zero())?;
    Some(left.min(waited.max(Duration::from_millis(500))))
}

/// The change from the `live` state to the `desired` one. Either may be missing.
pub(crate) fn change(key: &ObjectKey, live: Option<&Value>, desired: Option<&Value>) -> Change {
    let action = match (live, desired) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ => Action::Update,
    };
    let (live, desired) = (live.unwrap_or(&Value::Null), desired.unwrap_or(&Value::Null));
    let (before, after) = (mask(live, &Value::Null), mask(desired, live));
    let mut fields = Vec::new();
    if action == Action::Update {
        differences("", &before, &after, &mut fields);
    }
    let mut change = changes::external(key.clone(), action, before, after);
    if !fields.is_empty() {
        changes::add_note(&mut change, some_of(fields.iter().cloned(), fields.len()));
    }
    change
}

fn differences(path: &str, before: &Value, after: &Value, found: &mut Vec<String>) {
    let show = |value: &Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let end = text.char_indices().nth(LONGEST_VALUE);
        end.map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
    };
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in new.keys().chain(old.keys().filter(|name| !new.contains_key(*name))) {
                differences(&format!("{path}.{name}"), &before[name], &after[name], found);
            }
        }
        _ => {
            let field = path.strip_prefix('.').map(|path| format!("{path}: ")).unwrap_or_default();
            let line = format!("{field}{} → {}", show(before), show(after));
            found.push(trimtab_core::internal::text::printable(&line).into_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Hidden;

    #[test]
    fn only_the_whole_mark_is_proof() {
        for (found, expected) in [
            (Some("trimtab-a-1"), Claim::Ours),
            (Some("trimtab-a-2"), Claim::OursByAnotherKey),
            (Some("trimtab-b-1"), Claim::Other),
            (Some("made by hand"), Claim::Nobody),
            (None, Claim::Nobody),
        ] {
            assert_eq!(claim(found, "trimtab-a-1", "trimtab-a"), expected, "{found:?}");
        }
    }

    #[test]
    fn absence_is_believed_once_it_has_lasted_or_follows_our_own_answered_call() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut recent = Recent::default();
        let doubt =
            |recent: &mut Recent, at| recent.doubt_absence(seconds(30), start + seconds(at));
        assert_eq!(
            [0, 4, 20, 30].map(|at| doubt(&mut recent, at).map(|it| it.as_secs())),
            [Some(0), Some(4), Some(10), None]
        );
        recent.saw_it();
        assert!(doubt(&mut recent, 31).is_some());
        for (last, is_doubted) in
            [(Last::Created, true), (Last::NothingMade, false), (Last::Deleted(start), false)]
        {
            assert_eq!(doubt(&mut Recent { last, ..Recent::default() }, 0).is_some(), is_doubted);
        }
    }

    #[test]
    fn a_change_says_that_a_hidden_field_differs_and_no_more() {
        let state = |limit: u8, password: &str| json!({"limit": limit, "password": Hidden::new(password), "pin": Hidden::new(4471)});
        let key = ObjectKey::new("external.trimtab.dev", "Role", None, "shop");
        let update = change(&key, Some(&state(1, "plum")), Some(&state(2, "pear")));
        assert_eq!(
            update.to_string(),
            "update Role shop (limit: 1 → 2, password: (hidden) → (hidden, changed))"
        );
        assert_eq!(
            update.diff(),
            "-limit: 1\n-password: (hidden)\n+limit: 2\n+password: (hidden, changed)\n pin: (hidden)\n"
        );
        assert_eq!(
            change(&key, None, Some(&state(1, "plum"))).diff(),
            "+limit: 1\n+password: (hidden)\n+pin: (hidden)\n"
        );
    }
}
