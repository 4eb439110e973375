//! Naming, finding and running a program.

use std::{
    io,
    path::PathBuf,
    process::{Command, Stdio},
};

pub(super) const ETCD: &str = "etcd";
pub(super) const APISERVER: &str = "kube-apiserver";
pub(super) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(super) const KUBECTL: &str = "kubectl";

pub(crate) fn which(directories: &[PathBuf], name: &str) -> io::Result<PathBuf> {
    let found =
        directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file());
    std::path::absolute(found.ok_or_else(|| io::Error::other(format!("no {name}")))?)
}

/// Runs a command to its end, and returns what it printed.
pub(crate) fn run(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{program} failed: {}", stderr.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
