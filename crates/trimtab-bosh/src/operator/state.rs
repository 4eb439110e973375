//! `status.state`: a report of how far a pass came. Nothing is decided by it.

use trimtab_controller::Result;

use super::{State, context::Context};

const RESOLVED: [State; 6] = [
    State::OpsApplied,
    State::VariableGenerated,
    State::VariableInterpolated,
    State::DataGathered,
    State::Deploying,
    State::Deployed,
];

fn reported(cx: &Context) -> Option<State> {
    cx.parent().status.as_ref()?.state
}

/// Reports the state in which every pass starts.
pub(super) fn begin(cx: &Context) -> Result<()> {
    let is_new = reported(cx).is_none_or(|state| state == State::Created);
    reach(cx, if is_new { State::Created } else { State::Updated })
}

/// Reports `state`, unless the pass comes further.
pub(super) fn reach(cx: &Context, state: State) -> Result<()> {
    let passed = passed(reported(cx), state, cx.data(|pass| pass.is_edited));
    let passed: Vec<_> = passed.iter().map(State::to_string).collect();
    cx.announce("StateChanged", &passed.join(", "));
    cx.set_status(|status| status.state = Some(state))
}

/// The states on the way from one report to the next.
fn passed(from: Option<State>, to: State, is_edited: bool) -> Vec<State> {
    let after = |start| RESOLVED.into_iter().filter(move |state| start < *state && *state <= to);
    let starting_at = |start| [start].into_iter().chain(after(start)).collect();
    match from {
        None => starting_at(State::Created),
        Some(from) if from <= to => after(from).collect(),
        // A Pod that fails is no update.
        Some(_) if to == State::Deploying && !is_edited => vec![to],
        Some(_) => starting_at(State::Updated),
    }
}

#[cfg(test)]
mod tests {
    use super::{State::*, passed};

    #[test]
    fn an_event_names_only_the_states_that_were_passed() {
        for (from, to, is_edited, expected) in [
            (None, Created, false, vec![Created]),
            (None, OpsApplied, false, vec![Created, OpsApplied]),
            (Some(Created), OpsApplied, false, vec![OpsApplied]),
            (Some(DataGathered), Deployed, false, vec![Deploying, Deployed]),
            (Some(Deployed), Deployed, true, vec![]),
            (Some(Deployed), Deploying, false, vec![Deploying]),
            (Some(Deployed), OpsApplied, false, vec![Updated, OpsApplied]),
        ] {
            assert_eq!(passed(from, to, is_edited), expected, "{from:?} to {to}");
        }
    }
}
