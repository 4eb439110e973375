//! What two clean runs say that every run must reach.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use crate::{Request, Snapshot};

/// The checkpoint that every scenario ends with.
pub(super) const END: &str = "the end of the scenario";
/// The key in a snapshot of what `Sweep::outside` sees.
pub(super) const OUTSIDE: &str = "outside";

/// What happened in a run that ended well.
pub(super) struct Record {
    pub(super) crashed: bool,
    /// The writes up to the crash, without dry-runs.
    pub(super) writes: Vec<Request>,
    pub(super) writes_before_deletion: Option<usize>,
    /// The same for the outside calls that may change something.
    pub(super) outside_calls: Vec<Request>,
    pub(super) calls_before_deletion: Option<usize>,
    pub(super) written: Vec<(String, Value)>,
    pub(super) states: Vec<(String, Snapshot)>,
}

/// An object's key, and a JSON pointer into it.
type Field = (String, String);

#[derive(Debug)]
pub(super) struct Baseline {
    states: Vec<(String, Snapshot)>,
    /// Each generated field, and how many values the operator gives it in a clean run.
    generated: BTreeMap<Field, usize>,
}

impl Baseline {
    pub(super) fn new(first: &Record, second: &Record) -> Result<Self, String> {
        if first.writes.is_empty() {
            return Err("the operator wrote nothing; it must use the client that it is given, \
                        and the scenario must give it work in the run's namespace"
                .into());
        }
        let mut fields = BTreeSet::new();
        for ((_, one), (_, other)) in first.states.iter().zip(&second.states) {
            for (key, object) in &one.objects {
                let other = other.objects.get(key).unwrap_or(&Value::Null);
                differing(object, other, "", &mut |at| _ = fields.insert((key.clone(), at)));
            }
        }
        let with_limit = |field| {
            let limit = values(&first.written, &field).max(values(&second.written, &field));
            (field, limit.max(1))
        };
        let generated = fields.into_iter().map(with_limit).collect();
        let baseline = Self { states: first.states.clone(), generated };

        for (checkpoint, state) in &second.states {
            baseline.compare(checkpoint, state, None).map_err(|problem| {
                format!(
                    "two runs disagree; make the scenario wait until the operator has finished, \
                     or remove the difference with `Sweep::normalize`: {problem}"
                )
            })?;
        }
        Ok(baseline)
    }

    pub(super) fn generated(&self) -> impl Iterator<Item = &Field> {
        self.generated.keys()
    }

    /// Whether a clean run ends with anything in its namespace.
    pub(super) fn has_survivors(&self) -> bool {
        self.states.last().is_some_and(|(_, end)| end.keys().any(|key| key != OUTSIDE))
    }

    /// `at_crash` is the state in which the deletion cut the scenario short, if it did.
    pub(super) fn compare(
        &self,
        checkpoint: &str,
        state: &Snapshot,
        at_crash: Option<&Snapshot>,
    ) -> Result<(), String> {
        let (mut clean, state) = (self.clean(checkpoint)?, self.masked(state));
        if let Some(at_crash) = at_crash {
            allow_early_deletion(&mut clean, &self.clean(END)?, &self.masked(at_crash), &state);
        }
        match clean.diff(&state) {
            None => Ok(()),
            Some(diff) => {
                Err(format!("the state at {checkpoint:?} differs (- clean, + this run):\n{diff}"))
            }
        }
    }

    /// Fails if the operator has replaced a generated value where a clean run keeps it.
    pub(super) fn check_generated(&self, written: &[(String, Value)]) -> Result<(), String> {
        for (field @ (key, pointer), limit) in &self.generated {
            let count = values(written, field);
            if count > *limit {
                return Err(format!(
                    "{pointer} of {key} was generated again: it took {count} values, \
                     against {limit} in a clean run"
                ));
            }
        }
        Ok(())
    }

    fn clean(&self, checkpoint: &str) -> Result<Snapshot, String> {
        let found = self.states.iter().find(|(name, _)| name == checkpoint);
        (found.map(|(_, state)| self.masked(state)))
            .ok_or_else(|| format!("the clean run did not pass the checkpoint {checkpoint:?}"))
    }

    fn masked(&self, state: &Snapshot) -> Snapshot {
        let mut state = state.clone();
        self.generated().for_each(|(key, pointer)| state.mask(key, pointer));
        state
    }
}

/// Adjusts what a clean deletion leaves to a scenario that was cut short: an object may never have
/// been made, and one that a clean deletion does not touch may stay as the crash found it.
fn allow_early_deletion(
    left: &mut Snapshot,
    undeleted: &Snapshot,
    at_crash: &Snapshot,
    state: &Snapshot,
) {
    left.objects.retain(|key, clean| match (at_crash.objects.get(key), state.objects.get(key)) {
        (None, None) => false,
        (Some(then), Some(now)) if then == now && undeleted.objects.get(key) == Some(clean) => {
            clean.clone_from(now);
            true
        }
        _ => true,
    });
}

/// How many distinct values were written to a field.
fn values(written: &[(String, Value)], (key, pointer): &Field) -> usize {
    let objects = written.iter().filter(|(written, _)| written == key);
    objects.filter_map(|(_, object)| object.pointer(pointer)).collect::<HashSet<_>>().len()
}

/// Finds the strings and numbers that differ. A difference in shape is not a generated value.
fn differing(one: &Value, other: &Value, pointer: &str, found: &mut dyn FnMut(String)) {
    match (one, other) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                let escaped = name.replace('~', "~0").replace('/', "~1");
                differing(value, &other[name], &format!("{pointer}/{escaped}"), found);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                differing(item, other, &format!("{pointer}/{index}"), found);
            }
        }
        (Value::String(_), Value::String(_)) | (Value::Number(_), Value::Number(_))
            if one != other =>
        {
            found(pointer.to_owned());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_deletion_excuses_only_what_the_scenario_had_yet_to_do() {
        let holding = |version: Option<u8>| Snapshot {
            objects: version.map(|it| ("Secret/a".to_owned(), it.into())).into_iter().collect(),
        };
        // The clean run before and after its deletion, and this run at the crash and at the end.
        for (case, versions, passes) in [
            ("kept, and not made yet", [Some(2), Some(2), None, None], true),
            ("kept, and not edited yet", [Some(2), Some(2), Some(1), Some(1)], true),
            ("kept, and lost", [Some(2), Some(2), Some(1), None], false),
            ("kept, and damaged", [Some(2), Some(2), Some(1), Some(3)], false),
            ("not released", [Some(1), Some(2), Some(1), Some(1)], false),
            ("leaked", [Some(1), None, Some(1), Some(1)], false),
        ] {
            let [undeleted, mut left, at_crash, state] = versions.map(holding);
            allow_early_deletion(&mut left, &undeleted, &at_crash, &state);
            assert_eq!(left == state, passes, "{case}");
        }
    }
}
