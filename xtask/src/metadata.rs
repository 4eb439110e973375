//! What Cargo knows about the workspace's packages.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::cargo;

#[derive(Deserialize)]
pub(crate) struct Workspace {
    pub(crate) packages: Vec<Package>,
    pub(crate) target_directory: PathBuf,
    /// Where the intermediate artifacts are.
    pub(crate) build_directory: PathBuf,
}

#[derive(Default, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    /// The registries that it may go to, if they are limited.
    pub(crate) publish: Option<Vec<String>>,
    /// The table `package.metadata`.
    pub(crate) metadata: serde_json::Value,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    pub(crate) targets: Vec<Target>,
}

impl Package {
    pub(crate) fn is_published(&self) -> bool {
        self.publish.as_ref().is_none_or(|registries| !registries.is_empty())
    }

    /// Whether users can depend on it.
    pub(crate) fn is_library(&self) -> bool {
        self.is_published() && self.targets.iter().any(|target| target.kind == ["lib"])
    }
}

#[derive(Default, Deserialize)]
pub(crate) struct Dependency {
    /// The package's own name, even where it is renamed.
    pub(crate) name: String,
    /// `dev`, `build`, or nothing.
    pub(crate) kind: Option<String>,
    pub(crate) optional: bool,
    /// The version requirement.
    pub(crate) req: String,
    pub(crate) uses_default_features: bool,
    pub(crate) features: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Target {
    pub(crate) name: String,
    pub(crate) kind: Vec<String>,
    pub(crate) src_path: PathBuf,
}

pub(crate) fn workspace() -> Result<Workspace> {
    workspace_in(cargo::root())
}

pub(crate) fn workspace_in(folder: &Path) -> Result<Workspace> {
    let mut command = cargo::command(&["metadata", "--no-deps", "--format-version=1"]);
    let json = cargo::output(command.current_dir(folder))?;
    serde_json::from_str(&json).context("cannot read `cargo metadata`")
}

pub(crate) fn packages() -> Result<Vec<Package>> {
    Ok(workspace()?.packages)
}
