//! One run of a sandboxed program.

use std::{fs, io, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{
    process::{Child, ChildStderr, ChildStdin, Command},
    time::sleep,
};

use super::{exec::Exec, spec::Spec, tools::Tools};
use crate::process::{Workdir, script};

/// Runs bubblewrap until it ends or the script's input does, as `crate::process` explains.
///
/// `--die-with-parent` takes effect only once the sandbox is built. Until then the sandbox is in
/// the script's process group, which is why the whole group is killed. The options come from a
/// file, since every user of the machine can read a command line and they hold Secret values.
const SUPERVISOR: &str = r#"
exec 3<&0
{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
watcher=$!
bwrap=$1 options=$2 status=$3
shift 3
"$bwrap" --args 4 --json-status-fd 5 -- "$@" 4<"$options" 5>>"$status" </dev/null >&2 3<&-
code=$?
kill "$watcher"
wait
exit "$code"
"#;

/// Dropping it kills the program and all that it has started.
pub(in crate::node) struct Process {
    supervisor: Child,
    _input: Option<ChildStdin>,
    /// The program, as this machine numbers it. It has none if bubblewrap failed early.
    pid: Option<Pid>,
    status: NamedTempFile,
    spec: Spec,
    tools: Tools,
    /// Last, since dropping the directory waits for the supervisor.
    _dir: Arc<Workdir>,
}

impl Process {
    /// Returns once the program runs or has ended, with the pipe that has all its output.
    pub(in crate::node) async fn start(
        spec: Spec,
        tools: &Tools,
        dir: &Arc<Workdir>,
    ) -> io::Result<(Self, Option<ChildStderr>)> {
        let file = || NamedTempFile::new_in(dir.path());
        let (options, status) = (file()?, file()?);
        fs::write(&options, spec.arguments()?)?;
        let mut supervisor = Command::from(script("trimtab-container", SUPERVISOR))
            .args([&tools.bwrap, options.path(), status.path()])
            .args(&spec.command)
            .env_clear()
            .current_dir(dir.path())
            .stdin(Stdio::piped())
            .stdout(dir.cleanup_pipe()?)
            .stderr(Stdio::piped())
            .spawn()?;
        let (_input, output) = (supervisor.stdin.take(), supervisor.stderr.take());
        let (tools, _dir) = (tools.clone(), dir.clone());
        let mut process = Self { supervisor, _input, pid: None, status, spec, tools, _dir };

        while process.runs() && !process.has_left_bubblewrap() {
            sleep(Duration::from_millis(3)).await;
            process.pid = process.reported("child-pid").and_then(Pid::from_raw);
        }
        Ok((process, output))
    }

    /// The exit code, once no process of the sandbox is left. `None` if the program never ran.
    pub(in crate::node) async fn wait(&mut self) -> Option<i32> {
        let _ = self.supervisor.wait().await;
        self.reported("exit-code")
    }

    /// Sends `SIGKILL`. The kernel then kills the rest of the sandbox.
    pub(in crate::node) fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    /// Sends `SIGTERM`, and waits for the end.
    ///
    /// The kernel discards a signal for which process 1 has no handler. The signal waits for one,
    /// or a program that has only just started would sit out its whole grace period.
    pub(in crate::node) async fn terminate(&mut self) {
        while self.runs() && !self.handles_sigterm() {
            sleep(Duration::from_millis(20)).await;
        }
        self.signal(Signal::TERM);
        self.wait().await;
    }

    pub(in crate::node) fn exec(&self) -> Exec {
        Exec { pid: self.pid, spec: self.spec.clone(), tools: self.tools.clone() }
    }

    /// The program's directory in this machine's `/proc`.
    pub(in crate::node) fn proc(&self) -> Option<PathBuf> {
        Some(format!("/proc/{}", self.pid?.as_raw_nonzero()).into())
    }

    fn runs(&mut self) -> bool {
        matches!(self.supervisor.try_wait(), Ok(None))
    }

    fn signal(&mut self, signal: Signal) {
        // After the end, the number may be another process's.
        if let Some(pid) = self.pid.filter(|_| self.runs()) {
            let _ = kill_process(pid, signal);
        }
    }

    fn reported(&self, field: &str) -> Option<i32> {
        let status = fs::read_to_string(&self.status).ok()?;
        let mut reports = status.lines().filter_map(|line| line.parse::<Value>().ok());
        reports.find_map(|report| report[field].as_i64()?.try_into().ok())
    }

    fn read_proc(&self, file: &str) -> Vec<u8> {
        self.proc().and_then(|proc| fs::read(proc.join(file)).ok()).unwrap_or_default()
    }

    /// bubblewrap reports the process before it has built the sandbox.
    fn has_left_bubblewrap(&self) -> bool {
        let bwrap = [self.tools.bwrap.as_os_str().as_encoded_bytes(), b"\0--args\0"].concat();
        let command_line = self.read_proc("cmdline");
        !command_line.is_empty() && !command_line.starts_with(&bwrap)
    }

    fn handles_sigterm(&self) -> bool {
        let status = self.read_proc("status");
        let status = String::from_utf8_lossy(&status);
        let mask = |name: &str| {
            let mask = status.lines().find_map(|line| line.strip_prefix(name));
            mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
        };
        let has_sigterm = |name| mask(name) & (1 << (Signal::TERM.as_raw() - 1)) != 0;
        // A program that uses `signalfd` blocks the signal, and `sigwait` hides even that.
        has_sigterm("SigCgt:")
            || has_sigterm("SigBlk:")
            || self.read_proc("wchan").starts_with(b"do_sigtimedwait")
    }
}
