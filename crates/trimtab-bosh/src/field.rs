//! Typed reading of YAML. serde's errors quote the value that did not fit; these give its path.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_core::{internal::text::printable, yaml};

use crate::error::{Error, Result, quoted};

/// Reads input that holds at most one document.
pub(crate) fn document(source: &str, bytes: &[u8]) -> Result<Option<yaml::Document>> {
    let mut documents = yaml::parse(source, bytes)?.into_iter();
    let first = documents.next();
    match documents.next() {
        None => Ok(first),
        Some(second) => Err(Error::invalid(
            format!("{source}:{}", second.line),
            "a second YAML document starts here; join the two, or give each its own file",
        )),
    }
}

pub(crate) fn value(source: &str, bytes: &[u8]) -> Result<Value> {
    Ok(document(source, bytes)?.map_or(Value::Null, |document| document.value))
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "an integer",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// A value and the way to it. A missing value is null, and null is an empty list or map.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) value: &'a Value,
    place: &'a str,
    path: String,
}

impl<'a> Field<'a> {
    pub(crate) fn root(place: &'a str, value: &'a Value) -> Self {
        Self { value, place, path: String::new() }
    }

    pub(crate) fn error(&self, problem: impl AsRef<str>) -> Error {
        let subject = if self.path.is_empty() { "it" } else { &self.path };
        Error::invalid(self.place, format!("{subject} {}", problem.as_ref()))
    }

    pub(crate) fn expected(&self, what: &str) -> Error {
        match self.value {
            Value::Null => self.error(format!("is missing; set it to {what}")),
            other => self.error(format!("holds {}; change it to {what}", type_of(other))),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Result<Self> {
        match self.value {
            Value::Null | Value::Object(_) => Ok(self.child(key, &self.value[key])),
            _ => Err(self.expected("a map")),
        }
    }

    /// Reads `key` with `read`, unless it is missing.
    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let field = self.get(key)?;
        (!field.value.is_null()).then(|| read(&field)).transpose()
    }

    /// Reads each item of the list at `key` with `read`.
    pub(crate) fn each<T>(&self, key: &str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let list = self.get(key)?;
        let items = match list.value {
            Value::Null => &[][..],
            Value::Array(items) => items,
            _ => return Err(list.expected("a list")),
        };
        let item = |(position, item): (usize, &'a Value)| match item["name"].as_str() {
            Some(name) => list.child(&format!("name={name}"), item),
            None => list.child(&position.to_string(), item),
        };
        items.iter().enumerate().map(item).map(|item| read(&item)).collect()
    }

    /// Reads the list at `key` into a map by each item's `id`.
    pub(crate) fn indexed<T>(
        &self,
        key: &str,
        id: &str,
        read: impl Fn(&Self) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        let items = self.each(key, |item| Ok((item.get(id)?.text()?, read(item)?)))?;
        self.distinct(key, items.iter().map(|(id, _)| id))?;
        Ok(items.into_iter().collect())
    }

    /// The entry of the top-level list `section` that this names.
    pub(crate) fn look_up<T: Clone>(
        &self,
        section: &str,
        listed: &BTreeMap<String, T>,
    ) -> Result<T> {
        listed.get(&self.text()?).cloned().ok_or_else(|| {
            let known = quoted(listed.keys());
            self.error(format!("names nothing under /{section} (which has {known}); add it there"))
        })
    }

    pub(crate) fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => {
                Ok(map.iter().map(|(key, value)| (key.as_str(), self.child(key, value))).collect())
            }
            _ => Err(self.expected("a map")),
        }
    }

    /// Refuses keys other than `known`, where a misspelt one would change the meaning unnoticed.
    pub(crate) fn only(&self, known: &[&str]) -> Result<()> {
        match self.entries()?.into_iter().find(|(key, _)| !known.contains(key)) {
            Some((_, field)) => Err(field.error(format!("is unknown; use {}", quoted(known)))),
            None => Ok(()),
        }
    }

    /// Refuses a name that two items of the list at `key` share.
    pub(crate) fn distinct<'n>(
        &self,
        key: &str,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        match names.into_iter().find(|&name| !seen.insert(name)) {
            Some(name) => Err(self.get(key)?.error(format!("has {name:?} twice; remove one"))),
            None => Ok(()),
        }
    }

    /// Text, or a number as text: versions are often left unquoted.
    pub(crate) fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub(crate) fn count(&self, most: u32) -> Result<u32> {
        let count = self.value.as_u64().and_then(|count| u32::try_from(count).ok());
        count
            .filter(|&count| count <= most)
            .ok_or_else(|| self.expected(&format!("an integer from 0 to {most}")))
    }

    fn child(&self, part: &str, value: &'a Value) -> Self {
        Self { value, place: self.place, path: format!("{}/{}", self.path, printable(part)) }
    }
}
