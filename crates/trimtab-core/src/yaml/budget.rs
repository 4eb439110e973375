//! Limits that several inputs share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::error::Cause;
use super::limits::{MAX_ALIAS_BYTES, MAX_ALIAS_NODES, MAX_NODES};
use super::tape::Tape;

/// Makes the limits on keys, values and aliases hold for several inputs together, which may be
/// read on several threads. See [`manifest::parse_within`](crate::manifest::parse_within).
#[derive(Debug, Default)]
pub struct Budget {
    nodes: AtomicUsize,
    aliased_nodes: AtomicUsize,
    aliased_bytes: AtomicUsize,
}

impl Budget {
    /// Counts what the values of `tape` will take, before they are built.
    pub(super) fn spend(&self, tape: &Tape<'_>) -> Result<(), Cause> {
        let total = |spent: &AtomicUsize, more: usize| spent.fetch_add(more, Relaxed) + more;
        let (aliased_nodes, aliased_bytes) = tape.aliased();
        if total(&self.aliased_nodes, aliased_nodes) > MAX_ALIAS_NODES
            || total(&self.aliased_bytes, aliased_bytes) > MAX_ALIAS_BYTES
        {
            return Err(Cause::Together(Cause::TooMuchAliasing.into()));
        }
        if total(&self.nodes, tape.len()) > MAX_NODES {
            return Err(Cause::Together(Cause::TooManyNodes.into()));
        }
        Ok(())
    }
}
