//! The release that today's code must stay compatible with.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::cargo;

pub(crate) const COMMIT: &str = "0da063c926a09f5443eea8f1c746b893bdf9a136";

/// That commit's API records in one file, for checkouts without its history.
const API: &str = "xtask/api/released.txt";
const API_SHA256: &str = "154eecfca43f06869f432b8aa954a5af367ac593e67e247bd2b6da8b2dfbfb1c";

/// The released public API, one item to a line.
pub(crate) fn api() -> Result<String> {
    let path = cargo::root().join(API);
    verified(fs::read_to_string(path).with_context(|| format!("cannot read {API}"))?)
}

fn verified(api: String) -> Result<String> {
    let digest: String = Sha256::digest(&api).iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(digest == API_SHA256, "{API} has been edited, but a release cannot change; restore it");
    Ok(api)
}

/// Fails unless [`api`] is what the release in `folder` recorded.
pub(crate) fn check_api_copy(folder: &Path) -> Result<()> {
    let records = fs::read_dir(folder.join("xtask/api/record"))?;
    let mut records = records.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    records.sort();
    let recorded = records.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    ensure!(api()? == recorded, "{API} differs from the API records of {COMMIT}; restore it");
    Ok(())
}

/// Unpacks the release from git's history into a folder under `parent`, and returns that folder.
pub(crate) fn unpack(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(COMMIT);
    cargo::empty(&folder)?;
    let archive = folder.with_extension("tar");
    let mut git = Command::new("git");
    git.args(["archive", COMMIT, "--output"]).arg(&archive).current_dir(cargo::root());
    let git = git.output().context("cannot run git")?;
    ensure!(
        git.status.success(),
        "cannot read the released commit {COMMIT} from this checkout's history; in a shallow \
         clone, run `git fetch --unshallow`\n{}",
        String::from_utf8_lossy(&git.stderr).trim_end()
    );
    // The files get the commit's date, so Cargo finds an earlier build of them fresh.
    let tar = Command::new("tar").arg("-xf").arg(&archive).current_dir(&folder).status();
    ensure!(tar.context("cannot run tar")?.success(), "cannot unpack {}", archive.display());
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_api_is_refused_once_a_line_is_taken_out() -> Result<()> {
        let api = api()?;
        let (_, rest) = api.split_once('\n').context("it has lines")?;
        assert!(verified(rest.into()).unwrap_err().to_string().contains("has been edited"));
        Ok(())
    }
}
