//! Reads and writes YAML in the dialect of kubectl and bosh.
//!
//! Both are built on go-yaml v2, which follows neither YAML 1.1 nor 1.2 to the letter: `0644` is
//! octal, `yes` is a boolean, `12:30` is a string, and a merge key overrides the keys before it.
//!
//! ```
//! use serde_json::json;
//! use trimtab_core::yaml;
//!
//! let documents = yaml::parse("volume.yaml", b"readOnly: yes\nmode: 0644\n")?;
//! assert_eq!(documents[0].value, json!({"mode": 420, "readOnly": true}));
//! assert_eq!(yaml::to_string(&documents[0].value), "mode: 420\nreadOnly: true\n");
//! # Ok::<(), yaml::Error>(())
//! ```

mod budget;
mod build;
mod decode;
pub(crate) mod document;
mod error;
mod json;
mod limits;
mod rewrite;
mod scalar;
mod scan;
mod tape;
mod write;

pub use budget::Budget;
pub use document::Document;
pub use error::Error;
pub use limits::{MAX_BYTES, MAX_DEPTH};
pub use write::to_string;

/// Reads every document of `bytes`, skipping those that are blank or null.
///
/// The input is YAML, JSON or a stream of JSON values, in UTF-8, or in UTF-16 with a byte order
/// mark. `source` names it in errors.
///
/// # Guarantees
///
/// Time and memory are linear in the input. The limits are checked before any value is built.
///
/// # Errors
///
/// Bad encoding or syntax, a key with two different values, something that JSON cannot hold, or
/// input beyond a limit. No error quotes a value.
pub fn parse(source: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    parse_within(source, bytes, &Budget::default())
}

pub(crate) fn parse_within(
    source: &str,
    bytes: &[u8],
    budget: &Budget,
) -> Result<Vec<Document>, Error> {
    let build = |tape: tape::Tape<'_>| {
        budget.spend(&tape).map_err(|cause| cause.at(1))?;
        build::documents(&tape)
    };
    let read = || {
        let text = decode::text(bytes)?;
        if json::is_stream(&text)? {
            return build(json::scan(&text)?);
        }
        let text = rewrite::separators(&text);
        match scan::scan(&text) {
            Err(fault) if fault.is_syntax() => build(scan::scan(&rewrite::syntax_errors(&text))?),
            tape => build(tape?),
        }
    };
    read().map_err(|fault| Error::new(source, fault))
}
