//! The limits on input.

/// The size of the largest input that is read, in bytes.
pub const MAX_BYTES: usize = 64 << 20;
/// How deep lists and maps may nest.
// Below serde_json's 128, so that what is read here can be read back from the API server.
pub const MAX_DEPTH: usize = 100;
pub(super) const MAX_NODES: usize = 1_100_000;
pub(super) const MAX_ANCHORS: usize = 100_000;
pub(super) const MAX_ALIAS_NODES: usize = 250_000;
pub(super) const MAX_ALIAS_BYTES: usize = 16 << 20;
