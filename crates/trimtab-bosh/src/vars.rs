use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use trimtab_core::yaml;

use crate::error::Result;
use crate::field::{self, Field};

/// Values by variable name. As YAML, this is the format of bosh's `--vars-store`.
///
/// ```
/// use trimtab_bosh::Vars;
///
/// let mut store = Vars::parse("creds.yml", b"admin_password: plum\n")?;
/// store.insert("port", 8080);
/// assert_eq!(store.to_yaml(), "admin_password: plum\nport: 8080\n");
/// assert_eq!(format!("{store:?}"), r#"{"admin_password", "port"}"#);
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Vars(pub(crate) BTreeMap<String, Value>);

impl Vars {
    /// No variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a store, which may be empty. `source` names it in errors.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self> {
        match field::value(source, bytes)? {
            Value::Null => Ok(Self::new()),
            Value::Object(map) => Ok(Self(map.into_iter().collect())),
            other => {
                Err(Field::root(source, &other).expected("a map with lines of \"name: value\""))
            }
        }
    }

    /// The store as text, secrets included.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(&self.0.clone().into_iter().collect())
    }

    /// The value of a variable.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Sets a variable.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }

    /// Takes a variable out.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.0.remove(name)
    }

    /// Adds the variables of `stronger`, replacing those of the same name.
    pub fn merge(&mut self, stronger: Self) {
        self.0.extend(stronger.0);
    }

    /// The names and values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are no variables.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Shows the names only.
impl fmt::Debug for Vars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
