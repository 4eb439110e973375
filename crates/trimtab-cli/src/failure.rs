use std::{io, process::ExitCode};

use trimtab::runtime::Error;

use crate::output;

/// How many of the errors of one sort are shown.
const SHOWN: usize = 10;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a command did not do its job.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Runtime(#[from] Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    /// The status is 2, as for bad arguments, because 1 is a plan with changes. It is 3 if
    /// `--fail-on` is the only cause.
    pub(crate) fn report(&self) -> ExitCode {
        let is_refusal = |error: &Error| matches!(error, Error::Impact { .. });
        match self {
            Self::Runtime(errors) if errors.each().iter().all(is_refusal) => {
                errors.each().iter().for_each(|error| output::error(&error.to_string()));
                output::hint("to allow these changes, run again without --fail-on");
                return ExitCode::from(3);
            }
            Self::Runtime(errors) => {
                let is_unowned = |error: &&Error| matches!(error, Error::Unowned(_));
                let (unowned, others): (Vec<_>, Vec<_>) =
                    errors.each().iter().partition(is_unowned);
                for errors in [&others, &unowned] {
                    errors.iter().take(SHOWN).for_each(|error| output::error(&error.to_string()));
                    if errors.len() > SHOWN {
                        output::error(&format!("and {} more", errors.len() - SHOWN));
                    }
                }
                if !unowned.is_empty() {
                    output::hint("--adopt takes over objects that belong to nobody");
                }
                if others
                    .iter()
                    .any(|error| matches!(error, Error::Immutable { obstacle: None, .. }))
                {
                    output::hint("--replace deletes such objects and creates them again");
                }
            }
            other => output::error(&other.to_string()),
        }
        ExitCode::from(2)
    }
}
