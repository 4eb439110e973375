//! JSON text to a tape.
//!
//! JSON is not quite YAML: values may follow each other without `---`, and strings may hold
//! characters that YAML wants escaped. serde_json checks the syntax but tells no positions and
//! hides duplicate keys, so the checked text is walked here.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Number};

use super::error::{Cause, Fault};
use super::scalar::Scalar;
use super::tape::{NO_ANCHOR, Tape};

/// Whether `text` is a series of JSON objects or arrays. What only starts like one may be YAML.
pub(super) fn is_stream(text: &str) -> Result<bool, Fault> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    loop {
        let read = values.byte_offset();
        let rest = text[read..].trim_start_matches([' ', '\t', '\r', '\n']);
        if !rest.starts_with(['{', '[']) {
            return Ok(read > 0 && rest.is_empty());
        }
        match values.next() {
            Some(Ok(_)) => {}
            // Two values in a row cannot be YAML.
            Some(Err(error)) if read > 0 => {
                return Err(syntax(&error, error.column(), error.line()));
            }
            _ => return Ok(false),
        }
    }
}

/// Reads text that [`is_stream`] has accepted.
pub(super) fn scan(text: &str) -> Result<Tape<'_>, Fault> {
    let bytes = text.as_bytes();
    let mut tape = Tape::default();
    let (mut at, mut line, mut line_start) = (0, 1, 0);
    while let Some(&first) = bytes.get(at) {
        let start = at;
        let invalid = |error| syntax(&error, start - line_start + 1, line);
        at += 1;
        match first {
            b'\n' => (line, line_start) = (line + 1, at),
            b' ' | b'\t' | b'\r' | b',' | b':' => {}
            b'{' => tape.open_map(NO_ANCHOR, line)?,
            b'[' => tape.open_list(NO_ANCHOR, line)?,
            b'}' | b']' => tape.close(),
            b'"' => {
                while bytes[at] != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
                let content = match &text[start + 1..at - 1] {
                    verbatim if !verbatim.contains('\\') => Cow::Borrowed(verbatim),
                    _ => Cow::Owned(serde_json::from_str(&text[start..at]).map_err(invalid)?),
                };
                tape.scalar(Scalar::Text(content), NO_ANCHOR, line)?;
            }
            _ => {
                while !b",]} \t\r\n".contains(&bytes[at]) {
                    at += 1;
                }
                let word = &text[start..at];
                if !first.is_ascii_alphabetic() {
                    serde_json::from_str::<Number>(word).map_err(invalid)?;
                }
                tape.scalar(Scalar::plain(word.into()), NO_ANCHOR, line)?;
            }
        }
    }
    Ok(tape)
}

fn syntax(error: &serde_json::Error, column: usize, line: usize) -> Fault {
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default().to_owned();
    Cause::Syntax { language: "JSON", column, problem, remedy: "correct it there" }.at(line)
}
