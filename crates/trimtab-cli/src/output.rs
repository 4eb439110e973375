//! Results go to standard output, and everything else to standard error.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use trimtab::core::{
    internal::text::{escape_in_json, printable},
    yaml,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Yaml,
    Json,
}

impl Format {
    pub(crate) fn print(self, value: &Value) -> io::Result<()> {
        match self {
            Self::Yaml => data(&yaml::to_string(value)),
            Self::Json => json(&format!("{value:#}")),
        }
    }
}

/// Prints a line of JSON, which by itself escapes only the control characters below the space.
pub(crate) fn json(json: &str) -> io::Result<()> {
    data(&(escape_in_json(json, |it| matches!(it, '\u{7f}'..='\u{9f}')) + "\n"))
}

/// Prints text exactly as it is.
pub(crate) fn data(text: &str) -> io::Result<()> {
    write(io::stdout(), text)
}

/// Prints text with its colours, or without where they are not wanted.
pub(crate) fn styled(text: &str) -> io::Result<()> {
    write(anstream::stdout(), text)
}

/// A reader that has seen enough, as `head` does, is no failure.
fn write(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(crate) fn paint(colour: AnsiColor, text: impl std::fmt::Display) -> String {
    let style = Style::new().fg_color(Some(colour.into()));
    format!("{style}{text}{style:#}")
}

pub(crate) fn error(text: &str) {
    to_stderr(AnsiColor::Red, "error:", text);
}

pub(crate) fn warning(text: &str) {
    to_stderr(AnsiColor::Yellow, "warning:", text);
}

pub(crate) fn hint(text: &str) {
    to_stderr(AnsiColor::Cyan, "hint:", text);
}

fn to_stderr(colour: AnsiColor, label: &str, text: &str) {
    // There is nowhere left to report a failure of this.
    let _ = write(anstream::stderr(), &format!("{} {}\n", paint(colour, label), printable(text)));
}
