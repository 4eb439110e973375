//! The lines at the bottom of a terminal that are redrawn while a command works. Where standard
//! error is not a terminal, nothing is drawn.

use std::{sync::LazyLock, time::Duration};

use anstream::{AutoStream, ColorChoice};
use indicatif::{ProgressBar, ProgressStyle};

static BAR: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}");
    ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
});

/// Shows progress until it is dropped.
#[must_use]
pub(crate) struct Spinner(());

pub(crate) fn start(text: &str) -> Spinner {
    show(text);
    BAR.enable_steady_tick(Duration::from_millis(120));
    Spinner(())
}

impl Drop for Spinner {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}

pub(crate) fn is_drawn() -> bool {
    !BAR.is_hidden()
}

pub(crate) fn show(text: &str) {
    BAR.set_message(match AutoStream::choice(&std::io::stderr()) {
        ColorChoice::Never => anstream::adapter::strip_str(text).to_string(),
        _ => text.to_owned(),
    });
}

/// Prints something that stays.
pub(crate) fn above<T>(print: impl FnOnce() -> T) -> T {
    BAR.suspend(print)
}
