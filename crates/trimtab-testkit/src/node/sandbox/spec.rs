//! Describes a sandbox to bubblewrap.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use super::root::{self, Mount};

/// What to run, and in which surroundings.
#[derive(Clone)]
pub(in crate::node) struct Spec {
    pub(in crate::node) command: Vec<String>,
    pub(in crate::node) env: BTreeMap<String, String>,
    pub(in crate::node) working_dir: String,
    pub(in crate::node) hostname: String,
    pub(in crate::node) user: i64,
    pub(in crate::node) group: i64,
    pub(in crate::node) read_only_root: bool,
    /// Each path in the container, and the image's file or directory to show there.
    pub(in crate::node) files: Vec<(PathBuf, PathBuf)>,
    pub(in crate::node) mounts: Vec<Mount>,
}

/// The network stays this machine's, so that a test can dial a Pod.
pub(super) const ISOLATION: [&str; 9] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-uts",
    "--unshare-ipc",
    "--as-pid-1",
    "--new-session",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];

impl Spec {
    /// The options of bubblewrap, in the form that its `--args` reads.
    pub(super) fn arguments(&self) -> io::Result<Vec<u8>> {
        let mut arguments: Vec<OsString> = ISOLATION.map(Into::into).into();
        let (user, group) = (self.user.to_string(), self.group.to_string());
        let identity = ["--uid", &user, "--gid", &group, "--hostname", &self.hostname];
        arguments.extend(identity.map(Into::into));
        for (name, value) in &self.env {
            arguments.extend(["--setenv", name, value].map(Into::into));
        }
        // Before any volume is mounted, so that no link in one is followed.
        let working_dir = root::absolute(Path::new(&self.working_dir))?;
        for option in ["--dir", "--chdir"] {
            arguments.extend([option.into(), working_dir.clone().into()]);
        }
        arguments.extend(root::arguments(&self.files, &self.mounts)?);
        if self.read_only_root {
            arguments.extend(["--remount-ro", "/"].map(Into::into));
        }

        let mut bytes = Vec::new();
        for argument in arguments.iter().map(|argument| argument.as_encoded_bytes()) {
            // What follows it would be read as another option.
            if argument.contains(&0) {
                return Err(io::Error::other("a variable or a path contains a NUL byte"));
            }
            bytes.extend(argument.iter().chain(&[0]));
        }
        Ok(bytes)
    }
}
