//! The instruments, which are the same for every side.

mod fleet;
mod meter;
mod operator;
mod plane;
mod process;
mod relay;
pub(crate) mod timed;

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};

pub(crate) use self::{
    fleet::Fleet,
    meter::Meter,
    operator::{Operator, Role},
    plane::Plane,
    process::Usage,
};

/// How long any one piece of work may take.
const PATIENCE: Duration = Duration::from_secs(1800);

/// A program that was built along with this one.
pub(crate) fn program(name: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(path.exists(), "{} is missing; `cargo xtask bench` builds it", path.display());
    Ok(path)
}
