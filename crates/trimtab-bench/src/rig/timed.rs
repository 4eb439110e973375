//! Times a command that runs to its end.
//!
//! Linux starts a process's peak memory at that of its parent. So the command is started by a new
//! copy of this program, which is still small.

use std::{
    env,
    ffi::OsString,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

use super::{ControlPlane, Usage};

/// The first argument of that copy.
pub(crate) const FLAG: &str = "--time";

/// The seconds and the usage of a command line that has to succeed.
pub(crate) async fn run(plane: &ControlPlane, line: Vec<OsString>) -> Result<(f64, Usage)> {
    let mut command = plane.command(env::current_exe()?);
    command.arg(FLAG).args(&line);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    ensure!(output.status.success(), "{line:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub(crate) fn serve(mut line: impl Iterator<Item = OsString>) -> Result<()> {
    let mut command = Command::new(line.next().context("there is no command to time")?);
    command.args(line).stdout(Stdio::null());
    let start = Instant::now();
    let ended = command.spawn()?.wait4()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(ended.status.success(), "it ended with {}", ended.status);
    let cpu_seconds = (ended.rusage.utime + ended.rusage.stime).as_secs_f64();
    let usage = Usage { cpu_seconds, peak_bytes: ended.rusage.maxrss };
    println!("{}", serde_json::to_string(&(seconds, usage))?);
    Ok(())
}
