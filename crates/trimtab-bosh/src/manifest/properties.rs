use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::Result;
use crate::field::Field;

/// A map of properties. It holds secrets, so `Debug` leaves it out.
#[derive(Clone, PartialEq)]
pub struct Properties(pub(crate) Arc<Value>);

impl Properties {
    /// The properties, as a JSON object.
    pub fn value(&self) -> &Value {
        &self.0
    }

    pub(super) fn read(field: &Field<'_>) -> Result<Self> {
        match field.value {
            map @ Value::Object(_) => Ok(Self(Arc::new(map.clone()))),
            _ => Err(field.expected("a map")),
        }
    }

    pub(super) fn over(&self, weaker: &Self) -> Self {
        let mut merged = weaker.value().clone();
        merge(&mut merged, self.value());
        Self(Arc::new(merged))
    }
}

fn merge(weaker: &mut Value, stronger: &Value) {
    match stronger {
        Value::Object(map) if weaker.is_object() => {
            map.iter().for_each(|(key, value)| merge(&mut weaker[key], value));
        }
        other => *weaker = other.clone(),
    }
}

impl Default for Properties {
    fn default() -> Self {
        Self(Arc::new(json!({})))
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Properties").finish_non_exhaustive()
    }
}
