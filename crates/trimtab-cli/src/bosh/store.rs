//! The file of `--vars-store`. It holds the only copy of its credentials.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use trimtab::bosh::Vars;

use super::files::read;
use crate::{Result, failure::Failure};

/// As many links as Linux follows.
const LINKS: usize = 40;

pub(super) struct Store {
    /// With links followed, so that the file is replaced and not the link.
    file: PathBuf,
    vars: Vars,
    /// Locked, so that two runs do not each generate a value. The file itself gets replaced.
    folder: Option<File>,
}

impl Store {
    /// A file that does not exist is an empty store.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let targets = std::iter::successors(Some(path.to_owned()), |link| {
            Some(folder(link).join(fs::read_link(link).ok()?))
        });
        let file = targets.take(LINKS).last().unwrap_or_default();
        // Not every system can open or lock a folder.
        let folder = File::open(folder(&file)).ok().filter(|folder| folder.lock().is_ok());
        let bytes = match File::open(path).and_then(read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                let problem = format!("cannot read {}: {error}; check the path", path.display());
                return Err(Failure::Other(problem));
            }
            Ok(bytes) => bytes,
        };
        Ok(Self { vars: Vars::parse(&path.display().to_string(), &bytes)?, file, folder })
    }

    pub(super) fn vars(&self) -> &Vars {
        &self.vars
    }

    /// Replaces the file at once, by one that only its owner can read. With nothing to add, it
    /// leaves the file alone.
    pub(super) fn add(mut self, generated: Vars) -> Result {
        if generated.is_empty() {
            return Ok(());
        }
        self.vars.merge(generated);
        self.write().map_err(|error| {
            Failure::Other(format!(
                "cannot write {}: {error}; name a file in a folder that you may write to",
                self.file.display()
            ))
        })
    }

    fn write(&self) -> io::Result<()> {
        if fs::metadata(&self.file).is_ok_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        // It is created with mode 0600.
        let mut new = NamedTempFile::new_in(folder(&self.file))?;
        new.write_all(self.vars.to_yaml().as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(&self.file)?;
        // The store is in place, whether or not this file system can sync a folder.
        let _ = self.folder.as_ref().map(File::sync_all);
        Ok(())
    }
}

fn folder(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
