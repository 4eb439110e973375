//! Reads the files that `bosh interpolate` and `bosh render` are given.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use trimtab::core::yaml::MAX_BYTES;

use crate::{Result, failure::Failure, output};

#[derive(Default)]
pub(super) struct Files {
    has_read_stdin: bool,
}

impl Files {
    /// The file's name in messages, and its content.
    pub(super) fn read(&mut self, path: &Path) -> Result<(String, Vec<u8>)> {
        let (source, bytes) = if path.as_os_str() == "-" {
            // The second would be empty, and an empty ops file is no error.
            if std::mem::replace(&mut self.has_read_stdin, true) {
                let problem = "standard input is named twice; use - for one file only";
                return Err(Failure::Other(problem.into()));
            }
            if io::stdin().is_terminal() {
                output::hint("reading from the terminal; end with Ctrl-D");
            }
            ("standard input".to_owned(), read(io::stdin()))
        } else {
            (path.display().to_string(), File::open(path).and_then(read))
        };
        match bytes {
            Ok(bytes) => Ok((source, bytes)),
            Err(error) => {
                Err(Failure::Other(format!("cannot read {source}: {error}; check the path")))
            }
        }
    }
}

pub(super) fn read(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}
