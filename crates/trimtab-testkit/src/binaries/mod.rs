//! Finding, and if need be installing, the programs of a control plane and of Pods.

mod conda;
mod program;
mod release;
#[cfg(test)]
mod tests;
mod version;

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

use self::program::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBECTL};
pub(crate) use self::{
    program::{run, which},
    version::Version,
};
use crate::{Error, Result};

/// Written last, so that an interrupted installation is never used.
const COMPLETE: &str = ".complete";

/// Installs into a directory.
type Install<'a> = &'a dyn Fn(&Path) -> io::Result<()>;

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
        let installers: [(&str, Install); 2] = [
            ("conda-forge", &|prefix| conda::install(&self.path, version, prefix)),
            ("the official releases", &|prefix| self.releases.install(version, prefix)),
        ];
        for (source, install) in installers {
            match self.cached(&format!("kubernetes-{version}"), Binaries::find, install) {
                Ok(binaries) => return Ok(binaries),
                Err(error) => tried.push(format!("{source}: {error}")),
            }
        }
        Err(Error::NoBinaries { version: version.to_string(), tried })
    }

    /// A program from `PATH`, or else from its conda-forge package. Blocks while it is installed.
    pub(crate) fn locate_program(&self, name: &str, package: &str) -> io::Result<PathBuf> {
        if let Ok(program) = which(&self.path, name) {
            return Ok(program);
        }
        conda::check(package, "-_")?;
        let install = |prefix: &Path| conda::create(&self.path, &[package], prefix);
        self.cached(&format!("program-{package}"), |bin| which(bin, name), &install)
    }

    /// The prefix of a conda-forge package such as `ruby=3`. Blocks while it is installed.
    pub(crate) fn locate_package(&self, spec: &str) -> io::Result<PathBuf> {
        conda::check(spec, "-_.=<>!~*,|+ ")?;
        // A version constraint has characters that do not belong in a path.
        let name: String = spec.chars().take_while(char::is_ascii_alphanumeric).collect();
        let hash: String = Sha256::digest(spec)[..6].iter().map(|it| format!("{it:02x}")).collect();
        let entry = format!("package-{name}-{hash}");
        self.cached(&entry, |_| Ok(()), &|prefix| conda::create(&self.path, &[spec], prefix))?;
        fs::canonicalize(self.cache.join(entry))
    }

    /// What `find` finds in the cache's entry `name`, which is installed first if need be.
    fn cached<T>(
        &self,
        name: &str,
        find: impl Fn(&[PathBuf]) -> io::Result<T>,
        install: Install,
    ) -> io::Result<T> {
        let prefix = std::path::absolute(self.cache.join(name))?;
        let contents = || find(&[prefix.join("bin")]);
        let complete = || contents().ok().filter(|_| prefix.join(COMPLETE).exists());
        if let Some(found) = complete() {
            return Ok(found);
        }

        // Test processes start together: one installs, and the others find its result.
        let lock = fs::create_dir_all(&self.cache)
            .and_then(|()| File::create(self.cache.join(format!("{name}.lock"))))
            .map_err(|why| {
                io::Error::other(format!("the cache {}: {why}", self.cache.display()))
            })?;
        lock.lock()?;
        if let Some(found) = complete() {
            return Ok(found);
        }

        eprintln!("installing {name} in {}", prefix.display());
        remove(&prefix)?;
        let found = install(&prefix).and_then(|()| contents());
        match found {
            Ok(_) => drop(File::create(prefix.join(COMPLETE))?),
            Err(_) => remove(&prefix)?,
        }
        found
    }
}

/// Runs `locate`, which may install for minutes, off the async threads.
pub(crate) async fn in_background<T: Send + 'static>(
    locate: impl FnOnce(&Sources) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(move || locate(&Sources::from_env())).await?
}

fn remove(directory: &Path) -> io::Result<()> {
    if directory.exists() { fs::remove_dir_all(directory) } else { Ok(()) }
}
