//! Runs a further command in a sandbox, as probes and hooks need.

use std::{io, path::Path, process::Stdio, time::Duration};

use rustix::process::Pid;
use tokio::process::Command;

use super::{root, spec::Spec, tools::Tools};

pub(in crate::node) struct Exec {
    pub(super) pid: Option<Pid>,
    pub(super) spec: Spec,
    pub(super) tools: Tools,
}

impl Exec {
    /// The command is killed after `limit` unless that is zero, and always with the sandbox.
    pub(in crate::node) fn command(
        &self,
        words: &[String],
        limit: Duration,
    ) -> io::Result<Command> {
        let pid = self.pid.ok_or(io::ErrorKind::NotFound)?.as_raw_nonzero();
        let working_dir = root::absolute(Path::new(&self.spec.working_dir))?;
        let mut command = Command::new(&self.tools.nsenter);
        command
            .arg(format!("--target={pid}"))
            .arg(format!("--wd=/proc/{pid}/root{}", working_dir.display()))
            .args(["--user", "--preserve-credentials", "--mount", "--pid", "--uts", "--ipc"])
            .args(["--root", "--"])
            // Killing nsenter instead would leave the command running.
            .arg(&self.tools.timeout)
            .args(["-s", "KILL", &limit.as_secs().to_string()])
            .args(words)
            .env_clear()
            .envs(&self.spec.env)
            .process_group(0)
            .stdin(Stdio::null());
        Ok(command)
    }
}
