//! Checks names, and makes text safe to print.

use std::borrow::Cow;

use crate::names::is_domain;

/// How many fields or objects a message names.
const NAMED: usize = 8;

/// Escapes control characters, so that text from a cluster or a file cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// Writes each character of `json` that `is_special` accepts as a `\u` escape.
pub fn escape_in_json(json: &str, is_special: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match is_special(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// The first few of `count` names, and how many more there are.
pub fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let more = (count > NAMED).then(|| format!(" and {} more", count - NAMED));
    let named = Vec::from_iter(names.take(NAMED)).join(", ") + &more.unwrap_or_default();
    printable(&named).into_owned()
}

/// As in `1 Pod` and `1,236 Pods`.
pub fn counted(count: usize, noun: &str) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Whether `text` can be a label's value as it is.
pub fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text.starts_with(edge)
            && text.ends_with(edge)
            && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

/// Whether `text` can be a label's key, a finalizer or a condition's type.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
    is_domain(prefix) && !name.is_empty() && is_label_value(name)
}
