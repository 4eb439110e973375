//! The points at which the operator is cut off.

use std::fmt;

use super::baseline::Record;
use crate::{Fault, Match, Request};

/// One crash. It names its write by target and turn, since concurrent writes have no fixed order.
#[derive(Clone, Debug)]
pub(super) struct CrashPoint {
    target: Request,
    turn: usize,
    after: bool,
    pub(super) delete_while_down: bool,
}

pub(super) fn all(first: &Record, second: &Record) -> Vec<CrashPoint> {
    let mut points = Vec::new();
    for (index, write) in first.writes.iter().enumerate() {
        let mut target =
            Request { namespace: None, status: None, uri: String::new(), ..write.clone() };
        // A name that the other run did not use is generated, so any name has to do.
        if !second.writes.iter().any(|other| is_for(&target, other)) {
            target.name = None;
        }
        let turn = first.writes.iter().take(index + 1).filter(|w| is_for(&target, w)).count();
        let precedes_deletion = first.writes_before_deletion.is_some_and(|count| index < count);
        for delete_while_down in [false].into_iter().chain(precedes_deletion.then_some(true)) {
            for after in [false, true] {
                points.push(CrashPoint { target: target.clone(), turn, after, delete_while_down });
            }
        }
    }
    points
}

fn is_for(target: &Request, request: &Request) -> bool {
    !request.dry_run
        && request.verb == target.verb
        && request.group == target.group
        && request.resource == target.resource
        && request.subresource == target.subresource
        && (target.name.is_none() || request.name == target.name)
}

impl CrashPoint {
    /// The fault that stops the operator at this point.
    pub(super) fn fault(&self) -> (Match, Fault) {
        let target = self.target.clone();
        let write = Match::any().when(move |request| is_for(&target, request)).nth(self.turn);
        (write, if self.after { Fault::HoldAnswer } else { Fault::Hang })
    }
}

impl fmt::Display for CrashPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.after { "after" } else { "before" };
        write!(f, "cut off just {side} `{}`", self.target)?;
        if self.turn > 1 {
            write!(f, " number {}", self.turn)?;
        }
        if self.delete_while_down {
            f.write_str(", with the deletion made while it was down")?;
        }
        Ok(())
    }
}
