//! The log files, and the search for secret values in them.

use std::{
    collections::HashMap,
    fmt::Display,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;

use super::shop::SECRET_MARK;

/// A file of lines, each with its time.
#[derive(Clone)]
pub(crate) struct Journal(Arc<File>);

impl Journal {
    pub(crate) fn create(logs: &Path, name: &str) -> io::Result<Self> {
        Ok(Self(Arc::new(File::create(logs.join(format!("{name}.log")))?)))
    }

    pub(crate) fn note(&self, line: impl Display) -> io::Result<()> {
        (&*self.0).write_all(format!("{:.6} {line}\n", Timestamp::now()).as_bytes())
    }
}

/// Reads each line of each log once.
#[derive(Default)]
pub(crate) struct Reader(HashMap<PathBuf, u64>);

impl Reader {
    /// Fails on a panic, and on a secret value as text, as base64 or as a list of bytes.
    pub(crate) fn check(&mut self, logs: &Path) -> Result<()> {
        let bytes = format!("{:?}", SECRET_MARK.as_bytes()).replace(['[', ']'], "");
        let forbidden = [
            (SECRET_MARK, "a secret value"),
            (&BASE64_STANDARD.encode(SECRET_MARK), "a secret value in base64"),
            (&bytes, "the bytes of a secret value"),
            ("panicked", "a panic"),
        ];
        for entry in fs::read_dir(logs)? {
            let (path, mut new) = (entry?.path(), Vec::new());
            let (mut file, read) = (File::open(&path)?, self.0.entry(path.clone()).or_default());
            file.seek(SeekFrom::Start(*read))?;
            file.read_to_end(&mut new)?;
            new.truncate(new.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
            *read += new.len() as u64;
            let text = String::from_utf8_lossy(&new);
            if let Some((sign, what)) = forbidden.iter().find(|(sign, _)| text.contains(sign)) {
                bail!("{} shows {what}; search it for {sign:?}", path.display());
            }
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.values().sum()
    }
}
