//! Compiles the released examples, with their tests, against today's crates.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cargo,
    metadata::{self, Package, Workspace},
};

const PACKAGE: &str = "released-examples";

/// Makes `folder` today's workspace with one more member, so that the dependencies get the features
/// that they have for Clippy, and are reused.
pub(super) fn check(release: &Path, folder: &Path, today: &Workspace) -> Result<()> {
    let released = metadata::workspace_in(release)?.packages;
    let lost = lost_features(&released, &today.packages);
    ensure!(lost.is_empty(), "released features are gone: {}", lost.join(", "));

    cargo::empty(folder)?;
    for members in ["crates", "xtask"] {
        symlink(cargo::root().join(members), folder.join(members))?;
    }
    fs::copy(cargo::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let workspace = fs::read_to_string(cargo::root().join("Cargo.toml"))?;
    let workspace = workspace.replacen("members = [", &format!("members = [{PACKAGE:?}, "), 1);
    fs::write(folder.join("Cargo.toml"), workspace)?;
    fs::create_dir(folder.join(PACKAGE))?;
    fs::write(folder.join(PACKAGE).join("Cargo.toml"), manifest(&released)?)?;

    let mut check = cargo::in_folder(folder, &today.build_directory, "check");
    // The profile turns on `cfg(test)`.
    check.args(["--workspace", "--all-features", "--profile=test", "--example=released-*"]);
    cargo::run(&mut check)
}

/// A package of every released example, with the versions of other crates that they were written for.
fn manifest(released: &[Package]) -> Result<String> {
    let named = |name| released.iter().find(|it| it.name == name);
    // In 0.1.0, the examples are the facade's.
    let examples = named("trimtab-examples").or(named("trimtab")).context("no crate trimtab")?;
    let mut manifest =
        format!("[package]\nname = {PACKAGE:?}\nedition = \"2024\"\n\n[dependencies]\n");
    for library in released.iter().filter(|it| it.is_library()) {
        manifest += &format!("{}.workspace = true\n", library.name);
    }
    let is_facade = examples.is_published();
    for used in examples.dependencies.iter().filter(|it| !is_facade || it.kind.is_some()) {
        if !used.name.starts_with("trimtab") {
            manifest += &format!(
                "{} = {{ version = {:?}, default-features = {}, features = {:?} }}\n",
                used.name, used.req, used.uses_default_features, used.features
            );
        }
    }
    if let Some(library) = examples.targets.iter().find(|it| !is_facade && it.kind == ["lib"]) {
        manifest +=
            &format!("\n[lib]\nname = {:?}\npath = {}\n", library.name, json!(library.src_path));
    }
    for example in released.iter().flat_map(|it| &it.targets).filter(|it| it.kind == ["example"]) {
        let (name, path) = (&example.name, json!(example.src_path));
        manifest += &format!("\n[[example]]\nname = \"released-{name}\"\npath = {path}\n");
    }
    Ok(manifest)
}

/// The examples are compiled with all features, and would miss neither a name nor a default.
fn lost_features(released: &[Package], today: &[Package]) -> Vec<String> {
    let features = |packages: &[Package]| {
        let mut all = Vec::new();
        for Package { name, features, .. } in packages.iter().filter(|it| it.is_library()) {
            all.extend(features.keys().map(|feature| format!("{name}/{feature}")));
            let defaults = features.get("default").into_iter().flatten();
            all.extend(defaults.map(|feature| format!("{name}/{feature} as a default")));
        }
        all
    };
    let today = features(today);
    features(released).into_iter().filter(|feature| !today.contains(feature)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_is_gone_or_no_longer_a_default_is_named() -> Result<()> {
        let (released, mut today) = (metadata::packages()?, metadata::packages()?);
        let facade = today.iter_mut().find(|it| it.name == "trimtab").context("the facade")?;
        facade.features.remove("bosh");
        facade.features.entry("default".into()).or_default().retain(|it| it != "cli");
        assert_eq!(lost_features(&released, &today), ["trimtab/bosh", "trimtab/cli as a default"]);
        Ok(())
    }
}
