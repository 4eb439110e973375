//! The syntax of `((placeholders))`.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

/// A reference to a variable, or to a field of one.
pub(crate) struct Placeholder<'a> {
    /// Where it stands in its text, with its brackets.
    pub(crate) range: Range<usize>,
    /// Such as `tls.ca`.
    pub(crate) reference: &'a str,
}

impl<'a> Placeholder<'a> {
    pub(crate) fn variable(&self) -> &'a str {
        self.reference.split('.').next().unwrap_or_default()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &'a str> {
        self.reference.split('.').skip(1)
    }
}

/// The placeholders in `text`, from left to right.
pub(crate) fn scan(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    // Spaces count only around a whole value: within text, `$(( i ))` is shell arithmetic.
    let inner = text.strip_prefix("((").and_then(|rest| rest.strip_suffix("))"));
    let whole = inner.and_then(|inner| {
        let inner = inner.strip_prefix(' ').unwrap_or(inner);
        let (reference, rest) = reference(inner);
        (!reference.is_empty() && matches!(rest, "" | " "))
            .then_some(Placeholder { range: 0..text.len(), reference })
    });
    let mut at = if whole.is_some() { text.len() } else { 0 };
    whole.into_iter().chain(std::iter::from_fn(move || {
        loop {
            let start = at + text[at..].find("((")?;
            let (reference, rest) = reference(&text[start + 2..]);
            if !reference.is_empty() && rest.starts_with("))") {
                at = text.len() - rest.len() + 2;
                return Some(Placeholder { range: start..at, reference });
            }
            at = start + 1;
        }
    }))
}

/// Splits `text` behind the reference that it starts with.
fn reference(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('!').unwrap_or(text);
    let in_name = |c: char| c.is_alphabetic() || c.is_ascii_digit() || "_-/.".contains(c);
    text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len()))
}

/// The variable of each placeholder in the keys and values of `value`.
pub(crate) fn variables(value: &Value) -> BTreeSet<&str> {
    let in_text = |text| scan(text).map(|found| found.variable());
    match value {
        Value::String(text) => in_text(text).collect(),
        Value::Array(items) => items.iter().flat_map(variables).collect(),
        Value::Object(map) => {
            map.iter().flat_map(|(key, it)| in_text(key).chain(variables(it))).collect()
        }
        _ => BTreeSet::new(),
    }
}
