//! Ops files.

pub(crate) mod walk;

use std::fmt;

use serde_json::Value;
use trimtab_core::internal::text::{item_lines, printable};

use crate::error::{Error, Result};
use crate::field::{self, Field};
use crate::path::Path;

/// An ops file: edits that [`Template::apply`](crate::Template::apply) makes in order.
///
/// ```
/// use trimtab_bosh::{Ops, Template, Vars};
///
/// let ops = Ops::parse("scale.yml", b"- {type: replace, path: /groups/name=web/size, value: 3}")?;
/// let template = Template::parse("shop.yml", b"groups: [{name: web, size: 1}]")?.apply(&ops)?;
/// assert_eq!(template.interpolate(&Vars::new())?.to_yaml(), "groups:\n- name: web\n  size: 3\n");
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone)]
pub struct Ops {
    operations: Vec<Operation>,
}

#[derive(Clone)]
struct Operation {
    /// The file, line, number, type and path.
    place: String,
    path: Path,
    action: Action,
    /// The author's own failure message.
    message: Option<String>,
}

#[derive(Clone)]
enum Action {
    Replace(Value),
    Remove,
    TestValue(Value),
    TestAbsent,
}

impl Ops {
    /// Reads an ops file, which may be empty. `source` names it in errors.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self> {
        let Some(document) = field::document(source, bytes)? else {
            return Ok(Self { operations: Vec::new() });
        };
        let Value::Array(items) = &document.value else {
            let place = format!("{source}:{}", document.line);
            let expected = "a list of operations, each starting with \"- type:\"";
            return Err(Field::root(&place, &document.value).expected(expected));
        };
        let numbered = items.iter().zip(item_lines(&document)).zip(1usize..);
        let operations = numbered.map(|((item, line), number)| {
            Operation::read(&format!("{source}:{line}: operation {number}"), item)
        });
        Ok(Self { operations: operations.collect::<Result<_>>()? })
    }

    pub(crate) fn apply(&self, document: &mut Value) -> Result<()> {
        for operation in &self.operations {
            operation.apply(document).map_err(|problem| Error::Operation {
                place: operation.place.clone(),
                problem: match &operation.message {
                    Some(message) => format!("{} ({problem})", printable(message.trim())),
                    None => problem,
                },
            })?;
        }
        Ok(())
    }
}

impl Operation {
    fn read(place: &str, item: &Value) -> Result<Self> {
        let fields = Field::root(place, item);
        let invalid = |problem| Err(Error::invalid(place, problem));
        let kind = fields.get("type")?.value.as_str().unwrap_or_default();
        let absent = fields.optional("absent", Field::flag)?.unwrap_or(false);
        let action = match (kind, item.get("value")) {
            ("replace", Some(value)) => Action::Replace(value.clone()),
            ("replace", None) => return invalid("replace needs a value; add one"),
            ("remove", None | Some(Value::Null)) => Action::Remove,
            ("remove", Some(_)) => {
                return invalid("remove takes no value; drop it, or use replace");
            }
            ("test", None) if absent => Action::TestAbsent,
            ("test", Some(value)) if !absent => Action::TestValue(value.clone()),
            ("test", _) => return invalid("test needs either a value or absent: true; give one"),
            _ => return invalid("the type is missing or unknown; use replace, remove or test"),
        };
        let text = fields.get("path")?.text()?;
        let place = format!("{place} ({kind} {})", printable(&text));
        let bad_path = |problem: &str| Error::invalid(&place, format!("the path {problem}"));
        let path = Path::read(&text).map_err(|problem| bad_path(&problem))?;
        Ok(Self { place, path, action, message: fields.optional("error", Field::text)? })
    }

    fn apply(&self, document: &mut Value) -> Result<(), String> {
        let path = &self.path;
        match &self.action {
            Action::Replace(value) => walk::replace(document, path, value.clone()),
            Action::Remove => walk::remove(document, path),
            Action::TestValue(value) if walk::find(document, path)? == value => Ok(()),
            Action::TestAbsent if walk::is_absent(document, path)? => Ok(()),
            Action::TestValue(_) | Action::TestAbsent => {
                Err("the test does not hold; check the manifest, and the order of the ops files"
                    .into())
            }
        }
    }
}

impl fmt::Debug for Ops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.operations.iter().map(|operation| &operation.place)).finish()
    }
}
