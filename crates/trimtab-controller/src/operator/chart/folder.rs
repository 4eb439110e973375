//! Writes a chart into a folder, or compares it with the one there.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::MARK;
use crate::{Error, Result};

/// Helm refuses a file of more than 5 MiB, so one past this is none of ours.
const MOST_BYTES: u64 = 16 << 20;

/// The path and the text of each file. Other files in the folder are the user's.
pub(in crate::operator) struct Chart(pub(super) Vec<(&'static str, String)>);

struct Difference<'a> {
    path: PathBuf,
    wanted: &'a str,
    found: Option<String>,
}

impl Chart {
    /// The files that are missing or differ.
    pub(in crate::operator) fn outdated(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.differences(folder)?.into_iter().map(|it| it.path).collect())
    }

    /// Writes those, unless one of them is someone else's.
    pub(in crate::operator) fn write(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let differences = self.differences(folder)?;
        // A run that was cut off may have left an empty file.
        let is_foreign = |text: &String| !text.contains(MARK) && !text.is_empty();
        if let Some(it) = differences.iter().find(|it| it.found.as_ref().is_some_and(is_foreign)) {
            return Err(Error::permanent(format!(
                "{} was not written by this command, so nothing is changed; move it away, or choose another folder",
                it.path.display()
            )));
        }
        let write = |Difference { path, wanted, .. }| {
            let written = path.parent().map_or(Ok(()), fs::create_dir_all);
            match written.and_then(|()| fs::write(&path, wanted)) {
                Ok(()) => Ok(path),
                Err(error) => Err(failure("write", &path, &error)),
            }
        };
        differences.into_iter().map(write).collect()
    }

    fn differences(&self, folder: &Path) -> Result<Vec<Difference<'_>>> {
        let mut all = Vec::new();
        for (path, wanted) in &self.0 {
            let path = folder.join(path);
            let found = match read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                text => Some(text.map_err(|error| failure("read", &path, &error))?),
            };
            if found
                .as_ref()
                .is_none_or(|found| !found.trim_end().lines().eq(wanted.trim_end().lines()))
            {
                all.push(Difference { path, wanted, found });
            }
        }
        Ok(all)
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    Error::permanent(format!(
        "cannot {verb} {path}: {error}; give --helm a folder that you may write"
    ))
}
