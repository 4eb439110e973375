use std::collections::{BTreeMap, HashSet};

use crate::{
    Answer, Change, Desired, Error, Memory, Object, ObjectKey, Plan, change::require_replacement,
};

/// How an existing object is told from a changed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Prove locally that nothing changed, and turn to the server only in doubt.
    #[default]
    Prove,
    /// Ask the server about every object, every time. For clusters whose admission changes, is
    /// not idempotent, or treats create and update differently.
    DryRun,
    /// Every existing object is an update.
    Always,
}

/// A plan that may still have questions for the server.
#[derive(Debug)]
pub struct Classification {
    changes: Vec<Change>,
    unproved: Vec<usize>,
}

/// Matches `desired` with `live` by identity. A live object that is not desired is a delete, so
/// pass only objects that are the caller's to delete.
///
/// # Errors
///
/// If two desired objects have one identity.
pub fn classify(
    mode: Mode,
    desired: Vec<Desired>,
    live: Vec<Object>,
    memory: &Memory,
) -> Result<Classification, Error> {
    let mut all = for_keys(desired.iter().map(Desired::key))?;
    let mut live: BTreeMap<ObjectKey, Object> =
        live.into_iter().map(|live| (live.key().clone(), live)).collect();
    for desired in desired {
        let live = live.remove(desired.key());
        add_to(&mut all, mode, desired, live, memory);
    }
    let unwanted = live.into_values().filter(|live| !live.is_terminating());
    all.changes.extend(unwanted.map(Change::delete));
    Ok(all)
}

/// An empty classification, to [add](add_to) these objects to one by one.
///
/// # Errors
///
/// If two have one identity.
pub fn classification_for(objects: &[Object]) -> Result<Classification, Error> {
    for_keys(objects.iter().map(Object::key))
}

fn for_keys<'a>(
    mut keys: impl ExactSizeIterator<Item = &'a ObjectKey>,
) -> Result<Classification, Error> {
    let (count, mut seen) = (keys.len(), HashSet::new());
    match keys.find(|key| count > 1 && !seen.insert(*key)) {
        Some(duplicate) => Err(Error::Duplicate(duplicate.clone())),
        None => Ok(Classification { changes: Vec::with_capacity(count), unproved: Vec::new() }),
    }
}

/// Classifies one more object, and returns its change as far as that is known.
pub fn add_to<'a>(
    all: &'a mut Classification,
    mode: Mode,
    desired: Desired,
    live: Option<Object>,
    memory: &Memory,
) -> &'a mut Change {
    let (at, mut change) = (all.changes.len(), Change::apply(desired.clone(), live.clone()));
    match (live.filter(|live| !live.is_terminating()), mode) {
        (None, _) => {}
        (Some(_), _) if desired.is_final => change.skip(),
        (Some(_), Mode::Always) => {}
        (Some(_), Mode::DryRun) => all.unproved.push(at),
        (Some(live), Mode::Prove) if desired.is_proved_by(&live) => change.skip(),
        (Some(live), Mode::Prove) => match memory.recall(&desired, &live) {
            Some(answer) => record_answer(&mut change, answer.clone()),
            None => all.unproved.push(at),
        },
    }
    all.changes.push(change);
    &mut all.changes[at]
}

impl Classification {
    /// The objects that only a dry-run can settle, each with its live form.
    pub fn questions(&self) -> impl Iterator<Item = (&Desired, &Object)> {
        self.unproved
            .iter()
            .filter_map(|&at| self.changes[at].desired().zip(self.changes[at].live()))
    }

    /// The plan, given the server's answers. An object left without one is an update.
    pub fn answer(
        mut self,
        answers: impl IntoIterator<Item = (ObjectKey, Answer)>,
        memory: &mut Memory,
    ) -> Plan {
        let mut answers: BTreeMap<_, _> = answers.into_iter().collect();
        for &at in &self.unproved {
            let change = &mut self.changes[at];
            let Some(answer) = answers.remove(change.key()) else { continue };
            let Some((desired, live)) = change.desired().zip(change.live()) else { continue };
            let answer = match answer {
                Answer::Stored(stored) if !desired.differs(live, &stored) => None,
                answer => Some(answer),
            };
            memory.remember(desired, live, answer.clone());
            record_answer(change, answer);
        }
        self.without_answers()
    }

    /// The plan in which every doubt is an update. Applying one costs no more than asking.
    pub fn without_answers(self) -> Plan {
        self.changes.into_iter().collect()
    }
}

/// Updates `change` with the result of its dry-run. `None` means that nothing would change.
fn record_answer(change: &mut Change, answer: Option<Answer>) {
    match answer {
        None => change.skip(),
        Some(Answer::Stored(stored)) => change.outcome = Some(stored),
        Some(Answer::Immutable(fields)) => require_replacement(change, fields),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Action, Preparation, names};

    fn map(namespace: &str, name: &str, colour: &str) -> Object {
        let metadata = json!({"name": name, "namespace": namespace});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": colour}});
        Object::new(map).unwrap()
    }

    fn desired(colour: &str) -> Desired {
        Preparation::new("us").prepare(map("shop", "a", colour), None).unwrap()
    }

    /// What a server stores for `desired`, after `admit` has had its way.
    fn stored(desired: &Desired, admit: impl Fn(&mut Value)) -> Object {
        let mut value = desired.object().value().clone();
        let fields = json!({"f:data": {"f:colour": {}}, "f:metadata": {"f:annotations": {format!("f:{}", names::STAMP): {}}}});
        value["metadata"]["managedFields"] = json!([{"manager": "us", "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields}]);
        value["metadata"]["uid"] = "1".into();
        admit(&mut value);
        Object::new(value).unwrap()
    }

    fn run(mode: Mode, desired: &Desired, live: &Object, memory: &Memory) -> (usize, Action) {
        let classified = classify(mode, vec![desired.clone()], vec![live.clone()], memory).unwrap();
        (classified.questions().count(), classified.without_answers().entries()[0].action())
    }

    #[test]
    fn each_mode_asks_what_it_promises() {
        let (red, blue) = (desired("red"), desired("blue"));
        let live = stored(&red, |_| ());
        let going = stored(&red, |live| live["metadata"]["deletionTimestamp"] = "now".into());
        for (mode, desired, live, expected) in [
            (Mode::Prove, &red, &live, (0, Action::Unchanged)),
            (Mode::Prove, &blue, &live, (1, Action::Update)),
            (Mode::Prove, &red, &going, (0, Action::Create)),
            (Mode::DryRun, &red, &live, (1, Action::Update)),
            (Mode::Always, &red, &live, (0, Action::Update)),
        ] {
            assert_eq!(run(mode, desired, live, &Memory::default()), expected, "{mode:?}");
        }
    }

    #[test]
    fn an_answer_is_remembered_until_either_side_changes() {
        let red = desired("red");
        let shout = |live: &mut Value| live["data"]["colour"] = "RED".into();
        let live = stored(&red, shout);
        let mut memory = Memory::default();
        let classified =
            classify(Mode::Prove, vec![red.clone()], vec![live.clone()], &memory).unwrap();
        let plan =
            classified.answer([(red.key().clone(), Answer::Stored(live.clone()))], &mut memory);
        assert!(!plan.has_changes());

        assert_eq!(run(Mode::Prove, &red, &live, &memory), (0, Action::Unchanged));
        assert_eq!(run(Mode::DryRun, &red, &live, &memory).0, 1);
        assert_eq!(run(Mode::Prove, &desired("blue"), &live, &memory).0, 1);
        let edited = stored(&red, |live| live["data"]["colour"] = "pink".into());
        assert_eq!(run(Mode::Prove, &red, &edited, &memory).0, 1);
        let reborn = stored(&red, |live| {
            shout(live);
            live["metadata"]["uid"] = "2".into();
        });
        assert_eq!(run(Mode::Prove, &red, &reborn, &memory).0, 1);
    }

    #[test]
    fn a_name_alone_matches_nothing() {
        let live = vec![map("other", "a", "red")];
        let plan = classify(Mode::Prove, vec![desired("red")], live, &Memory::default());
        let plan = plan.unwrap().without_answers();
        assert_eq!(plan.summary(), "create ConfigMap shop/a, delete ConfigMap other/a");
    }

    #[test]
    fn one_identity_cannot_be_desired_twice() {
        let twins = vec![desired("red"), desired("blue")];
        let error = classify(Mode::Prove, twins, vec![], &Memory::default()).unwrap_err();
        assert!(error.to_string().starts_with("ConfigMap shop/a is desired twice"));
    }
}
