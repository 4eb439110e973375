//! Reads manifests from files, folders and standard input.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use trimtab_core::{
    Object,
    manifest::{self, Location},
    printable, yaml,
};

use crate::{Error, Result};

/// The objects that a [`Set`](crate::Set) should hold, and where they were written. Objects that
/// come from code are collected into one.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    objects: Vec<Object>,
    locations: Vec<Location>,
    /// Paths that gave no object, as a generator that failed leaves them.
    pub(crate) empty: Vec<String>,
}

impl Manifests {
    /// Reads each path: a file, a folder, or `-` for standard input. This blocks.
    ///
    /// A folder gives its `.yaml`, `.yml` and `.json` files at any depth, in order of name, except
    /// under names that start with a dot. A file that is reached twice is read once.
    ///
    /// # Errors
    ///
    /// If anything cannot be read or parsed, an object is there twice, or there is none at all.
    ///
    /// ```no_run
    /// let manifests = trimtab_runtime::Manifests::read(["deploy", "extra.yaml"])?;
    /// println!("{} objects", manifests.objects().len());
    /// # Ok::<(), trimtab_runtime::Error>(())
    /// ```
    pub fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut reader = Reader::default();
        for path in paths {
            if reader.path(path.as_ref())? == Found::Nothing {
                reader.manifests.empty.push(name(path.as_ref()));
            }
        }
        reader.manifests.check(&reader.manifests.objects)?;
        Ok(reader.manifests)
    }

    /// The objects as they were written, in the order of reading.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Checks the objects, which may have been given their namespaces since.
    pub(crate) fn check(&self, objects: &[Object]) -> Result<()> {
        if objects.is_empty() {
            let place = if self.empty.is_empty() { "the input" } else { &self.empty.join(", ") };
            return Err(Error::Usage(format!(
                "nothing to apply: there is no object in {place}; check the path, or what wrote it"
            )));
        }
        let mut seen = HashMap::new();
        for (at, object) in objects.iter().enumerate() {
            let Some(first) = seen.insert(object.key(), at) else { continue };
            return Err(match self.locations.get(at).zip(self.locations.get(first)) {
                Some((here, there)) => Error::Usage(format!(
                    "{here}: {} is a duplicate of the one at {there}; rename or remove one of the two",
                    object.key()
                )),
                None => trimtab_core::Error::Duplicate(object.key().clone()).into(),
            });
        }
        Ok(())
    }
}

impl FromIterator<Object> for Manifests {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        Self { objects: objects.into_iter().collect(), ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    Nothing,
    Objects,
}

#[derive(Default)]
struct Reader {
    manifests: Manifests,
    /// Also ends a loop of symbolic links.
    visited: HashSet<PathBuf>,
    fruitful: HashSet<PathBuf>,
}

impl Reader {
    fn path(&mut self, path: &Path) -> Result<Found> {
        let is_stdin = path == Path::new("-");
        // A pipe such as /dev/fd/63 has no canonical path.
        let real = path.canonicalize().ok().filter(|_| !is_stdin).unwrap_or_else(|| path.into());
        if !self.visited.insert(real.clone()) {
            return Ok(if self.fruitful.contains(&real) { Found::Objects } else { Found::Nothing });
        }
        let found = if is_stdin {
            self.stream(path, io::stdin().lock())?
        } else if path.is_dir() {
            self.folder(path)?
        } else {
            self.stream(path, File::open(path).map_err(|error| unreadable(path, &error))?)?
        };
        self.fruitful.extend((found == Found::Objects).then_some(real));
        Ok(found)
    }

    fn folder(&mut self, folder: &Path) -> Result<Found> {
        let entries =
            fs::read_dir(folder).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(|error| unreadable(folder, &error))?;
        entries.sort();
        let mut found = Found::Nothing;
        for path in entries {
            if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                continue;
            }
            let extension = path.extension().unwrap_or_default();
            let is_manifest =
                ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it));
            // What cannot be looked at may be a folder of manifests, and skipping it would prune them.
            let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, &error))?;
            if metadata.is_dir() || (is_manifest && metadata.is_file()) {
                found = found.max(self.path(&path)?);
            }
        }
        Ok(found)
    }

    fn stream(&mut self, path: &Path, stream: impl Read) -> Result<Found> {
        let mut bytes = Vec::new();
        // One byte more than the parser accepts, so that it is the one to refuse.
        let read = stream.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| unreadable(path, &error))?;
        let documents = manifest::parse(&name(path), &bytes)
            .map_err(|error| Error::Usage(error.to_string()))?;
        let found = if documents.is_empty() { Found::Nothing } else { Found::Objects };
        for document in documents {
            self.manifests.objects.push(document.object);
            self.manifests.locations.push(document.location);
        }
        Ok(found)
    }
}

fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "<stdin>".into()
    } else {
        printable(&path.to_string_lossy()).into_owned()
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let name = name(path);
    let remedy = match error.kind() {
        _ if name.contains("://") => "download it, and pass the file",
        io::ErrorKind::PermissionDenied => "check its permissions",
        _ => "check the path",
    };
    Error::Usage(format!("cannot read {name}: {error}; {remedy}"))
}
