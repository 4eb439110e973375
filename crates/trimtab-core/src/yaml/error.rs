//! Why input was refused.

use super::limits::{
    MAX_ALIAS_BYTES, MAX_ALIAS_NODES, MAX_ANCHORS, MAX_BYTES, MAX_DEPTH, MAX_NODES,
};

/// Input that cannot be read. The message names source, line, cause and remedy, and never a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name}:{}: {}", fault.line, fault.cause)]
pub struct Error {
    name: String,
    fault: Fault,
}

impl Error {
    pub(super) fn new(name: &str, fault: Fault) -> Self {
        Self { name: name.to_owned(), fault }
    }

    /// The line at which reading stopped, from 1.
    pub fn line(&self) -> usize {
        self.fault.line
    }
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    line: usize,
    cause: Cause,
}

impl Fault {
    pub(super) fn is_syntax(&self) -> bool {
        matches!(self.cause, Cause::Syntax { .. })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the text is not valid {0}; save the file as UTF-8")]
    Encoding(&'static str),
    #[error(
        "the text holds a zero byte, as UTF-16 without a byte order mark, UTF-32 and binary \
         files do; save the file as UTF-8"
    )]
    ZeroByte,
    #[error(
        "the text holds a control character or a Unicode line separator; remove it, or write it \
         as a \\u escape inside double quotes"
    )]
    ControlCharacter,
    #[error("invalid {language} at column {column}: {problem}; {remedy}")]
    Syntax { language: &'static str, column: usize, problem: String, remedy: &'static str },
    #[error("the key {key:?} appears twice in one map, with different values; remove one")]
    DuplicateKey { key: String },
    #[error(
        "a key is null, a list or a map; quote it, or fill in the {{{{template}}}} that it is part of"
    )]
    UnusableKey,
    #[error("the merge key << needs a map or a list of maps; point it at one, or quote the key")]
    UnusableMerge,
    #[error("an alias is used inside the value that it names; move it outside")]
    RecursiveAlias,
    #[error("JSON has no infinity and no NaN; write a finite number, or quote the value")]
    NotFinite,
    #[error("the value does not fit its tag !!{0}; correct the value or remove the tag")]
    TagMismatch(&'static str),
    #[error("a value that starts with ! reads as a tag on nothing; quote it")]
    BareTag,
    #[error("the input is larger than the limit of {} MiB; split it", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the input holds more than the limit of {MAX_NODES} keys and values; split it")]
    TooManyNodes,
    #[error("the input holds more than the limit of {MAX_ANCHORS} anchors; split it")]
    TooManyAnchors,
    #[error("lists and maps nest deeper than the limit of {MAX_DEPTH}; flatten them")]
    TooDeep,
    #[error(
        "aliases expand beyond the limit of {MAX_ALIAS_NODES} keys and values or {} MiB; \
         use fewer aliases, or split the input",
        MAX_ALIAS_BYTES >> 20
    )]
    TooMuchAliasing,
    #[error("counting the other files too, {0} over several runs")]
    Together(Box<Cause>),
}

impl Cause {
    pub(super) fn at(self, line: usize) -> Fault {
        Fault { line, cause: self }
    }

    /// Places the fault just behind `read`, the input so far.
    pub(super) fn after(self, read: &[u8]) -> Fault {
        self.at(1 + read.iter().filter(|&&byte| byte == b'\n').count())
    }
}
