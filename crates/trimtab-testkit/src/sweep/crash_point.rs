//! The points at which the operator is cut off.

use std::fmt;

use super::baseline::Record;
use crate::{Fault, Match, Request, Verb};

/// One crash. It names its write by target and turn, since concurrent writes have no fixed order.
#[derive(Clone, Debug)]
pub(super) struct CrashPoint {
    target: Request,
    turn: usize,
    pub(super) cut: Cut,
    pub(super) delete_while_down: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cut {
    Before,
    After,
    /// The operator goes on, with an error in place of the answer. This is for outside calls.
    LostAnswer,
}

pub(super) fn all(first: &Record, second: &Record) -> Vec<CrashPoint> {
    let mut points = among(&first.writes, &second.writes, first.writes_before_deletion);
    points.extend(among(&first.outside_calls, &second.outside_calls, first.calls_before_deletion));
    points
}

/// `others` are the writes of the second clean run.
fn among(
    writes: &[Request],
    others: &[Request],
    before_deletion: Option<usize>,
) -> Vec<CrashPoint> {
    let mut points = Vec::new();
    for (index, write) in writes.iter().enumerate() {
        let mut target =
            Request { namespace: None, status: None, uri: String::new(), ..write.clone() };
        // A name that the other run did not use is generated, so any name has to do. The same goes
        // for a syncer that is named after its run.
        if !others.iter().any(|other| is_for(&target, other)) {
            match target.verb {
                Verb::Outside => target.resource.clear(),
                _ => target.name = None,
            }
        }
        let turn = writes.iter().take(index + 1).filter(|w| is_for(&target, w)).count();
        let precedes_deletion = before_deletion.is_some_and(|count| index < count);
        let mut add = |cut, delete_while_down| {
            points.push(CrashPoint { target: target.clone(), turn, cut, delete_while_down })
        };
        for delete_while_down in [false].into_iter().chain(precedes_deletion.then_some(true)) {
            add(Cut::Before, delete_while_down);
            add(Cut::After, delete_while_down);
        }
        if write.verb == Verb::Outside {
            add(Cut::LostAnswer, false);
        }
    }
    points
}

fn is_for(target: &Request, request: &Request) -> bool {
    !request.dry_run
        && request.verb == target.verb
        && request.group == target.group
        && (target.resource.is_empty() || request.resource == target.resource)
        && request.subresource == target.subresource
        && (target.name.is_none() || request.name == target.name)
}

impl CrashPoint {
    /// The fault that stops the operator at this point.
    pub(super) fn fault(&self) -> (Match, Fault) {
        let target = self.target.clone();
        let write =
            Match::verb(target.verb).when(move |request| is_for(&target, request)).nth(self.turn);
        let fault = match self.cut {
            Cut::Before => Fault::Hang,
            Cut::After => Fault::HoldAnswer,
            Cut::LostAnswer => Fault::LoseAnswer,
        };
        (write, fault)
    }
}

impl fmt::Display for CrashPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.cut {
            Cut::Before => "cut off just before",
            Cut::After => "cut off just after",
            Cut::LostAnswer => "left without the answer to",
        };
        write!(f, "{how} `{}`", self.target)?;
        if self.turn > 1 {
            write!(f, " number {}", self.turn)?;
        }
        if self.delete_while_down {
            f.write_str(", with the deletion made while it was down")?;
        }
        Ok(())
    }
}
