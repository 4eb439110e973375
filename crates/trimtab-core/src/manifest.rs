//! Reads Kubernetes objects from YAML or JSON, as kubectl does.

use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Object, yaml};

/// An object, and where it was written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Document {
    /// The object as written, with no defaults added.
    pub object: Object,
    /// Where it starts.
    pub location: Location,
}

/// A line of a named input. It prints as `source:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    source: Arc<str>,
    line: usize,
}

impl Location {
    /// The name of the input, as given to [`parse`].
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The line, from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.line)
    }
}

/// Input that is not a series of objects. The message starts with the source and the line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is not YAML or JSON, or is beyond a limit.
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    /// A document or a list item is not a map.
    #[error(
        "{location}: expected an object with apiVersion, kind and metadata, but found {found}; \
         write each object as a map, with a line of --- between two objects"
    )]
    #[non_exhaustive]
    NotAnObject {
        /// Where it starts.
        location: Location,
        /// Its type, such as "a list".
        found: &'static str,
    },
    /// The `items` of a list wrapper are not a list.
    #[error("{location}: the items of a List must be a list; start each item with a dash")]
    #[non_exhaustive]
    NotAList {
        /// Where the wrapper starts.
        location: Location,
    },
    /// A map lacks what identifies an object.
    #[error("{location}: {cause}")]
    #[non_exhaustive]
    Object {
        /// Where it starts.
        location: Location,
        /// What it lacks.
        cause: Box<crate::Error>,
    },
}

/// Reads the objects in `bytes`, in order. `source` names the input in locations and errors.
///
/// Blank documents are skipped, and a `List` or a typed list such as `RoleList` gives its items.
/// See [`yaml`] for the dialect.
///
/// # Caveats
///
/// The result may be empty, and may hold one object twice: only the caller knows all the inputs.
///
/// ```
/// use trimtab_core::manifest;
///
/// let text = "# Settings\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: knobs}\n";
/// let documents = manifest::parse("app.yaml", text.as_bytes())?;
/// assert_eq!(documents.len(), 1);
/// assert_eq!(documents[0].location.to_string(), "app.yaml:3");
/// # Ok::<(), manifest::Error>(())
/// ```
pub fn parse(source: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    parse_within(source, bytes, &yaml::Budget::default())
}

/// As [`parse`], for one of several inputs whose limits hold together.
///
/// # Errors
///
/// Also if this input and the others that were read with `budget` are beyond a limit.
pub fn parse_within(
    source: &str,
    bytes: &[u8],
    budget: &yaml::Budget,
) -> Result<Vec<Document>, Error> {
    let name = Arc::<str>::from(source);
    let mut documents = Vec::new();
    for document in yaml::parse_within(source, bytes, budget)? {
        let location = Location { source: name.clone(), line: document.line };
        flatten(document.value, location, &document.item_lines, &mut documents)?;
    }
    Ok(documents)
}

fn flatten(
    value: Value,
    location: Location,
    item_lines: &[usize],
    documents: &mut Vec<Document>,
) -> Result<(), Error> {
    let mut map = match value {
        Value::Object(map) => map,
        other => return Err(Error::NotAnObject { location, found: type_of(&other) }),
    };
    let Some(item_kind) = item_kind(&map) else {
        match Object::new(Value::Object(map)) {
            Ok(object) => documents.push(Document { object, location }),
            Err(cause) => return Err(Error::Object { location, cause: Box::new(cause) }),
        }
        return Ok(());
    };
    let items = match map.remove("items") {
        Some(Value::Array(items)) => items,
        Some(Value::Null) => Vec::new(),
        _ => return Err(Error::NotAList { location }),
    };
    let api_version = map.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    // Longer names are not valid, and a copy for each item would multiply the input's size.
    let lends_type = (1..=63).contains(&item_kind.len()) && api_version.len() <= 317;
    for (position, mut item) in items.into_iter().enumerate() {
        // The API server leaves the type out of the items of a typed list.
        if let Value::Object(item) = &mut item
            && lends_type
            && !item.contains_key("kind")
            && !item.contains_key("apiVersion")
        {
            item.insert("apiVersion".into(), api_version.into());
            item.insert("kind".into(), item_kind.as_str().into());
        }
        let line = item_lines.get(position).copied().unwrap_or(location.line);
        flatten(item, Location { line, ..location.clone() }, &[], documents)?;
    }
    Ok(())
}

/// The kind that a list wrapper holds, which is empty for `List`.
fn item_kind(map: &Map<String, Value>) -> Option<String> {
    let item_kind = map.get("kind")?.as_str()?.strip_suffix("List")?;
    // A custom resource may be called AllowList.
    (item_kind.is_empty() || map.contains_key("items")).then(|| item_kind.to_owned())
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
