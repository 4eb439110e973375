//! The answer, for a terminal.

use std::fmt::{self, Formatter};

use anstyle::{AnsiColor, Style};
use trimtab_core::internal::text::printable;

use super::explanation::{Cause, Explanation, State, Step, StepState};

const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default();
const QUIET: Style = Style::new().dimmed();

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (style, state) = match self.state {
            State::Ready => (GOOD, "is ready"),
            State::Reconciling => (BAD, "is not ready"),
            State::Stalled => (BAD, "is stalled"),
            State::Paused => (BAD, "is paused"),
            State::Deleting => (BAD, "is being deleted"),
            State::Unreported => (BAD, "has no current status"),
        };
        write!(f, "{} {}", printable(&self.parent.shown), paint(f, style, state))?;
        let is_reported = matches!(self.state, State::Reconciling | State::Stalled);
        if is_reported && !self.since.is_empty() {
            write!(f, ", since {}", printable(&self.since))?;
        }
        writeln!(f)?;

        // The message of `Ready` joins those of the steps, unless a hook of the parent has failed.
        let is_of_steps = self.steps.iter().any(|step| {
            step.state == StepState::NotReady
                && self.message.starts_with(&format!("step {}: ", step.name))
        });
        let is_of_teardown = self.state == State::Deleting && !self.message.starts_with("step ");
        if !self.message.is_empty() && (is_of_teardown || (is_reported && !is_of_steps)) {
            writeln!(f, "  {}: {}", printable(&self.reason), printable(&self.message))?;
        }
        causes(f, &self.causes, "  ")?;
        if !self.steps.is_empty() {
            writeln!(f)?;
        }
        let width = self.steps.iter().map(|step| step.name.len()).max().unwrap_or_default();
        self.steps.iter().try_for_each(|it| step(f, it, width))
    }
}

fn step(f: &mut Formatter<'_>, step: &Step, width: usize) -> fmt::Result {
    let (reason, message) = (printable(&step.reason), printable(&step.message));
    let (style, state) = match step.state {
        StepState::Ready => (GOOD, "ready".to_owned()),
        StepState::NotReady => (BAD, format!("not ready ({reason})")),
        StepState::Pending => (QUIET, format!("pending: {message}")),
        StepState::Off if message.is_empty() => (QUIET, "off".to_owned()),
        StepState::Off => (QUIET, format!("off: {message}")),
        StepState::Unreported => (QUIET, "not reported".to_owned()),
    };
    writeln!(f, "  {:width$}  {}", step.name, paint(f, style, &state))?;
    // With these reasons the message lists the children, and may be older than what was just read.
    let is_repeated = !step.causes.is_empty() && matches!(&*reason, "Progressing" | "ChildFailed");
    if step.state == StepState::NotReady && !is_repeated && !message.is_empty() {
        writeln!(f, "    {message}")?;
    }
    causes(f, &step.causes, "    ")
}

fn causes(f: &mut Formatter<'_>, all: &[Cause], indent: &str) -> fmt::Result {
    for (at, cause) in all.iter().enumerate() {
        let (branch, stem) =
            if at + 1 == all.len() { ("└─", "  ") } else { ("├─", "│ ") };
        let object = cause.object.as_ref().map(|it| format!("{}: ", it.shown)).unwrap_or_default();
        writeln!(f, "{indent}{branch} {}{}", printable(&object), printable(&cause.message))?;
        let indent = format!("{indent}{stem} ");
        if let Some(remedy) = &cause.remedy {
            writeln!(f, "{indent}{}", paint(f, HINT, &printable(remedy)))?;
        }
        causes(f, &cause.causes, &indent)?;
    }
    Ok(())
}

fn paint(f: &Formatter<'_>, style: Style, text: &str) -> String {
    if f.alternate() { format!("{style}{text}{style:#}") } else { text.to_owned() }
}
