//! Reads an object's JSON into the tree of a neighbour that is no longer needed.
//!
//! Objects of one kind mostly have the same keys. Building a tree and freeing it takes two calls to
//! the allocator for each key, string and map, and overwriting one takes none.

use std::{borrow::Cow, fmt, sync::Mutex};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// As many as there are passes at once by default.
const MOST: usize = 16;
/// The tree of a longer text is too large to keep idle.
const LONGEST_TEXT: usize = 16 << 10;

/// The spare trees of one kind. Its lock is std's, since an `Object` must be `RefUnwindSafe`.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<Value>>);

impl Spares {
    /// The same as `serde_json::from_str`.
    pub(super) fn parse(&self, text: &str) -> serde_json::Result<Value> {
        let spare = self.0.lock().ok().and_then(|mut trees| trees.pop());
        let overwritten = spare.and_then(|mut tree| {
            let mut reader = serde_json::Deserializer::from_str(text);
            let slot = Slot { value: &mut tree, keys: &mut Vec::new() };
            slot.deserialize(&mut reader).and_then(|()| reader.end()).ok().map(|()| tree)
        });
        overwritten.map_or_else(|| serde_json::from_str(text), Ok)
    }

    /// Takes a tree that was read from a text of this length.
    pub(super) fn keep(&self, tree: Value, length: usize) {
        if let Ok(mut trees) = self.0.lock()
            && trees.len() < MOST
            && length <= LONGEST_TEXT
        {
            trees.push(tree);
        }
    }
}

/// Overwrites a value. That fails where a map, a list or a string gives way to another type.
struct Slot<'a, 'de> {
    value: &'a mut Value,
    /// The keys that have been read of each map on the way here.
    keys: &'a mut Vec<Cow<'de, str>>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Slot<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        match self.value {
            Value::Object(map) => reader.deserialize_map(Entries { map, keys: self.keys }),
            Value::Array(list) => reader.deserialize_seq(Items { list, keys: self.keys }),
            Value::String(text) => Key::deserialize(reader).map(|new| (*new.0).clone_into(text)),
            other => Value::deserialize(reader).map(|new| *other = new),
        }
    }
}

struct Entries<'a, 'de> {
    map: &'a mut Map<String, Value>,
    keys: &'a mut Vec<Cow<'de, str>>,
}

impl<'de> Visitor<'de> for Entries<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { map, keys } = self;
        let (first, mut has_new_key) = (keys.len(), false);
        while let Some(Key(key)) = entries.next_key()? {
            match map.get_mut(&*key) {
                Some(value) => entries.next_value_seed(Slot { value, keys })?,
                None => {
                    map.insert(key.to_string(), entries.next_value()?);
                    has_new_key = true;
                }
            }
            keys.push(key);
        }
        // A key that comes twice must not stand in for one that is left over.
        let read = &keys[first..];
        let has_repeats = || {
            !read.is_sorted_by(|one, next| one < next)
                && (1..read.len()).any(|at| read[..at].contains(&read[at]))
        };
        if has_new_key || read.len() != map.len() || has_repeats() {
            // In the order of the text, which shows with serde_json's `preserve_order`.
            *map = read.iter().filter_map(|key| map.remove_entry(&**key)).collect();
        }
        keys.truncate(first);
        Ok(())
    }
}

struct Items<'a, 'de> {
    list: &'a mut Vec<Value>,
    keys: &'a mut Vec<Cow<'de, str>>,
}

impl<'de> Visitor<'de> for Items<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { list, keys } = self;
        for at in 0..list.len() {
            if items.next_element_seed(Slot { value: &mut list[at], keys })?.is_none() {
                list.truncate(at);
                return Ok(());
            }
        }
        while let Some(item) = items.next_element()? {
            list.push(item);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Few keys, each of which mostly has one type, so that neighbours are alike. Keys may repeat.
    fn text(rng: &mut Rng, key: usize, depth: usize) -> String {
        let length = if depth < 4 { rng.usize(..4) } else { 0 };
        match if rng.usize(..40) == 0 { rng.usize(..5) } else { key } {
            0 | 1 => {
                let entry = |_| {
                    let key = rng.usize(..5);
                    format!(
                        r#""{}":{}"#,
                        ["a", "b", r#"\"c"#, "d", "é"][key],
                        text(rng, key, depth + 1)
                    )
                };
                format!("{{{}}}", Vec::from_iter((0..length).map(entry)).join(","))
            }
            2 => format!(
                "[{}]",
                Vec::from_iter((0..length).map(|_| text(rng, 0, depth + 1))).join(",")
            ),
            3 => rng.choice([r#""""#, r#""secret""#, r#""\n\u00e9""#]).unwrap().into(),
            _ => rng.choice(["null", "true", "-1", "0.5"]).unwrap().into(),
        }
    }

    #[test]
    fn nothing_of_a_spare_tree_shows_in_the_next() {
        let (spares, mut rng) = (Spares::default(), Rng::with_seed(1));
        for _ in 0..20_000 {
            let text = text(&mut rng, 0, 0);
            let tree = spares.parse(&text).unwrap();
            assert_eq!(tree, serde_json::from_str::<Value>(&text).unwrap(), "{text}");
            spares.keep(tree, text.len());
        }
    }

    #[test]
    fn a_tree_is_reused_and_what_cannot_be_read_is_still_refused() {
        let spares = Spares::default();
        let first = spares.parse(r#"{"a": "first", "b": []}"#).unwrap();
        let place = first["a"].as_str().unwrap().as_ptr();
        spares.keep(first, 0);
        let next = spares.parse(r#"{"a": "next", "b": []}"#).unwrap();
        assert_eq!(next["a"].as_str().unwrap().as_ptr(), place);

        let deep = format!(r#"{{"b": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        for text in [&deep, r#"{"a": "x"} 1"#, r#"{"a": "#] {
            spares.keep(next.clone(), 0);
            assert!(spares.parse(text).is_err(), "{text}");
        }
    }
}
