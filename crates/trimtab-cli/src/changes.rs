//! A plan, or what became of one, for people and for programs.

use anstyle::AnsiColor;
use serde_json::{Value, json};
use trimtab::{
    core::{Action, Change, Plan, internal::changes::to_json},
    runtime::Applied,
};

use crate::output::paint;

pub(crate) fn line(change: &Change) -> String {
    let colour = match change.action() {
        Action::Create => AnsiColor::Green,
        Action::Update => AnsiColor::Yellow,
        Action::Replace | Action::Delete => AnsiColor::Red,
        Action::Unchanged => AnsiColor::Cyan,
    };
    let note = change.note().map(|note| format!(" ({note})")).unwrap_or_default();
    format!("{} {}{note}\n", paint(colour, change.action()), change.key())
}

/// The members that stay although they are not desired, and the count of each action.
pub(crate) fn summary(heading: &str, plan: &Plan) -> String {
    let kept = plan.with(Action::Unchanged).filter(|change| change.desired().is_none());
    format!("{}{heading}: {}\n", kept.map(line).collect::<String>(), plan.tally())
}

pub(crate) fn report(applied: &Applied) -> Value {
    let mut changes: Vec<_> = applied.done.entries().iter().collect();
    changes.sort_by_key(|change| change.key());
    let errors = applied.result.as_ref().err().map_or(&[][..], |errors| errors.each());
    json!({
        "changes": changes.into_iter().map(to_json).collect::<Value>(),
        "errors": errors.iter().map(ToString::to_string).collect::<Value>(),
    })
}
