use std::{collections::HashSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_controller::{Error, Result};
use trimtab_core::{
    Change, Lifetime, Object, ObjectKey, Owner, Plan, Preparation, Readiness, names,
};
use trimtab_runtime::{Kind, Policy};

use super::{
    apply::{needs_finalizer, needs_fresh_parent},
    deadline::Deadlines,
    outcome::{Outcome, StepState, Wanted},
    prune::Pruning,
    report::{self, Errors},
    teardown::{self, Next},
};
use crate::graph::{ChildOptions, Graph, Node, TEARDOWN, Until};

/// `config`, `gate` and `web` follow each other; `extra` and `data` follow nothing.
fn graph() -> Graph {
    let (mut graph, mut previous) = (Graph::new(), None);
    for (name, kind) in [
        ("config", "ConfigMap"),
        ("gate", "Secret"),
        ("web", "Service"),
        ("extra", "ConfigMap"),
        ("data", "Pod"),
    ] {
        let mut node = Node::new(name, Some(ChildOptions::default()));
        node.children.kinds.push(Kind::new("v1", kind));
        node.after.extend(previous.zip(matches!(name, "gate" | "web").then_some(Until::Ready)));
        if name == "data" {
            node.children.policy.lifetime = Lifetime::Kept;
        }
        previous = Some(graph.add(node));
    }
    graph
}

fn parent(generation: i64, conditions: Value) -> Object {
    let metadata = json!({"name": "p", "namespace": "yard", "uid": "1", "generation": generation});
    let status = json!({"conditions": conditions});
    let kiln =
        json!({"apiVersion": "a.b/v1", "kind": "Kiln", "metadata": metadata, "status": status});
    Object::new(kiln).unwrap()
}

fn owner() -> Owner {
    Owner::parent("us", &parent(1, Value::Null))
}

/// A child from `STEP [TRAIT…]`, named after its step and of that step's kind.
fn child(text: &str) -> Object {
    let step = text.split(' ').next().unwrap();
    let has = |word| text.split(' ').any(|it| it == word);
    let kind = match step {
        _ if has("as-secret") => "Secret",
        "gate" => "Secret",
        "web" => "Service",
        "data" => "Pod",
        _ => "ConfigMap",
    };
    let namespace = if has("far") { "far" } else { "yard" };
    let metadata = json!({"name": step, "namespace": namespace, "labels": {names::STEP: step}});
    let mut child =
        Object::new(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})).unwrap();
    owner().mark(&mut child, if has("kept") { Lifetime::Kept } else { Lifetime::Bound });
    let mut child = child.into_value();
    let metadata = &mut child["metadata"];
    if has("orphaned") {
        metadata["ownerReferences"] = json!([]);
    }
    if has("protected") {
        metadata["annotations"][names::PRUNE] = "false".into();
    }
    if has("terminating") {
        metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    }
    Object::new(child).unwrap()
}

fn children(texts: &[&str]) -> Vec<Object> {
    texts.iter().map(|text| child(text)).collect()
}

fn names_of(children: &[Object]) -> String {
    children.iter().map(|child| child.key().name.as_str()).collect::<Vec<_>>().join(" ")
}

fn error(word: &str) -> Error {
    match word {
        "waits" | "progresses" => Error::wait(word),
        "stalls" => Error::permanent(word).with_reason("Invalid"),
        "races" => trimtab_runtime::Error::Stale("write".into()).into(),
        _ => Error::retry(word),
    }
}

/// One word for each step; the steps without one are ready. `desires` and `spares` concern `key`.
fn outcomes(words: &str, key: &ObjectKey) -> Vec<Outcome> {
    let outcome = |word| {
        let (state, is_complete) = match word {
            "off" => return Outcome::skipped(StepState::SwitchedOff),
            "unserved" => return Outcome::skipped(StepState::NotServed),
            "pending" => return Outcome::default(),
            "ready" | "desires" | "spares" => (StepState::Ready, true),
            "swallows" => (StepState::Ready, false),
            "progresses" => (StepState::NotReady(error(word)), true),
            _ => (StepState::NotReady(error(word)), false),
        };
        let key_if = |it| HashSet::from_iter((word == it).then(|| key.clone()));
        let wanted = Wanted { desired: key_if("desires"), spared: key_if("spares"), is_complete };
        Outcome { state, wanted, ..Outcome::default() }
    };
    words.split(' ').chain(["ready"; 5]).take(5).map(outcome).collect()
}

fn describe(result: Result<()>) -> String {
    let Err(error) = result else { return "ok".into() };
    let class = match () {
        () if error.is_wait() => "wait",
        () if error.is_permanent() => "stall",
        () => "retry",
    };
    let delay = error.delay().map(|delay| format!(" in {delay:?}")).unwrap_or_default();
    format!("{class}{delay} {}: {error}", error.reason())
}

#[test]
fn a_write_is_preceded_by_a_finalizer_or_a_read_of_the_parent_only_where_needed() {
    #[rustfmt::skip]
    let cases = [
        ("create", "config", "", (false, false)),
        ("update", "config", "", (false, false)),
        ("create", "config far", "", (true, false)),
        ("unchanged", "config far", "", (true, false)),
        ("create", "config far", "keep", (false, false)),
        ("delete", "config far", "", (false, false)),
        ("update", "config orphaned", "", (false, true)),
        ("unchanged", "config orphaned", "", (false, false)),
        ("update", "config", "replace", (false, true)),
        ("create", "config", "replace", (false, false)),
    ];
    for (action, text, option, expected) in cases {
        let (live, mut policy) = (child(text), Policy::default());
        policy.replace = option == "replace";
        policy.lifetime = if option == "keep" { Lifetime::Kept } else { Lifetime::Bound };
        let desired = Preparation::new("us").prepare(live.clone(), None).unwrap();
        let mut change = match action {
            "delete" => Change::delete(live),
            _ => Change::apply(desired, (action != "create").then_some(live)),
        };
        if action == "unchanged" {
            change.skip();
        }
        let (owner, plan) = (owner(), Plan::from_iter([change]));
        let needs =
            (needs_finalizer(&owner, &policy, &plan), needs_fresh_parent(&owner, &policy, &plan));
        assert_eq!(needs, expected, "{action} {text} {option}");
    }
}

#[test]
fn a_child_is_pruned_only_when_no_step_can_need_it() {
    #[rustfmt::skip]
    let cases = [
        ("no step desires it", "config", "ready", true),
        ("its step desires it", "config", "desires", false),
        ("it moved to another step", "config", "ready ready ready desires", false),
        ("a hook took its delete back", "config", "spares", false),
        ("its step is switched off", "config", "off", true),
        ("its kind was not served", "config", "unserved", false),
        ("the next step's kind is not served", "config", "ready unserved", true),
        ("its step no longer exists", "removed", "ready", true),
        ("an unrelated step fails", "config", "ready ready ready ready fails", false),
        ("an unrelated step stalls", "config", "ready ready ready ready stalls", false),
        ("an unrelated step lost a race", "config", "ready ready ready ready races", false),
        ("an unrelated step waits", "config", "ready ready ready ready waits", true),
        ("an unrelated failure was swallowed", "config", "ready ready ready ready swallows", true),
        ("its step's failure was swallowed", "config", "swallows", false),
        ("its step waits before applying", "extra", "ready ready ready waits", false),
        ("its step has applied, and is not ready", "extra", "ready ready ready progresses", true),
        ("its step has not started", "web", "progresses pending pending", false),
        ("another step of its kind waits before applying", "config", "ready ready ready waits", false),
        ("another step of its kind is not ready", "config", "ready ready ready progresses", true),
        ("the next step is not ready", "config", "ready progresses off", false),
        ("the next step's failure was swallowed", "config", "ready swallows", false),
        ("the next but one is not ready", "config", "ready off progresses", false),
        ("the later steps are switched off", "config", "ready off off", true),
        ("only an earlier step is not ready", "web", "progresses off off", true),
        ("its label names a step of another kind", "config as-secret", "ready ready progresses", true),
        ("it is marked to be kept", "config kept", "ready", false),
        ("its step has come to keep its children", "data", "ready", false),
    ];
    for (case, live, steps, expected) in cases {
        let (graph, live) = (graph(), child(live));
        let outcomes = outcomes(steps, live.key());
        let pruning = Pruning::after(&graph, &outcomes);
        assert_eq!(pruning.is_some_and(|it| it.deletes(&owner(), &live)), expected, "{case}");
    }
}

#[test]
fn pruning_does_not_read_the_kinds_of_a_step_that_was_not_applied() {
    let (graph, outcomes) = (graph(), outcomes("ready waits off", child("web").key()));
    let pruning = Pruning::after(&graph, &outcomes).unwrap();
    let read = ["ConfigMap", "Secret", "Service"].map(|it| pruning.concerns(&Kind::new("v1", it)));
    assert_eq!(read, [true, false, true]);
}

#[test]
fn a_teardown_deletes_only_what_goes_with_the_parent() {
    #[rustfmt::skip]
    let cases: [(_, &[_], _, _); 12] = [
        ("near and far", &["config", "web far", "removed"], false, "config web removed"),
        ("already terminating", &["config terminating"], false, "config"),
        ("marked to be kept", &["config kept", "web"], false, "web"),
        ("of a step that has come to keep them", &["data", "web"], false, "web"),
        ("protected", &["config protected", "web"], false, "web"),
        ("the parent is being orphaned", &["config", "web far"], true, ""),
        ("one reference was removed by hand", &["config orphaned", "gate", "web far"], false, "gate web"),
        ("all references were stripped unseen", &["config orphaned", "web far"], false, ""),
        ("kept children and the hook's do not hide that", &["config orphaned", "gate kept", TEARDOWN, "web far"], false, ""),
        ("none ever had a reference", &["gate kept", "web far"], false, "web"),
        ("the hook's, which the garbage collector reaches", &[TEARDOWN], false, ""),
        ("the hook's, which it does not reach", &["teardown far"], false, TEARDOWN),
    ];
    for (case, live, is_orphaning, expected) in cases {
        let deleted = teardown::to_delete(&graph(), &owner(), is_orphaning, children(live));
        assert_eq!(names_of(&deleted), expected, "{case}");
    }
}

#[test]
fn a_teardown_takes_the_steps_in_reverse_and_waits_for_each() {
    #[rustfmt::skip]
    let cases: [(_, &[_], &[_], _); 11] = [
        ("the last steps first", &["config", "gate", "web", "extra"], &[], "delete web extra"),
        ("across a step without children", &["config", "web"], &[], "delete web"),
        ("a later step's child lingers", &["config", "web terminating"], &["web"], "wait for web"),
        ("which holds no unrelated step", &["web terminating", "extra"], &[], "delete extra"),
        ("the last child lingers", &["config terminating"], &[], "wait for config"),
        ("a hook left its child in place", &["config", "web"], &["web"], "delete config"),
        ("a removed step's child goes at once", &["config", "web", "removed"], &[], "delete web removed"),
        ("the hook's objects go last", &["teardown far", "config terminating"], &[], "wait for config"),
        ("when nothing else is left", &["teardown far"], &[], "delete teardown"),
        ("and are not waited for", &["teardown far terminating"], &[], "finish"),
        ("nothing is left", &[], &[], "finish"),
    ];
    for (case, left, handled, expected) in cases {
        let handled = children(handled).iter().map(|child| child.key().clone()).collect();
        assert_eq!(
            shown(teardown::next(&graph(), children(left), &[], &handled)),
            expected,
            "{case}"
        );
    }
}

fn shown(next: Next) -> String {
    match next {
        Next::Delete(children) => format!("delete {}", names_of(&children)),
        Next::DeleteThings(step) => format!("delete the things of {}", graph().steps[step].name),
        Next::WaitFor(child) => format!("wait for {}", child.name),
        Next::RemoveFinalizers => "finish".into(),
    }
}

#[test]
fn things_outside_the_cluster_take_their_turns_among_the_children() {
    for (left, with_things, expected) in [
        (&["config", "web"][..], &[1][..], "delete web"),
        (&["config", "web terminating"], &[1], "wait for web"),
        (&["config"], &[1], "delete the things of gate"),
        (&[], &[0, 2, 1], "delete the things of web"),
        (&["teardown far"], &[0], "delete the things of config"),
    ] {
        assert_eq!(
            shown(teardown::next(&graph(), children(left), with_things, &Default::default())),
            expected
        );
    }
}

#[test]
fn a_steps_condition_follows_from_the_outcomes() {
    #[rustfmt::skip]
    let cases = [
        ("ready", 0, "true Ready: "),
        ("swallows", 0, "true Ready: "),
        ("waits off pending", 1, "true SwitchedOff: "),
        ("waits off pending", 0, "false Waiting: waits"),
        ("stalls pending pending", 0, "false Invalid: stalls"),
        ("waits off pending", 2, "false Pending: step config comes first"),
        ("ready fails pending waits", 2, "false Pending: step gate comes first"),
    ];
    for (steps, step, expected) in cases {
        let outcomes = outcomes(steps, child("web").key());
        let (reason, message) = report::condition(&graph(), &outcomes, step);
        assert_eq!(format!("{} {reason}: {message}", outcomes[step].is_ready()), expected);
    }
}

#[test]
fn the_result_of_a_pass_follows_from_the_outcomes_and_the_parents_on_error() {
    #[rustfmt::skip]
    let cases = [
        ("ready off swallows", false, "ok"),
        ("waits pending pending progresses", false, "wait Waiting: step config: waits; step extra: progresses"),
        ("waits pending pending stalls", false, "stall Invalid: step extra: stalls"),
        ("stalls pending pending fails", false, "retry Failed: step config: stalls; step extra: fails"),
        ("stalls pending pending fails", true, "ok"),
        ("waits pending pending fails", true, "wait Waiting: step config: waits"),
        ("races pending pending fails", true, "retry Changed: step config: "),
    ];
    for (steps, swallows, expected) in cases {
        let mut errors = Errors::new(report::errors(&graph(), outcomes(steps, child("web").key())));
        errors.failure.take_if(|_| swallows);
        let result = describe(errors.into_result());
        assert!(result.starts_with(expected), "{steps}: {result}");
    }
}

#[test]
fn a_failed_child_stalls_its_step_and_an_unready_one_holds_it() {
    use Readiness::{Failed, Missing, Ready};
    let named = "Service yard/web: missing, ".repeat(3);
    let cases = [
        (vec![], "ok".into()),
        (vec![Ready, Ready], "ok".into()),
        (vec![Ready, Missing], "wait Progressing: Service yard/web: missing".into()),
        (vec![Missing; 5], format!("wait Progressing: {named}and 2 more")),
        (
            vec![Missing, Failed("x".into())],
            "stall ChildFailed: Service yard/web: failed: x".into(),
        ),
    ];
    for (states, expected) in cases {
        let web = child("web");
        let states: Vec<_> = states.into_iter().map(|state| (web.key(), state)).collect();
        assert_eq!(describe(report::require_ready(&states)), expected);
    }
}

#[test]
fn a_deadline_runs_from_the_last_change_and_outlasts_a_restart_once_reported() {
    let mut node = Node::new("web", None);
    node.timeout = Some(Duration::from_secs(10));
    let late = "stall TimedOut: not ready after 10s: waits";
    // One step over time: second, generation, the generation reported late, a change, readiness.
    #[rustfmt::skip]
    let passes = [
        (0, 1, 0, false, "waits", "wait in 10s Waiting: waits"),
        (4, 1, 0, false, "waits", "wait in 6s Waiting: waits"),
        (10, 1, 0, false, "waits", late),
        (11, 1, 1, true, "waits", "wait in 10s Waiting: waits"),
        (30, 2, 1, false, "waits", "wait in 10s Waiting: waits"),
        (50, 2, 0, false, "stalls", "stall Invalid: stalls"),
        (60, 2, 0, false, "waits", "wait in 10s Waiting: waits"),
        (80, 2, 2, false, "ready", "ok"),
        (81, 2, 2, false, "waits", late),
    ];
    let (mut deadlines, start) = (Deadlines::default(), Instant::now());
    for (second, generation, reported, has_changed, word, expected) in passes {
        let condition =
            json!({"type": "WebReady", "reason": "TimedOut", "observedGeneration": reported});
        let parent = parent(generation, json!([condition]));
        let readiness = if word == "ready" { Ok(()) } else { Err(error(word)) };
        let now = start + Duration::from_secs(second);
        let result = deadlines.limit(&node, &parent, readiness, has_changed, now);
        assert_eq!(describe(result), expected, "at second {second}");
    }
}
