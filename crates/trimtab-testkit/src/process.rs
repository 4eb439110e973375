//! Processes and files that cannot outlive the test process.
//!
//! No destructor runs on `SIGKILL`, nor for a static, but the kernel always closes a dead process's
//! pipes. So a small shell script waits at the far end of a pipe and cleans up when it closes, and
//! `Drop` merely closes the pipe early. Each script has a process group of its own, so that Ctrl-C,
//! or a test runner that kills a whole group, does not take it along.

use std::{
    fs::{self, File, Permissions},
    io::{self, PipeWriter},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::{Error, Result, error::Action};

/// Runs its arguments until they end or its input does. Its output is the cleanup script's pipe.
const SUPERVISOR: &str = r#"
exec 3<&0
"$@" >&2 3<&- &
server=$!
{ read -r _ <&3; kill -KILL "$server"; } >/dev/null &
watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null
wait
"#;

/// Removes a directory once the test process and every supervisor have closed its input. A
/// container may have left a read-only directory in it.
const CLEANUP: &str = r#"read -r _; rm -rf -- "$1" || { chmod -R u+rwx "$1"; rm -rf -- "$1"; }"#;

pub(crate) fn script(name: &str, text: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", text, name]).process_group(0);
    command
}

/// A private temporary directory.
#[derive(Debug)]
pub(crate) struct Workdir {
    path: PathBuf,
    cleanup: Child,
    in_use: Option<PipeWriter>,
}

impl Workdir {
    pub(crate) fn new() -> io::Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("trimtab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let (reader, writer) = io::pipe()?;
        let cleanup = script("trimtab-cleanup", CLEANUP)
            .arg(directory.path())
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { path: directory.keep(), cleanup, in_use: Some(writer) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.join(name);
        fs::write(&path, contents).action(format_args!("write {}", path.display()))?;
        Ok(path)
    }

    /// The directory stays for as long as a process has this open.
    pub(crate) fn cleanup_pipe(&self) -> io::Result<Stdio> {
        self.in_use.as_ref().map_or(Ok(Stdio::null()), |pipe| Ok(pipe.try_clone()?.into()))
    }
}

/// Waits for every [`Server`] in the directory, so drop those first.
impl Drop for Workdir {
    fn drop(&mut self) {
        self.in_use = None;
        let _ = self.cleanup.wait();
    }
}

/// A supervised program, killed on drop.
#[derive(Debug)]
pub(crate) struct Server {
    name: &'static str,
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
    log: PathBuf,
    supervisor: Option<Child>,
}

impl Server {
    pub(crate) fn new(
        name: &'static str,
        program: &Path,
        args: Vec<String>,
        dir: &Workdir,
    ) -> Self {
        let log = dir.join(&format!("{name}.log"));
        Self { name, program: program.to_owned(), args, log, supervisor: None }
    }

    /// Starts the program, after killing it if it runs.
    pub(crate) fn start(&mut self, dir: &Workdir) -> Result<()> {
        self.stop();
        let spawn = || {
            script("trimtab-supervisor", SUPERVISOR)
                .arg(&self.program)
                .args(&self.args)
                // etcd takes settings from the environment, and Go programs proxies.
                .env_clear()
                .current_dir(&dir.path)
                .stdin(Stdio::piped())
                .stdout(dir.cleanup_pipe()?)
                .stderr(File::create(&self.log)?)
                .spawn()
        };
        self.supervisor = Some(spawn().action(format_args!("start {}", self.program.display()))?);
        Ok(())
    }

    pub(crate) fn stop(&mut self) {
        if let Some(mut supervisor) = self.supervisor.take() {
            // `wait` closes the supervisor's input first.
            let _ = supervisor.wait();
        }
    }

    /// Fails if the program was started and has ended by itself.
    pub(crate) fn check(&mut self) -> Result<()> {
        match self.supervisor.as_mut().map(Child::try_wait) {
            None | Some(Ok(None)) => Ok(()),
            Some(_) => Err(Error::Exited { program: self.name, log: self.log_tail() }),
        }
    }

    /// What the program has printed since it was last started.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        // An unknown flag is reported before hundreds of lines of usage.
        let (earlier, tail) = lines.split_at(lines.len().saturating_sub(15));
        let errors = earlier.iter().filter(|line| line.starts_with("Error: "));
        errors.chain(tail).copied().collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
