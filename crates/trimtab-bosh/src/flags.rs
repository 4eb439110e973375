use std::fmt;

use serde_json::{Value, json};
use trimtab_core::internal::text::printable;
use trimtab_core::yaml::MAX_DEPTH;

use crate::error::{Error, Result};
use crate::field::{self, type_of};
use crate::vars::Vars;

/// The variables that bosh's flags give, with bosh's precedence whatever the order of the calls.
///
/// From weakest to strongest: the store, [`vars_env`](Self::vars_env),
/// [`vars_file`](Self::vars_file), [`var_file`](Self::var_file), [`var`](Self::var). Within one
/// flag the last wins. A dotted name sets a field.
///
/// ```
/// use serde_json::json;
/// use trimtab_bosh::{VarFlags, Vars};
///
/// let mut flags = VarFlags::new();
/// flags.var("db.port=5433")?.vars_file("vars.yml", b"db: {host: pg, port: 5432}")?;
/// let vars = flags.over(Vars::new())?;
/// assert_eq!(vars.get("db"), Some(&json!({"host": "pg", "port": 5433})));
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct VarFlags {
    given: Vec<(Flag, String, Value)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Flag {
    VarsEnv,
    VarsFile,
    VarFile,
    Var,
}

impl VarFlags {
    /// No flags.
    pub fn new() -> Self {
        Self::default()
    }

    /// `--vars-env PREFIX`: each `PREFIX_name` of `environment`, read as YAML.
    pub fn vars_env(
        &mut self,
        prefix: &str,
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Result<&mut Self> {
        if prefix.is_empty() {
            return Err(Error::invalid(
                "--vars-env",
                "the prefix is empty; give MY to read MY_name",
            ));
        }
        let prefix = format!("{prefix}_");
        let mut environment: Vec<_> = environment.into_iter().collect();
        environment.sort();
        for (key, text) in environment {
            if let Some(name) = key.strip_prefix(&prefix) {
                let value = field::value(&format!("${}", printable(&key)), text.as_bytes())?;
                self.given.push((Flag::VarsEnv, name.to_owned(), value));
            }
        }
        Ok(self)
    }

    /// `--vars-file`, or `-l`: a YAML map. `source` names it in errors.
    pub fn vars_file(&mut self, source: &str, bytes: &[u8]) -> Result<&mut Self> {
        let vars = Vars::parse(source, bytes)?.0.into_iter();
        self.given.extend(vars.map(|(name, value)| (Flag::VarsFile, name, value)));
        Ok(self)
    }

    /// `--var-file NAME=PATH`: the file's content as text, unchanged.
    pub fn var_file(&mut self, name: &str, content: &[u8]) -> Result<&mut Self> {
        let text = str::from_utf8(content).map_err(|_| {
            let place = format!("--var-file {}", printable(name));
            Error::invalid(
                place,
                "the file is not UTF-8 text; save it as UTF-8, or encode it in base64",
            )
        })?;
        self.given.push((Flag::VarFile, name.to_owned(), text.into()));
        Ok(self)
    }

    /// `--var NAME=VALUE`, or `-v`. The value is read as YAML, but text keeps its line breaks and
    /// loses only the quotes around it.
    pub fn var(&mut self, assignment: &str) -> Result<&mut Self> {
        let parts = assignment.split_once('=');
        let Some((name, text)) = parts.filter(|(name, text)| !name.is_empty() && !text.is_empty())
        else {
            // Without a name, any of it may be the secret.
            let problem =
                "a name or a value is missing; write NAME=VALUE, or NAME='\"\"' for empty text";
            return Err(Error::invalid("--var", problem));
        };
        let value = match field::value(&format!("--var {}", printable(name)), text.as_bytes())? {
            Value::String(_) => unquoted(text).into(),
            // `-v password=#x9` and `-v password=&x9` are YAML for nothing.
            Value::Null if text.starts_with(['#', '&']) => text.into(),
            other => other,
        };
        self.given.push((Flag::Var, name.to_owned(), value));
        Ok(self)
    }

    /// Lays the flags over `store`. A variable that a flag sets hides the stored one entirely.
    ///
    /// # Errors
    ///
    /// A dotted name sets a field of something that is no map.
    pub fn over(mut self, mut store: Vars) -> Result<Vars> {
        self.given.sort_by_key(|&(flag, ..)| flag);
        let mut given = json!({});
        for (_, name, value) in self.given {
            *field_mut(&mut given, &name)? = value;
        }
        if let Value::Object(given) = given {
            store.0.extend(given);
        }
        Ok(store)
    }
}

/// The place that a dotted `name` has in `node`, with the maps on the way created.
pub(crate) fn field_mut<'v>(mut node: &'v mut Value, name: &str) -> Result<&'v mut Value> {
    let fail = |problem| Err(Error::invalid(format!("variable {name:?}"), problem));
    for (depth, part) in name.split('.').enumerate() {
        if depth == MAX_DEPTH {
            return fail(format!("the name has more than {MAX_DEPTH} parts; shorten it"));
        }
        if !node.is_object() && !node.is_null() {
            return fail(format!(
                "it sets a field of {}; make that a map, or drop the dot",
                type_of(node)
            ));
        }
        node = &mut node[part];
    }
    Ok(node)
}

fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(text)
}

/// Shows the names only.
impl fmt::Debug for VarFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.given.iter().map(|(flag, name, _)| (flag, name))).finish()
    }
}
