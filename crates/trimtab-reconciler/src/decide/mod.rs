//! What a pass decides, as functions of values. Nothing here does I/O or reads a clock.

pub(crate) mod apply;
pub(crate) mod deadline;
pub(crate) mod external;
pub(crate) mod growth;
pub(crate) mod outcome;
pub(crate) mod pods;
pub(crate) mod prune;
pub(crate) mod report;
pub(crate) mod teardown;
#[cfg(test)]
mod tests;
