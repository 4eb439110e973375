//! Finds out whether this machine can run a sandbox.

use std::{io, path::PathBuf, process::Command};

use super::{root, spec::ISOLATION};
use crate::binaries::{Sources, run, which};

/// The programs of this machine that make and enter a sandbox.
#[derive(Clone, Debug)]
pub(in crate::node) struct Tools {
    pub(super) bwrap: PathBuf,
    pub(super) nsenter: PathBuf,
    pub(super) timeout: PathBuf,
}

impl Tools {
    /// Says what this machine lacks. Blocks while bubblewrap is installed.
    pub(in crate::node) fn find(sources: &Sources) -> io::Result<Self> {
        let lacks = |what: &str, why: io::Error| io::Error::other(format!("{what} ({why})"));
        if !cfg!(target_os = "linux") {
            return Err(io::Error::other("the stand-in node runs programs on Linux only"));
        }
        // Containers see these directories too, and `timeout` runs in them.
        let system = ["/usr/bin", "/bin"].map(PathBuf::from);
        let tools = Self {
            bwrap: (sources.locate_program("bwrap", "bubblewrap"))
                .map_err(|why| lacks("install bubblewrap, or put bwrap on PATH", why))?,
            nsenter: which(&system, "nsenter").map_err(|why| lacks("install util-linux", why))?,
            timeout: which(&system, "timeout").map_err(|why| lacks("install coreutils", why))?,
        };
        let mut trial = Command::new(&tools.bwrap);
        trial.args(ISOLATION).args(root::arguments(&[], &[])?).args(["/bin/sh", "-c", ":"]);
        run(&mut trial).map_err(|why| {
            let remedy = "bubblewrap needs user namespaces; check the sysctls \
                user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, and \
                the seccomp profile if the tests run in a container";
            lacks(remedy, why)
        })?;
        Ok(tools)
    }
}
