//! Fills placeholders in.

use serde_json::{Map, Value};
use trimtab_core::yaml::MAX_BYTES;

use crate::error::{Error, Result, quoted};
use crate::field::type_of;
use crate::ops::walk::position;
use crate::placeholder::{self, Placeholder};
use crate::vars::Vars;

/// Copies values, with each placeholder that `vars` knows filled in and the others left alone.
pub(crate) struct Substitution<'a> {
    file: &'a str,
    vars: &'a Vars,
    /// How much variables have added, in bytes of memory.
    added: usize,
}

impl<'a> Substitution<'a> {
    pub(crate) fn new(file: &'a str, vars: &'a Vars) -> Self {
        Self { file, vars, added: 0 }
    }

    pub(crate) fn value(&mut self, value: &Value) -> Result<Value> {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(map) => self.map(map).map(Value::Object),
            other => Ok(other.clone()),
        }
    }

    fn map(&mut self, map: &Map<String, Value>) -> Result<Map<String, Value>> {
        let mut filled = Map::new();
        for (written, value) in map {
            let file = self.file;
            let fail = |problem| Error::invalid(file, format!("the key {written:?} {problem}"));
            let key = match self.text(written)? {
                Value::String(key) => key,
                scalar @ (Value::Number(_) | Value::Bool(_)) => scalar.to_string(),
                other => {
                    return Err(fail(format!(
                        "becomes {}; give its variable text",
                        type_of(&other)
                    )));
                }
            };
            if filled.insert(key, self.value(value)?).is_some() {
                return Err(fail("equals another once variables are filled in; remove one".into()));
            }
        }
        Ok(filled)
    }

    fn text(&mut self, text: &str) -> Result<Value> {
        let mut filled = String::new();
        let mut copied = 0;
        for placeholder in placeholder::scan(text) {
            let Some(value) = self.look_up(&placeholder)? else { continue };
            if placeholder.range == (0..text.len()) {
                return Ok(value.clone());
            }
            filled.push_str(&text[copied..placeholder.range.start]);
            copied = placeholder.range.end;
            match value {
                Value::String(part) => filled.push_str(part),
                Value::Number(part) if !part.is_f64() => filled.push_str(&part.to_string()),
                other => {
                    let problem = format!(
                        "holds {}, but only text and integers fit inside a longer string; quote \
                         its value, or name one of its fields",
                        type_of(other)
                    );
                    return Err(Error::variable(self.file, placeholder.reference, problem));
                }
            }
        }
        Ok(Value::String(filled + &text[copied..]))
    }

    fn look_up(&mut self, placeholder: &Placeholder<'_>) -> Result<Option<&'a Value>> {
        let Some(mut value) = self.vars.get(placeholder.variable()) else { return Ok(None) };
        let fail = |problem| Error::variable(self.file, placeholder.variable(), problem);
        for field in placeholder.fields() {
            let child = match value {
                Value::Array(items) => {
                    field.parse().ok().and_then(|index| items.get(position(items, index)?))
                }
                other => other.get(field),
            };
            value = child.ok_or_else(|| {
                let found = match value {
                    Value::Object(map) => format!("the fields {}", quoted(map.keys().take(40))),
                    other => type_of(other).to_owned(),
                };
                fail(format!(
                    "has no field {field:?} for (({})), but holds {found}; correct the \
                     placeholder or the value",
                    placeholder.reference
                ))
            })?;
        }
        self.added += weight(value);
        if self.added > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(fail(format!(
                "takes what variables add beyond {limit} MiB; use it less often"
            )));
        }
        Ok(Some(value))
    }
}

/// Roughly the memory that a copy of `value` takes.
fn weight(value: &Value) -> usize {
    const EMPTY_MAP: usize = 600;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(map) => {
                EMPTY_MAP + map.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>()
            }
            _ => 0,
        }
}
