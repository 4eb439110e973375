use std::fmt;

use serde_json::Value;
use trimtab_core::yaml;

use crate::error::{Error, Result};
use crate::ops::walk;
use crate::path::Path;

/// A [`Template`](crate::Template) with its variables filled in. It holds secrets.
#[derive(Clone)]
pub struct Interpolated {
    pub(crate) source: String,
    pub(crate) value: Value,
    pub(crate) missing: Vec<String>,
    pub(crate) unused: Vec<String>,
}

impl Interpolated {
    /// The document.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The document as YAML, with sorted keys.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(&self.value)
    }

    /// `--path`: the value at `path` as YAML, or a string as it is, followed by a newline.
    pub fn print(&self, path: &Path) -> Result<String> {
        match walk::find(&self.value, path) {
            Ok(Value::String(text)) => Ok(format!("{text}\n")),
            Ok(other) => Ok(yaml::to_string(other)),
            Err(problem) => Err(Error::invalid(&self.source, problem)),
        }
    }

    /// `--var-errs`: fails with every variable that is used or declared but has no value.
    pub fn require_all_found(&self) -> Result<()> {
        if self.missing.is_empty() {
            return Ok(());
        }
        Err(Error::Missing { file: self.source.clone(), names: self.missing.clone() })
    }

    /// `--var-errs-unused`: fails with every variable that has a value but is not used or declared.
    pub fn require_all_used(&self) -> Result<()> {
        if self.unused.is_empty() {
            return Ok(());
        }
        Err(Error::Unused { file: self.source.clone(), names: self.unused.clone() })
    }
}

/// Leaves out the content, which is secret.
impl fmt::Debug for Interpolated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interpolated")
            .field("source", &self.source)
            .field("missing", &self.missing)
            .finish_non_exhaustive()
    }
}
