//! YAML text to a tape.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, Span, Tag,
};

use super::error::{Cause, Fault};
use super::scalar::Scalar;
use super::tape::Tape;

pub(super) fn scan(text: &str) -> Result<Tape<'_>, Fault> {
    if let Some(at) = text.find(needs_escape) {
        return Err(Cause::ControlCharacter.after(&text.as_bytes()[..at]));
    }
    let mut tape = Tape::default();
    for event in events(text) {
        let (event, span) = event.map_err(|error| syntax(&error, text))?;
        let line = span.start.line();
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let scalar =
                    resolve(text, style, tag.as_deref()).map_err(|cause| cause.at(line))?;
                tape.scalar(scalar, anchor, line)?;
            }
            Event::SequenceStart(_, anchor, _) => tape.open_list(anchor, line)?,
            Event::MappingStart(_, anchor, _) => tape.open_map(anchor, line)?,
            Event::SequenceEnd | Event::MappingEnd => tape.close(),
            Event::Alias(anchor) => tape.alias(anchor, line)?,
            _ => {}
        }
    }
    Ok(tape)
}

pub(super) fn events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, Span), ScanError>> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    Parser::new_from_str_with_options(text, options)
}

/// Whether go-yaml refuses `character`, or takes it for a line break where YAML 1.2 does not.
pub(super) fn needs_escape(character: char) -> bool {
    match character {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => true,
        other => other < '\u{a0}',
    }
}

fn resolve<'a>(
    text: Cow<'a, str>,
    style: ScalarStyle,
    tag: Option<&Tag>,
) -> Result<Scalar<'a>, Cause> {
    let plain = style == ScalarStyle::Plain;
    let Some(tag) = tag else {
        return Ok(if plain { Scalar::plain(text) } else { Scalar::Text(text) });
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(name) => Scalar::tagged(text, &name),
        // `password: !x9` would otherwise be stored as the empty string.
        None if plain && text.is_empty() => Err(Cause::BareTag),
        None => Ok(Scalar::Text(text)),
    }
}

fn syntax(error: &ScanError, text: &str) -> Fault {
    let line = error.marker().line();
    let problem = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return Cause::TooDeep.at(line),
        // The parser's own message shows the character, which is part of a value.
        ErrorKind::UnexpectedCharacter { .. } => "no value can start with this character".into(),
        other => other.to_string(),
    };
    // Text pasted from a web page fails at or just after the line that is to blame.
    let nearby =
        |part| text.lines().take(line).skip(line.saturating_sub(2)).any(|row| row.contains(part));
    let remedy = match error.kind() {
        _ if nearby("\u{a0}") => "replace the no-break space (U+00A0) on or before this line",
        _ if nearby("```") => "remove the Markdown fence",
        _ if text.starts_with("//") => "remove the // comment, which neither JSON nor YAML has",
        ErrorKind::TabNotAllowed
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabAtBlockScalarStart => "indent with spaces",
        ErrorKind::UnknownAnchor => {
            "define the anchor earlier in the same document, or quote a value that starts with *"
        }
        ErrorKind::UnknownQuotedScalarEscape => "double the backslash, or use single quotes",
        ErrorKind::UnclosedQuotedScalar | ErrorKind::DocumentIndicatorInQuotedScalar => {
            "add the closing quote"
        }
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => "check the brackets and commas",
        ErrorKind::CommentNotSeparated => "put a space before the #",
        ErrorKind::UnexpectedCharacter { .. }
        | ErrorKind::PlainScalarStartsWithDashFlowIndicator => "quote the value",
        _ => "check the indentation, and quote values that hold punctuation",
    };
    Cause::Syntax { language: "YAML", column: error.marker().col() + 1, problem, remedy }.at(line)
}
