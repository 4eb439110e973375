//! Packages every crate, and uses the result as a stranger would, outside the checkout.

use std::{
    env, fs,
    path::PathBuf,
    process::{self, Command},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    cargo,
    metadata::{self, Package},
};

pub(crate) fn run(args: &[&str]) -> Result<()> {
    let parts = match args {
        [] => &["packages", "git", "alone"],
        ["packages" | "git" | "alone"] => args,
        _ => bail!("usage: cargo xtask package-check [packages|git|alone]"),
    };
    let workspace = metadata::workspace()?;
    let published: Vec<_> = workspace.packages.iter().filter(|it| it.is_published()).collect();
    // `alone` builds each package, with more combinations of features than Cargo's verification.
    let mut package = cargo::command(&["package", "--workspace", "--no-verify", "--allow-dirty"]);
    for private in workspace.packages.iter().filter(|it| !it.is_published()) {
        package.args(["--exclude", &private.name]);
    }
    cargo::run(&mut package)?;

    let outside = Outside::new(workspace.target_directory)?;
    let patches = outside.unpack(&published)?;
    for part in parts {
        match *part {
            "packages" => {
                outside.test_operator("from-packages", "../packages", &patches)?;
            }
            "git" => {
                let url = format!("file://{}", cargo::root().display());
                outside.test_operator("from-git", &url, "")?;
            }
            _ => published.iter().try_for_each(|package| outside.check_alone(package))?,
        }
    }
    Ok(())
}

/// A folder that none of the checkout's settings reach. It is removed when dropped.
struct Outside {
    folder: PathBuf,
    target: PathBuf,
}

impl Outside {
    fn new(target: PathBuf) -> Result<Self> {
        let folder = env::temp_dir().join(format!("trimtab-package-check-{}", process::id()));
        fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { folder, target })
    }

    fn cargo(&self, project: &str, args: &[&str]) -> Command {
        let mut command = cargo::command(args);
        command.current_dir(self.folder.join(project)).env("CARGO_TARGET_DIR", &self.target);
        command.env("CARGO_PROFILE_DEV_DEBUG", "0").env("CARGO_INCREMENTAL", "0");
        command.env_remove("K8S_OPENAPI_ENABLED_VERSION");
        command
    }

    /// Unpacks the packages as a workspace, and returns the table that puts them in place of the
    /// registry's.
    fn unpack(&self, packages: &[&Package]) -> Result<String> {
        let mut patches = String::from("\n[patch.crates-io]\n");
        for Package { name, version, .. } in packages {
            let folder = self.folder.join("packages/crates").join(name);
            fs::create_dir_all(&folder)?;
            let archive = self.target.join(format!("package/{name}-{version}.crate"));
            // With the archive's fixed dates, Cargo would take an earlier build for current.
            let mut tar = Command::new("tar");
            tar.arg("-xzmf").arg(archive).arg("--strip-components=1").current_dir(&folder);
            ensure!(tar.status().context("cannot run tar")?.success(), "cannot unpack {name}");
            for file in ["README.md", "LICENSE"] {
                ensure!(folder.join(file).is_file(), "the package {name} has no {file}");
            }
            patches += &format!("{name} = {{ path = {folder:?} }}\n");
        }
        let workspace =
            format!("[workspace]\nmembers = [\"crates/*\"]\nresolver = \"3\"\n{patches}");
        fs::write(self.folder.join("packages/Cargo.toml"), workspace)?;
        Ok(patches)
    }

    /// Makes an operator with trimtab from `source`. Runs its tests, and its program.
    fn test_operator(&self, parent: &str, source: &str, patches: &str) -> Result<()> {
        let (root, folder) = (cargo::root(), self.folder.join(parent));
        fs::create_dir_all(folder.join(".cargo"))?;
        fs::write(folder.join(".cargo/config.toml"), patches)?;
        let mut build =
            cargo::command(&["build", "--workspace", "--all-features", "--bin=trimtab"]);
        let mut new = Command::new(cargo::build(&mut build, "trimtab")?);
        new.args(["new", "kilns", "--trimtab", source]).current_dir(&folder);
        ensure!(new.status()?.success(), "`trimtab new` failed");

        fs::create_dir(folder.join("kilns/tests"))?;
        fs::copy(root.join("xtask/package/program.rs"), folder.join("kilns/tests/program.rs"))?;
        cargo::run(&mut self.cargo(&format!("{parent}/kilns"), &["test"]))
    }

    /// Compiles one package with no features, and then with all, as docs.rs does.
    fn check_alone(&self, package: &Package) -> Result<()> {
        let check = |features| self.cargo("packages", &["check", "-p", &package.name, features]);
        let mut bare = check("--no-default-features");
        let needs_version = (package.dependencies.iter())
            .any(|it| it.name == "k8s-openapi" && it.kind.is_none() && !it.optional);
        cargo::run(bare.args(needs_version.then_some("--features=k8s-openapi/earliest")))?;

        let for_docs = package.metadata["docs"]["rs"]["features"].as_array().into_iter().flatten();
        let for_docs = for_docs.filter_map(|it| Some(format!("--features={}", it.as_str()?)));
        cargo::run(check("--all-features").args(for_docs))
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
