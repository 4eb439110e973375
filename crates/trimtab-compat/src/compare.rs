//! Comparing what the two builds show.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

/// Fails unless all that the release showed is there today, and says how much that is.
pub(crate) fn still_there(released: &BTreeSet<String>, today: &BTreeSet<String>) -> Result<String> {
    let gone: Vec<_> = released.difference(today).map(String::as_str).collect();
    ensure!(gone.is_empty(), "the release had these, and today has not:\n  {}", gone.join("\n  "));
    Ok(format!("all {} released items are there", released.len()))
}
