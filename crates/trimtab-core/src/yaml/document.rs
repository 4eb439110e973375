use std::fmt;

use serde_json::Value;

/// One document of a YAML or JSON stream.
#[derive(Clone)]
#[non_exhaustive]
pub struct Document {
    /// The content, with aliases copied and merge keys resolved.
    pub value: Value,
    /// The line on which the content starts, from 1.
    pub line: usize,
    pub(crate) item_lines: Vec<usize>,
}

/// Leaves out the content, which may be secret.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("line", &self.line).finish_non_exhaustive()
    }
}

/// The line of each item, where the document is a list or has one under the key `items`.
pub fn item_lines(document: &Document) -> &[usize] {
    &document.item_lines
}
