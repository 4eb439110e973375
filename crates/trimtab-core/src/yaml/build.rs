//! A tape to values: aliases are copied, keys become strings, and merge keys are resolved.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::document::Document;
use super::error::{Cause, Fault};
use super::scalar::Scalar;
use super::tape::{Node, Tape};

pub(super) fn documents(tape: &Tape<'_>) -> Result<Vec<Document>, Fault> {
    tape.roots()
        .filter(|&root| !matches!(tape.node(root), Node::Scalar(Scalar::Null)))
        .map(|root| {
            let (line, item_lines) = (tape.line(root), item_lines(tape, root));
            Ok(Document { value: value(tape, root)?, line, item_lines })
        })
        .collect()
}

fn item_lines(tape: &Tape<'_>, root: usize) -> Vec<usize> {
    let is_items =
        |key| matches!(tape.node(key), Node::Scalar(Scalar::Text(text)) if text == "items");
    let list = match tape.node(root) {
        Node::Map { .. } => {
            entries(tape, root).find(|&(key, _)| is_items(key)).map(|entry| entry.1)
        }
        _ => Some(root),
    };
    list.filter(|&list| matches!(tape.node(list), Node::List { .. }))
        .map(|list| tape.children(list).map(|item| tape.line(item)).collect())
        .unwrap_or_default()
}

fn entries(tape: &Tape<'_>, map: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut children = tape.children(map);
    std::iter::from_fn(move || children.next().zip(children.next()))
}

fn value(tape: &Tape<'_>, index: usize) -> Result<Value, Fault> {
    match tape.node(index) {
        Node::Scalar(scalar) => scalar.to_value().map_err(|cause| cause.at(tape.line(index))),
        Node::List { .. } => tape.children(index).map(|item| value(tape, item)).collect(),
        Node::Map { .. } => map(tape, index).map(Value::Object),
        Node::Alias { target } => value(tape, *target),
    }
}

fn key(tape: &Tape<'_>, index: usize) -> Result<String, Cause> {
    match tape.node(index) {
        Node::Scalar(scalar) => scalar.to_key(),
        Node::Alias { target } => key(tape, *target),
        Node::List { .. } | Node::Map { .. } => Err(Cause::UnusableKey),
    }
}

fn map(tape: &Tape<'_>, index: usize) -> Result<Map<String, Value>, Fault> {
    let mut map = Map::new();
    // Keys that only a merge has set, and that may therefore be written once more.
    let mut inherited = BTreeSet::new();
    for (key_index, value_index) in entries(tape, index) {
        let line = tape.line(key_index);
        if let Node::Scalar(Scalar::Merge) = tape.node(key_index) {
            // go-yaml lets a merge override the keys before it, unlike the standard.
            for (key, value) in merged(value(tape, value_index)?).map_err(|cause| cause.at(line))? {
                if map.insert(key.clone(), value).is_none() {
                    inherited.insert(key);
                }
            }
            continue;
        }
        let key = key(tape, key_index).map_err(|cause| cause.at(line))?;
        let value = value(tape, value_index)?;
        if !inherited.remove(&key) && map.get(&key).is_some_and(|earlier| *earlier != value) {
            return Err(Cause::DuplicateKey { key: key.chars().take(80).collect() }.at(line));
        }
        map.insert(key, value);
    }
    Ok(map)
}

/// The entries that the value of a merge key brings. In a list, earlier maps win.
fn merged(source: Value) -> Result<Map<String, Value>, Cause> {
    let sources = match source {
        Value::Array(sources) => sources,
        other => vec![other],
    };
    let mut entries = Map::new();
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err(Cause::UnusableMerge) };
        entries.extend(source);
    }
    Ok(entries)
}
