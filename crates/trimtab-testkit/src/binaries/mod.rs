//! Finding, and if need be installing, the programs of a control plane.

mod conda;
mod release;
#[cfg(test)]
mod tests;
mod version;

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub(crate) use version::Version;

use crate::{Error, Result};

const ETCD: &str = "etcd";
const APISERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const KUBECTL: &str = "kubectl";

/// Written last, so that an interrupted installation is never used.
const COMPLETE: &str = ".complete";

#[derive(Clone, Debug)]
pub(crate) struct Binaries {
    pub(crate) etcd: PathBuf,
    pub(crate) apiserver: PathBuf,
    pub(crate) controller_manager: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Binaries {
    /// Takes each program from the first directory that has it.
    fn find(directories: &[PathBuf]) -> io::Result<Self> {
        let find = |name| which(directories, name);
        Ok(Self {
            etcd: find(ETCD)?,
            apiserver: find(APISERVER)?,
            controller_manager: find(CONTROLLER_MANAGER)?,
            kubectl: find(KUBECTL)?,
        })
    }

    fn of_version(self, wanted: Option<Version>) -> io::Result<Self> {
        let Some(wanted) = wanted else { return Ok(self) };
        let output = run(Command::new(&self.apiserver).arg("--version"))?;
        let found = output.trim().trim_start_matches("Kubernetes ");
        if found.parse().is_ok_and(|found| wanted.admits(found)) {
            Ok(self)
        } else {
            Err(io::Error::other(format!("{} is {found}", self.apiserver.display())))
        }
    }
}

/// The places to look in, in order.
#[derive(Debug)]
pub(crate) struct Sources {
    assets: Option<PathBuf>,
    path: Vec<PathBuf>,
    cache: PathBuf,
    releases: release::Releases,
}

impl Sources {
    pub(crate) fn from_env() -> Self {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = var("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            assets: var("KUBEBUILDER_ASSETS"),
            path: var("PATH").map(|path| env::split_paths(&path).collect()).unwrap_or_default(),
            cache: var("TRIMTAB_CACHE")
                .unwrap_or_else(|| user_cache.unwrap_or_else(|| ".cache".into()).join("trimtab")),
            releases: release::Releases::official(),
        }
    }

    /// Blocks, for minutes if it has to download.
    pub(crate) fn locate(&self, wanted: Option<Version>) -> Result<Binaries> {
        let installed: Vec<_> = self.assets.iter().chain(&self.path).cloned().collect();
        let mut tried = Vec::new();
        match Binaries::find(&installed).and_then(|found| found.of_version(wanted)) {
            Ok(binaries) => return Ok(binaries),
            Err(error) => tried.push(format!("KUBEBUILDER_ASSETS and PATH: {error}")),
        }
        let version = wanted.unwrap_or(Version::DEFAULT);
        match self.cached_or_installed(version, &mut tried) {
            Ok(Some(binaries)) => return Ok(binaries),
            Ok(None) => {}
            Err(error) => tried.push(format!("the cache {}: {error}", self.cache.display())),
        }
        Err(Error::NoBinaries { version: version.to_string(), tried })
    }

    /// A program whose conda-forge package has its name. Blocks while it is installed.
    pub(crate) fn locate_program(&self, name: &str) -> io::Result<PathBuf> {
        if let Ok(program) = which(&self.path, name) {
            return Ok(program);
        }
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(io::Error::other("that is not the name of a package"));
        }
        let prefix = std::path::absolute(self.cache.join(format!("program-{name}")))?;
        fs::create_dir_all(&self.cache)?;
        let lock = File::create(prefix.with_extension("lock"))?;
        lock.lock()?;
        if !prefix.join(COMPLETE).exists() {
            eprintln!("installing {name} in {}", prefix.display());
            remove(&prefix)?;
            conda::create(&self.path, &[name], &prefix)?;
            File::create(prefix.join(COMPLETE))?;
        }
        which(&[prefix.join("bin")], name)
    }

    fn cached_or_installed(
        &self,
        version: Version,
        tried: &mut Vec<String>,
    ) -> io::Result<Option<Binaries>> {
        let prefix = std::path::absolute(self.cache.join(format!("kubernetes-{version}")))?;
        let contents = || Binaries::find(&[prefix.join("bin")]);
        let cached = || contents().ok().filter(|_| prefix.join(COMPLETE).exists());
        if let Some(binaries) = cached() {
            return Ok(Some(binaries));
        }

        // Test processes start together: one installs, and the others find its result.
        fs::create_dir_all(&self.cache)?;
        let lock = File::create(self.cache.join(format!("kubernetes-{version}.lock")))?;
        lock.lock()?;
        if let Some(binaries) = cached() {
            return Ok(Some(binaries));
        }

        eprintln!("installing Kubernetes {version} in {}", prefix.display());
        let installers: [(&str, &dyn Fn() -> io::Result<()>); 2] = [
            ("conda-forge", &|| conda::install(&self.path, version, &prefix)),
            ("the official releases", &|| self.releases.install(version, &prefix)),
        ];
        for (source, install) in installers {
            remove(&prefix)?;
            match install().and_then(|()| contents()) {
                Ok(binaries) => {
                    File::create(prefix.join(COMPLETE))?;
                    return Ok(Some(binaries));
                }
                Err(error) => tried.push(format!("{source}: {error}")),
            }
        }
        remove(&prefix)?;
        Ok(None)
    }
}

fn remove(directory: &Path) -> io::Result<()> {
    if directory.exists() { fs::remove_dir_all(directory) } else { Ok(()) }
}

fn which(directories: &[PathBuf], name: &str) -> io::Result<PathBuf> {
    let found =
        directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file());
    std::path::absolute(found.ok_or_else(|| io::Error::other(format!("no {name}")))?)
}

/// Runs a command to its end, and returns what it printed.
fn run(command: &mut Command) -> io::Result<String> {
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
