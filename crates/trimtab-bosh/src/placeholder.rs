//! The syntax of `((placeholders))`.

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

/// Calls `visit` with the variable of each placeholder in the keys and values of `value`.
pub(crate) fn variables<'a>(value: &'a Value, visit: &mut impl FnMut(&'a str)) {
    match value {
        Value::String(text) => scan(text).for_each(|found| visit(found.variable())),
        Value::Array(items) => items.iter().for_each(|item| variables(item, visit)),
        Value::Object(map) => {
            for (key, value) in map {
                scan(key).for_each(|found| visit(found.variable()));
                variables(value, visit);
            }
        }
        _ => {}
    }
}
