//! Endpoints in files that Caddy reads for each request, so that it need not reload when they change.
//!
//! A reload replaces Caddy's listening sockets, which resets the connections queued on the old ones,
//! and shuts its HTTP servers down, which closes every connection that is between two requests.
//!
//! A backend has a directory with a fixed number of slots. Each is a file with one address, and the
//! endpoints fill them in turn. The file `ready` is there while it has any endpoint.

use std::{
    collections::BTreeSet,
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab::{Error, Result};

use super::routes;

/// Divisible by 1 to 6, and by 10, 12, 15, 20 and 30.
const SLOTS: usize = 60;
const READY: &str = "ready";

pub(super) struct EndpointFiles {
    root: PathBuf,
    /// Ingresses that share a backend are synced at the same time.
    writing: Mutex<()>,
}

impl EndpointFiles {
    pub(super) fn new(root: &Path) -> Result<Self> {
        // Caddy would take these for placeholders and globs.
        let is_plain =
            root.to_str().is_some_and(|it| !it.contains(['{', '}', '*', '?', '[', '\\']));
        if !root.is_absolute() || !is_plain {
            return Err(Error::permanent(format!(
                "Caddy cannot read endpoints from {root:?}; give an absolute path without any of {{}}*?[\\"
            )));
        }
        Ok(Self { root: root.to_owned(), writing: Mutex::default() })
    }

    /// Returns the backend's route, and whether any file changed.
    pub(super) fn write(
        &self,
        mark: &str,
        backend: &str,
        endpoints: &BTreeSet<SocketAddr>,
    ) -> Result<(Value, bool)> {
        let (dir, _turn) = (self.dir(mark, backend), self.writing.lock());
        // Another number of slots takes a reload, so it never shrinks.
        let mut slots = SLOTS;
        while slots < endpoints.len() || dir.join(slots.to_string()).exists() {
            slots *= 2;
        }
        let changed = fill(&dir, slots, endpoints).map_err(|error| failed(&dir, error))?;
        let dials = (0..slots).map(|slot| format!("{{file.{}/{slot}}}", dir.display()));
        let is_ready = json!({"file": {"root": dir, "try_files": [format!("/{READY}")]}});
        let routes = json!([
            {"match": [is_ready], "handle": [routes::proxy(dials)]},
            {"handle": [routes::respond(503)]},
        ]);
        Ok((json!({"handle": [{"handler": "subroute", "routes": routes}]}), changed))
    }

    /// Removes the files of every backend with this mark that is not among `backends`.
    pub(super) fn retain(&self, mark: &str, backends: &[String]) -> Result<()> {
        let (ours, _turn) = (self.root.join(mark), self.writing.lock());
        let kept: BTreeSet<_> = backends.iter().map(|backend| self.dir(mark, backend)).collect();
        let remove = || {
            if kept.is_empty() {
                return fs::remove_dir_all(&ours);
            }
            fs::read_dir(&ours)?.try_for_each(|entry| {
                let dir = entry?.path();
                if kept.contains(&dir) { Ok(()) } else { fs::remove_dir_all(dir) }
            })
        };
        was_there(remove()).map(drop).map_err(|error| failed(&ours, error))
    }

    fn dir(&self, mark: &str, backend: &str) -> PathBuf {
        self.root.join(mark).join(backend.replace('/', "_"))
    }
}

fn fill(dir: &Path, slots: usize, endpoints: &BTreeSet<SocketAddr>) -> io::Result<bool> {
    if endpoints.is_empty() {
        // The slots stay, for a request that has just seen `ready`.
        return was_there(fs::remove_file(dir.join(READY)));
    }
    fs::create_dir_all(dir)?;
    let mut changed = false;
    for (slot, endpoint) in (0..slots).zip(endpoints.iter().cycle()) {
        changed |= replace(&dir.join(slot.to_string()), &endpoint.to_string())?;
    }
    Ok(replace(&dir.join(READY), "")? || changed)
}

/// By a rename, so that Caddy reads the old text or the new.
fn replace(file: &Path, text: &str) -> io::Result<bool> {
    if fs::read(file).is_ok_and(|live| live == text.as_bytes()) {
        return Ok(false);
    }
    let draft = file.with_file_name("draft");
    fs::write(&draft, text)?;
    fs::rename(draft, file).map(|()| true)
}

fn was_there(removal: io::Result<()>) -> io::Result<bool> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removal => removal.map(|()| true),
    }
}

fn failed(dir: &Path, error: io::Error) -> Error {
    Error::retry(error).context(format_args!("cannot update the endpoints in {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(count: u16) -> BTreeSet<SocketAddr> {
        (1..=count).map(|port| ([10, 0, 0, 1], port).into()).collect()
    }

    #[test]
    fn every_endpoint_gets_a_slot_and_the_route_changes_only_when_they_run_out() {
        let root = tempfile::tempdir().unwrap();
        let files = EndpointFiles::new(root.path()).unwrap();
        let mut last = files.write("edge", "a/web/80", &endpoints(0)).unwrap().0;
        for (count, slots, reloads) in
            [(7, 60, false), (60, 60, false), (61, 120, true), (2, 120, false)]
        {
            let (route, changed) = files.write("edge", "a/web/80", &endpoints(count)).unwrap();
            let read = |slot| fs::read_to_string(root.path().join(format!("edge/a_web_80/{slot}")));
            let stored = (0..slots).map(|slot| read(slot).unwrap().parse().unwrap());
            assert_eq!(stored.collect::<BTreeSet<_>>(), endpoints(count));
            assert_eq!((changed, route != last), (true, reloads), "{count} endpoints");
            assert!(!files.write("edge", "a/web/80", &endpoints(count)).unwrap().1);
            last = route;
        }
    }

    #[test]
    fn only_the_unused_files_with_our_mark_are_removed() {
        let root = tempfile::tempdir().unwrap();
        let files = EndpointFiles::new(root.path()).unwrap();
        let all = [("edge", "a/web/80"), ("edge", "a/old/80"), ("edge-2", "a/old/80")];
        for (mark, backend) in all {
            files.write(mark, backend, &endpoints(1)).unwrap();
        }
        let left = || all.map(|(mark, backend)| files.dir(mark, backend).exists());
        files.retain("edge", &["a/web/80".into()]).unwrap();
        assert_eq!(left(), [true, false, true]);
        files.retain("edge", &[]).unwrap();
        assert_eq!(left(), [false, false, true]);
    }

    #[test]
    fn a_path_that_caddy_would_misread_is_refused() {
        for root in ["relative", "/run/{env.HOME}", "/run/*"] {
            assert!(EndpointFiles::new(Path::new(root)).is_err(), "{root}");
        }
    }
}
