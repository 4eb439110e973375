//! What two clean runs say that every run must reach.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::trial::Record;
use crate::Snapshot;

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
            baseline.compare(checkpoint, state).map_err(|problem| {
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

    pub(super) fn compare(&self, checkpoint: &str, state: &Snapshot) -> Result<(), String> {
        let (_, clean) = (self.states.iter().find(|(name, _)| name == checkpoint))
            .ok_or_else(|| format!("the clean run did not pass the checkpoint {checkpoint:?}"))?;
        match self.masked(clean).diff(&self.masked(state)) {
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

    fn masked(&self, state: &Snapshot) -> Snapshot {
        let mut state = state.clone();
        self.generated().for_each(|(key, pointer)| state.mask(key, pointer));
        state
    }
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
