//! Lays out a container's file system, and keeps its paths from leading out of it.

use std::{
    ffi::OsString,
    fs, io,
    path::{Component, Path, PathBuf},
};

/// What programs need of this machine. Any of it may be missing, or a link.
const SYSTEM: [&str; 12] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/protocols",
    "/etc/services",
];

/// bubblewrap's `--dev` would nest a second user namespace, from which nsenter cannot reach the
/// mounts.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const DESCRIPTORS: [[&str; 2]; 4] = [
    ["/proc/self/fd", "/dev/fd"],
    ["/proc/self/fd/0", "/dev/stdin"],
    ["/proc/self/fd/1", "/dev/stdout"],
    ["/proc/self/fd/2", "/dev/stderr"],
];

/// A file or directory that belongs to the node, and its path in the container.
#[derive(Clone)]
pub(in crate::node) struct Mount {
    pub(in crate::node) path: PathBuf,
    pub(in crate::node) source: PathBuf,
    pub(in crate::node) read_only: bool,
}

#[derive(Default)]
struct Arguments(Vec<OsString>);

/// The options that make bubblewrap build the root.
pub(super) fn arguments(
    files: &[(PathBuf, PathBuf)],
    mounts: &[Mount],
) -> io::Result<Vec<OsString>> {
    let files = files.iter().map(|(path, source)| {
        Ok((Mount { path: absolute(path)?, source: source.clone(), read_only: true }, true))
    });
    let mounts =
        mounts.iter().map(|it| Ok((Mount { path: absolute(&it.path)?, ..it.clone() }, false)));
    let mut layers = files.chain(mounts).collect::<io::Result<Vec<_>>>()?;
    // A parent comes before what is mounted inside it.
    layers.sort_by_key(|(mount, _)| mount.path.components().count());
    let paths: Vec<_> = layers.iter().map(|(mount, _)| mount.path.as_path()).collect();

    let mut arguments = Arguments::default();
    arguments.push("--proc", ["/proc"]);
    for directory in ["/tmp", "/root", "/run", "/var/tmp", "/dev/shm"] {
        arguments.push("--dir", [directory]);
    }
    for device in DEVICES {
        arguments.push("--dev-bind", [device, device]);
    }
    for link in DESCRIPTORS {
        arguments.push("--symlink", link);
    }
    for path in SYSTEM.map(Path::new).into_iter().filter(|path| path.exists()) {
        arguments.show(path, path, &paths)?;
    }
    for (index, (mount, of_image)) in layers.iter().enumerate() {
        // bubblewrap makes a mount point while it can still see this machine's files.
        for (outer, _) in layers[..index].iter().filter(|(_, of_image)| !of_image) {
            if let Ok(rest) = mount.path.strip_prefix(&outer.path) {
                path_inside(&outer.source, rest)?;
            }
        }
        match of_image {
            true => arguments.show(&mount.source, &mount.path, &paths)?,
            false => arguments.push("--bind", [&mount.source, &mount.path]),
        }
    }
    // Last, since mount points may have to be made in them.
    for (mount, _) in layers.iter().filter(|(mount, of_image)| mount.read_only && !of_image) {
        arguments.push("--remount-ro", [&mount.path]);
    }
    Ok(arguments.0)
}

impl Arguments {
    fn push<const N: usize>(&mut self, option: &str, values: [impl AsRef<Path>; N]) {
        self.0.push(option.into());
        self.0.extend(values.map(|value| value.as_ref().into()));
    }

    /// Shows `source` read-only at `path`. No mount point can be made in such a directory, so one
    /// that lacks any of `mount_points` is shown entry by entry.
    fn show(&mut self, source: &Path, path: &Path, mount_points: &[&Path]) -> io::Result<()> {
        let mut inner = mount_points.iter().filter_map(|point| point.strip_prefix(path).ok());
        if source.is_symlink() {
            self.push("--symlink", [&fs::read_link(source)?, path]);
        } else if source.is_dir() && inner.any(|rest| !source.join(rest).exists()) {
            self.push("--dir", [path]);
            for entry in fs::read_dir(source)? {
                let entry = entry?;
                self.show(&entry.path(), &path.join(entry.file_name()), mount_points)?;
            }
        } else {
            self.push("--ro-bind", [source, path]);
        }
        Ok(())
    }
}

/// A path in the container, from its root, and past links such as that from `/bin` to `/usr/bin`.
pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!("the path {path:?} must not contain `..`")));
    }
    let path = Path::new("/").join(path);
    let linked = SYSTEM.iter().find_map(|system| {
        let rest = path.strip_prefix(system).ok()?;
        Some(fs::canonicalize(system).ok()?.components().chain(rest.components()).collect())
    });
    Ok(linked.unwrap_or(path))
}

/// `relative` under `root`. Fails if it could lead elsewhere, by `..` or by a container's link.
pub(in crate::node) fn path_inside(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in relative.components().filter(|part| *part != Component::CurDir) {
        path.push(part);
        if !matches!(part, Component::Normal(_)) || path.is_symlink() {
            let problem = format!("the path {relative:?} leaves its volume or crosses a link");
            return Err(io::Error::other(problem));
        }
    }
    Ok(path)
}

/// [`path_inside`], which is made a directory unless it exists.
pub(in crate::node) fn directory_inside(root: &Path, relative: &str) -> io::Result<PathBuf> {
    let path = path_inside(root, Path::new(relative))?;
    if !path.exists() {
        fs::create_dir_all(&path)?;
    }
    Ok(path)
}
