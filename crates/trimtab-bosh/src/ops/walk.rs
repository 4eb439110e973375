//! Follows a path through a document. An error is the cause and the remedy, as text.

use serde_json::{Value, json};

use crate::error::quoted;
use crate::field::type_of;
use crate::path::{Part, Path, Selector, Side};

/// What one part of a path selects in its parent.
enum Slot<'p> {
    Key(&'p str),
    Index(usize),
    Missing,
}

/// The value at `path`. What is optional and missing is null.
pub(crate) fn find<'v>(document: &'v Value, path: &Path) -> Result<&'v Value, String> {
    Ok(descend(document, path, path.parts.len())?.unwrap_or(&Value::Null))
}

/// Whether the last part of `path`, or an optional one, is missing.
pub(super) fn is_absent(document: &Value, path: &Path) -> Result<bool, String> {
    let Some(last) = path.parts.len().checked_sub(1) else { return Ok(false) };
    match descend(document, path, last)? {
        Some(parent) => Ok(matches!(select(parent, path, last)?, Slot::Missing)),
        None => Ok(true),
    }
}

pub(super) fn remove(document: &mut Value, path: &Path) -> Result<(), String> {
    refuse_insertion(path)?;
    let mut node = document;
    for depth in 0..path.parts.len() {
        let is_last = depth + 1 == path.parts.len();
        node = match (require(node, path, depth)?, node) {
            (Slot::Missing, _) => return Ok(()),
            (Slot::Key(key), Value::Object(map)) if is_last => {
                map.remove(key);
                return Ok(());
            }
            (Slot::Index(index), Value::Array(items)) if is_last => {
                items.remove(index);
                return Ok(());
            }
            (Slot::Key(key), node) => &mut node[key],
            (Slot::Index(index), node) => &mut node[index],
        };
    }
    Err("the whole document cannot be removed; name a part of it".to_owned())
}

pub(super) fn replace(document: &mut Value, path: &Path, value: Value) -> Result<(), String> {
    let mut node = document;
    for (depth, part) in path.parts.iter().enumerate() {
        node = match require(node, path, depth)? {
            Slot::Index(index) => {
                let index = index + usize::from(part.insert == Some(Side::After));
                if let (Some(_), Some(items)) = (part.insert, node.as_array_mut()) {
                    items.insert(index, Value::Null);
                }
                &mut node[index]
            }
            Slot::Key(key) => &mut node[key],
            Slot::Missing => create(node, part, path.parts.get(depth + 1)),
        };
    }
    *node = value;
    Ok(())
}

/// Adds to `parent` what `part` found missing, in the shape that `next` needs.
fn create<'v>(parent: &'v mut Value, part: &Part, next: Option<&Part>) -> &'v mut Value {
    let child = match (&part.selector, next.map(|next| &next.selector)) {
        (Selector::Match { key, value }, _) => json!({key: value}),
        (_, Some(Selector::Key(_))) => json!({}),
        _ => json!([]),
    };
    match (&part.selector, parent) {
        (Selector::Key(key), parent) => {
            parent[key] = child;
            &mut parent[key]
        }
        (_, Value::Array(items)) => items.push_mut(child),
        // `select` has checked that anything but a key has a list for its parent.
        (_, parent) => parent,
    }
}

/// Follows the first `length` parts, unless an optional one is missing.
fn descend<'v>(root: &'v Value, path: &Path, length: usize) -> Result<Option<&'v Value>, String> {
    refuse_insertion(path)?;
    let mut node = root;
    for depth in 0..length {
        node = match require(node, path, depth)? {
            Slot::Key(key) => &node[key],
            Slot::Index(index) => &node[index],
            Slot::Missing => return Ok(None),
        };
    }
    Ok(Some(node))
}

fn refuse_insertion(path: &Path) -> Result<(), String> {
    if path.parts.last().is_some_and(Part::inserts) {
        return Err("only replace can use -, :before and :after; name an item instead".to_owned());
    }
    Ok(())
}

/// Like [`select`], but only what may be created can be missing.
fn require<'p>(parent: &Value, path: &'p Path, depth: usize) -> Result<Slot<'p>, String> {
    let part = &path.parts[depth];
    let slot = select(parent, path, depth)?;
    if !matches!(slot, Slot::Missing) {
        return Ok(slot);
    }
    let items = parent.as_array().map_or(&[][..], Vec::as_slice);
    let problem = match &part.selector {
        Selector::Append => return Ok(slot),
        Selector::Index(_) => beyond(items),
        _ if part.optional => return Ok(slot),
        Selector::Key(key) => {
            let keys = parent.as_object().into_iter().flat_map(|map| map.keys());
            format!(
                "has no key {key:?} (it has {}); correct the path, or end the key in ? if it may \
                 be missing",
                quoted(keys.take(40))
            )
        }
        Selector::Match { key, value } => format!(
            "has no item whose {key:?} is the text {value:?}; correct the path, or end the match \
             in ? if it may be missing"
        ),
    };
    Err(format!("{} {problem}", path.prefix(depth)))
}

fn select<'p>(parent: &Value, path: &'p Path, depth: usize) -> Result<Slot<'p>, String> {
    let part = &path.parts[depth];
    let fail = |problem: String| Err(format!("{} {problem}", path.prefix(depth)));
    let mismatch = |wanted| {
        fail(format!(
            "holds {}, but {:?} needs {wanted}; correct the path",
            type_of(parent),
            part.text
        ))
    };
    match (&part.selector, parent) {
        (Selector::Key(key), Value::Object(map)) => {
            Ok(if map.contains_key(key) { Slot::Key(key) } else { Slot::Missing })
        }
        (Selector::Key(_), _) => mismatch("a map"),
        (Selector::Append, Value::Array(_)) => Ok(Slot::Missing),
        (Selector::Index(index), Value::Array(items)) => {
            Ok(position(items, index.saturating_add(part.shift)).map_or(Slot::Missing, Slot::Index))
        }
        (Selector::Match { key, value }, Value::Array(items)) => {
            let mut matches = (0i64..).zip(items).filter(|(_, item)| item[key] == *value);
            match (matches.next(), matches.next()) {
                (None, _) => Ok(Slot::Missing),
                (Some((index, _)), None) => match position(items, index + part.shift) {
                    Some(index) => Ok(Slot::Index(index)),
                    None => fail(beyond(items)),
                },
                (Some((first, _)), Some((second, _))) => fail(format!(
                    "has several items that match {:?}, such as {first} and {second}; use an index",
                    part.text
                )),
            }
        }
        _ => mismatch("a list"),
    }
}

/// A negative index counts from the end, also where `:prev` made it so.
pub(crate) fn position(items: &[Value], index: i64) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    let position = if index < 0 { items.len().checked_sub(distance)? } else { distance };
    (position < items.len()).then_some(position)
}

fn beyond(items: &[Value]) -> String {
    format!(
        "is a list of {}, and the path leads outside it; correct the index, or append with -",
        items.len()
    )
}
