use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use trimtab::bosh::{Manifest, render};

use super::inputs::Inputs;
use crate::{Result, failure::Failure};

#[derive(clap::Args)]
pub(crate) struct Render {
    #[command(flatten)]
    inputs: Inputs,
    /// The source folder of a release, which has jobs/; repeatable
    #[arg(long, value_name = "NAME=DIR")]
    release: Vec<String>,
    /// Write DIR/GROUP/INDEX/JOB/, replacing each such folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Render {
    pub(crate) fn run(self, namespace: Option<&str>) -> Result {
        let mut releases = BTreeMap::new();
        for assignment in &self.release {
            let (name, folder) = assignment.split_once('=').unwrap_or_default();
            if name.is_empty() || folder.is_empty() {
                let problem = "--release: a name or a folder is missing; write NAME=DIR";
                return Err(Failure::Other(problem.into()));
            }
            if releases.insert(name.to_owned(), PathBuf::from(folder)).is_some() {
                return Err(Failure::Other(format!(
                    "--release: {name:?} is given twice; remove one"
                )));
            }
        }
        let full = self.inputs.interpolate()?;
        full.require_all_found()?;
        if let Some(store) =
            self.inputs.vars_store.iter().find(|store| is_in_job_folder(store, &self.out))
        {
            let store = store.display();
            return Err(Failure::Other(format!(
                "{store} is in a folder that rendering replaces; move it"
            )));
        }
        Ok(render(&Manifest::new(&full)?, &releases, namespace.unwrap_or("default"), &self.out)?)
    }
}

/// Whether `file` is under `out/GROUP/INDEX/JOB/`.
fn is_in_job_folder(file: &Path, out: &Path) -> bool {
    let (Ok(file), Ok(out)) = (file.canonicalize(), out.canonicalize()) else { return false };
    let parts = Vec::from_iter(file.strip_prefix(out).into_iter().flatten());
    matches!(parts[..], [_, index, _, _, ..] if index.to_string_lossy().parse::<u32>().is_ok())
}
