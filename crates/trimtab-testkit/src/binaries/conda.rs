//! Installing from conda-forge.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    Version,
    program::{run, which},
};

pub(super) fn install(path: &[PathBuf], version: Version, prefix: &Path) -> io::Result<()> {
    let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={version}"));
    create(path, &["etcd", &server, &client], prefix)
}

/// Refuses what the installer would read as an option, a path or another channel.
pub(super) fn check(package: &str, punctuation: &str) -> io::Result<()> {
    let valid = package.starts_with(|c: char| c.is_ascii_alphanumeric())
        && package.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    if valid { Ok(()) } else { Err(io::Error::other("invalid package name")) }
}

pub(super) fn create(path: &[PathBuf], packages: &[&str], prefix: &Path) -> io::Result<()> {
    let installer = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|name| which(path, name).ok())
        .ok_or_else(|| io::Error::other("no micromamba, mamba or conda on PATH"))?;
    run(Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p"])
        .arg(prefix)
        .args(packages))?;
    Ok(())
}
