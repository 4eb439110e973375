//! The soak, which is an example because it needs the testkit.

use anyhow::Result;

use crate::cargo;

pub(crate) fn run(args: &[&str]) -> Result<()> {
    cargo::run(cargo::example("soak").args(args))
}
