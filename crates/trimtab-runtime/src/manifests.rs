//! Reads manifests from files, folders and standard input.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use trimtab_core::{
    Action, Object, Plan,
    internal::text::printable,
    manifest::{self, Document, Location},
    yaml,
};

use crate::{Error, Result};

/// Less input than this is parsed before another thread would have paid off.
const BYTES_PER_THREAD: usize = 256 << 10;

/// The objects that a [`Set`](crate::Set) should hold, and where they were written. Objects that
/// come from code are collected into one.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    objects: Vec<Object>,
    locations: Vec<Location>,
    /// Paths that gave no object, as a generator that failed leaves them.
    pub(crate) empty: Vec<String>,
    /// Files with nothing in them, not even a comment that says why.
    blank: Vec<String>,
}

impl Manifests {
    /// Reads each path: a file, a folder, or `-` for standard input. This blocks.
    ///
    /// A folder gives its `.yaml`, `.yml` and `.json` files at any depth, in order of name, except
    /// under names that start with a dot. A file that is reached twice is read once.
    ///
    /// # Errors
    ///
    /// If anything cannot be read or parsed, the files together are beyond a limit, an object is
    /// there twice, or there is none at all.
    ///
    /// ```no_run
    /// let manifests = trimtab_runtime::Manifests::read(["deploy", "extra.yaml"])?;
    /// println!("{} objects", manifests.objects().len());
    /// # Ok::<(), trimtab_runtime::Error>(())
    /// ```
    pub fn read(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let (mut reader, mut given) = (Reader::default(), Vec::new());
        for path in paths {
            given.push((name(path.as_ref()), reader.path(path.as_ref())?));
        }
        let parsed = parse(&reader.inputs).map_err(|error| Error::Usage(error.to_string()))?;
        given.retain(|(_, found)| found.iter().all(|&input| parsed[input].is_empty()));
        let empty = given.into_iter().map(|(name, _)| name).collect();
        let files = reader.inputs.iter().zip(&parsed);
        let blank = files.filter(|((_, bytes), found)| found.is_empty() && is_blank(bytes));
        let blank = blank.map(|((name, _), _)| name.clone()).collect();
        let (objects, locations) =
            parsed.into_iter().flatten().map(|it| (it.object, it.location)).unzip();
        let manifests = Self { objects, locations, empty, blank };
        manifests.check(&manifests.objects)?;
        Ok(manifests)
    }

    /// The objects as they were written, in the order of reading.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Hands the objects over, and keeps what [`check`](Self::check) needs.
    pub(crate) fn take_objects(&mut self) -> Vec<Object> {
        std::mem::take(&mut self.objects)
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

    /// Refuses a plan that prunes while a file is blank: what it deletes may belong in that file.
    pub(crate) fn check_pruning(&self, plan: &Plan) -> Result<()> {
        let Some(pruned) = plan.with(Action::Delete).next() else { return Ok(()) };
        let refusal = |file| {
            Error::Usage(format!(
                "{file} is empty, so pruning might delete what belongs there, such as {}; \
                 check what wrote it, put a comment in it, or pass --allow-empty",
                pruned.key()
            ))
        };
        Error::join(self.blank.iter().map(refusal).collect())
    }
}

/// Whether there is only white space, `---` or `null`, in any encoding. An empty `List` is content.
fn is_blank(bytes: &[u8]) -> bool {
    !bytes.contains(&b'#') && yaml::parse("", bytes).is_ok_and(|documents| documents.is_empty())
}

impl FromIterator<Object> for Manifests {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        Self { objects: objects.into_iter().collect(), ..Self::default() }
    }
}

/// A set marks each object, and so has to clone borrowed manifests.
impl From<&Manifests> for Manifests {
    fn from(manifests: &Manifests) -> Self {
        manifests.clone()
    }
}

/// The inputs that a path leads to, by their places in [`Reader::inputs`].
type Found = BTreeSet<usize>;

#[derive(Default)]
struct Reader {
    /// The name and the content of each file.
    inputs: Vec<(String, Vec<u8>)>,
    /// The size of all of them.
    bytes: usize,
    /// Also ends a loop of symbolic links.
    visited: HashMap<PathBuf, Found>,
}

impl Reader {
    fn path(&mut self, path: &Path) -> Result<Found> {
        let is_stdin = path == Path::new("-");
        // A pipe such as /dev/fd/63 has no canonical path.
        let real = path.canonicalize().ok().filter(|_| !is_stdin).unwrap_or_else(|| path.into());
        if let Some(found) = self.visited.get(&real) {
            return Ok(found.clone());
        }
        self.visited.insert(real.clone(), Found::new());
        let found = if is_stdin {
            self.stream(path, io::stdin().lock())?
        } else if path.is_dir() {
            self.folder(path)?
        } else {
            self.stream(path, File::open(path).map_err(|error| unreadable(path, &error))?)?
        };
        self.visited.insert(real, found.clone());
        Ok(found)
    }

    fn folder(&mut self, folder: &Path) -> Result<Found> {
        let entries =
            fs::read_dir(folder).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(|error| unreadable(folder, &error))?;
        entries.sort();
        let mut found = Found::new();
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
                found.extend(self.path(&path)?);
            }
        }
        Ok(found)
    }

    fn stream(&mut self, path: &Path, stream: impl Read) -> Result<Found> {
        let mut bytes = Vec::new();
        // One byte more than is allowed, to tell a file that fits from one that is cut off.
        let read = stream.take((yaml::MAX_BYTES - self.bytes) as u64 + 1).read_to_end(&mut bytes);
        self.bytes += read.map_err(|error| unreadable(path, &error))?;
        if self.bytes > yaml::MAX_BYTES {
            return Err(Error::Usage(format!(
                "{}: with this file, the input is larger than the limit of {} MiB; \
                 split it over several runs",
                name(path),
                yaml::MAX_BYTES >> 20
            )));
        }
        self.inputs.push((name(path), bytes));
        Ok([self.inputs.len() - 1].into())
    }
}

/// The documents of each input, or the error of the first that has one.
fn parse(inputs: &[(String, Vec<u8>)]) -> Result<Vec<Vec<Document>>, manifest::Error> {
    let results: Vec<_> = inputs.iter().map(|_| OnceLock::new()).collect();
    let (next, budget) = (AtomicUsize::new(0), yaml::Budget::default());
    let work = || loop {
        let at = next.fetch_add(1, Ordering::Relaxed);
        let Some((name, bytes)) = inputs.get(at) else { break };
        if results[at].get_or_init(|| manifest::parse_within(name, bytes, &budget)).is_err() {
            next.fetch_max(inputs.len(), Ordering::Relaxed);
        }
    };
    let size: usize = inputs.iter().map(|(_, bytes)| bytes.len()).sum();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..cores.min(inputs.len()).min(size / BYTES_PER_THREAD) {
            // If it cannot start, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    // Inputs are taken in order, so any that was left out comes after an error.
    results.into_iter().filter_map(OnceLock::into_inner).collect()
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
