//! Rewrites what kubectl accepts and YAML 1.2 does not. No line changes its number.

use std::borrow::Cow;
use std::ops::Range;

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use super::scan::events;

/// How many bytes may be parsed again. Each rewrite costs one more parse of its document.
const MAX_REPARSED_BYTES: usize = 64 << 20;

/// kubectl cuts its input at `---` before it parses, also where a comment or any Unicode space
/// follows directly. A plain space after the dashes makes that a separator in YAML too.
pub(super) fn separators(text: &str) -> Cow<'_, str> {
    let mut rewritten = String::new();
    let mut copied = 0;
    for end in dashes(text).map(|start| start + 3) {
        let line = text[end..].lines().next().unwrap_or_default();
        let rest = line.trim_start();
        let gap = &line[..line.len() - rest.len()];
        if line.starts_with('#') || !gap.is_ascii() && (rest.is_empty() || rest.starts_with('#')) {
            rewritten.extend([&text[copied..end], " "]);
            copied = end + gap.len();
        }
    }
    if copied == 0 { text.into() } else { (rewritten + &text[copied..]).into() }
}

/// Rewrites each place that the parser refuses and go-yaml does not. Only the parser knows whether
/// a character is syntax or part of a value, so each document is parsed until it has no error.
pub(super) fn syntax_errors(text: &str) -> String {
    let is_separator = |&at: &usize| text[at + 3..].starts_with([' ', '\t', '\r', '\n']);
    let mut rewritten = String::with_capacity(text.len());
    let (mut start, mut reparsed) = (0, 0);
    for end in dashes(text).filter(is_separator).chain([text.len()]) {
        let mut document = text[start..end].to_owned();
        while let Some(error) = first_error(&document) {
            reparsed += document.len();
            match rewrite(&error, &document).filter(|_| reparsed <= MAX_REPARSED_BYTES) {
                Some((place, new)) => document.replace_range(place, new),
                None => return rewritten + &document + &text[end..],
            }
        }
        rewritten += &document;
        start = end;
    }
    rewritten
}

/// Where a line starts with `---`.
fn dashes(text: &str) -> impl Iterator<Item = usize> {
    let first = text.starts_with("---").then_some(0);
    first.into_iter().chain(text.match_indices("\n---").map(|(at, _)| at + 1))
}

fn first_error(document: &str) -> Option<ScanError> {
    events(document).find_map(Result::err)
}

fn rewrite(error: &ScanError, document: &str) -> Option<(Range<usize>, &'static str)> {
    let at = error.marker().byte_offset()?;
    match (error.kind(), document.get(at..)?.as_bytes()) {
        (ErrorKind::CommentNotSeparated, [b'#', ..]) => Some((at..at, " ")),
        (ErrorKind::PlainScalarStartsWithDashFlowIndicator, [b'-', b',' | b']' | b'}', ..]) => {
            Some((at..at + 1, "'-'"))
        }
        // go-yaml knows the escape `\'`. The error points at the opening quote.
        (ErrorKind::UnknownQuotedScalarEscape, quoted @ [b'"', ..]) => {
            let mut next = 1;
            loop {
                next += match quoted.get(next..)? {
                    [b'\\', b'\'', ..] => return Some((at + next..at + next + 1, "")),
                    [b'\\', ..] => 2,
                    [b'"', ..] | [] => return None,
                    _ => 1,
                };
            }
        }
        _ => None,
    }
}
