//! The syntax of paths.

use std::fmt;
use std::str::FromStr;

use trimtab_core::internal::text::printable;
use trimtab_core::yaml::MAX_DEPTH;

use crate::error::Error;

/// A place in a document, as ops files and `--path` write it. The default is the whole document.
///
/// ```
/// use trimtab_bosh::Path;
///
/// let path: Path = "/instance_groups/name=web/jobs/0:after".parse()?;
/// assert!("instance_groups".parse::<Path>().is_err());
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path {
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// As written.
    pub(crate) text: String,
    pub(crate) selector: Selector,
    /// Whether this part or one to its left ends in `?`.
    pub(crate) optional: bool,
    /// The sum of `:prev` and `:next`.
    pub(crate) shift: i64,
    pub(crate) insert: Option<Side>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    Key(String),
    Index(i64),
    Match { key: String, value: String },
    Append,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Before,
    After,
}

impl Path {
    /// Parses `text`, or says what is wrong with it.
    pub(crate) fn read(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let rest = text.strip_prefix('/').ok_or("does not start with /; add one")?;
        let mut parts: Vec<Part> = Vec::new();
        for text in rest.split('/') {
            if parts.len() == MAX_DEPTH {
                return Err(format!("has more than {MAX_DEPTH} parts; shorten it"));
            }
            let previous = parts.last();
            if previous.is_some_and(Part::inserts) {
                return Err("goes on after -, :before or :after; end it there".to_owned());
            }
            parts.push(Part::read(text, previous.is_some_and(|part| part.optional))?);
        }
        Ok(Self { parts })
    }

    /// The first `length` parts, for a message.
    pub(crate) fn prefix(&self, length: usize) -> String {
        if length == 0 {
            return "the document".to_owned();
        }
        self.parts[..length].iter().map(|part| format!("/{}", printable(&part.text))).collect()
    }
}

impl Part {
    /// Whether it names a place between list items, which only `replace` can use.
    pub(crate) fn inserts(&self) -> bool {
        self.insert.is_some() || self.selector == Selector::Append
    }

    fn read(text: &str, after_optional: bool) -> Result<Self, String> {
        let mut pieces = text.split(':');
        let written = pieces.next().unwrap_or_default();
        let name = written.strip_suffix('?').unwrap_or(written);
        let selector = if written == "-" {
            Selector::Append
        } else if let Ok(index) = written.parse() {
            Selector::Index(index)
        } else if let Some((key, value)) = name.split_once('=') {
            Selector::Match { key: unescape(key), value: unescape(value) }
        } else {
            Selector::Key(unescape(name))
        };
        let (mut shift, mut insert) = (0, None);
        for modifier in pieces {
            if matches!(selector, Selector::Key(_) | Selector::Append) {
                return Err(format!(
                    "has a colon in {text:?}, which is not an index or a match; write a colon in a key as ~7"
                ));
            }
            match modifier {
                _ if insert.is_some() => {
                    return Err("goes on after :before or :after; end it there".to_owned());
                }
                "prev" => shift -= 1,
                "next" => shift += 1,
                "before" => insert = Some(Side::Before),
                "after" => insert = Some(Side::After),
                other => {
                    return Err(format!(
                        "has the unknown modifier {other:?}; use :prev, :next, :before or :after, \
                         or write a colon as ~7"
                    ));
                }
            }
        }
        let optional = after_optional || name != written;
        Ok(Self { text: text.to_owned(), selector, optional, shift, insert })
    }
}

fn unescape(text: &str) -> String {
    // `~0` goes last, so that `~01` is `~1` and not `/`.
    text.replace("~1", "/").replace("~7", ":").replace("~0", "~")
}

impl FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::read(text).map_err(|problem| {
            Error::invalid(format!("path {text:?}"), format!("the path {problem}"))
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| write!(f, "/{}", part.text))
    }
}
