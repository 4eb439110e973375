//! Checks what each published library brings into its users' builds, at any depth.

use anyhow::{Result, ensure};

use crate::{cargo, metadata::Package};

/// Async runtimes and HTTP clients, and what the usual ones are built on.
const NOT_IN_CORE: &[&str] = &["tokio", "mio", "http", "hyper", "reqwest", "ureq", "kube-client"];

pub(crate) fn check(packages: &[Package]) -> Result<()> {
    let mut faults = Vec::new();
    for Package { name, .. } in packages.iter().filter(|package| package.is_library()) {
        let mut tree = cargo::command(&["tree", "--locked", "--all-features", "--package", name]);
        tree.args(["--edges=normal,build", "--prefix=none", "--format={p} {f}"]);
        // Unified across the workspace, the features would not be those that a user gets.
        tree.env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION");
        faults.extend(objections(name, &cargo::output(&mut tree)?));
    }
    faults.dedup();
    ensure!(faults.is_empty(), "users would get too much:\n  {}", faults.join("\n  "));
    Ok(())
}

/// Each line of `tree` is a package's name, its version and its features.
fn objections(library: &str, tree: &str) -> Vec<String> {
    let objection = |line: &str| {
        let mut words = line.split([' ', ',']);
        let used = words.next()?;
        if library == "trimtab-core" && NOT_IN_CORE.contains(&used) {
            Some(format!("{library} pulls in {used}; see `cargo tree -p {library} -i {used}`"))
        } else if used == "k8s-openapi" {
            let version = words.find(|feature| feature.starts_with("v1_"))?;
            Some(format!("{library} forces k8s-openapi's {version}; choose it in dev-dependencies"))
        } else {
            None
        }
    };
    tree.lines().filter_map(objection).collect()
}

#[cfg(test)]
mod tests {
    use super::objections;

    #[test]
    fn this_workspace_forces_nothing_on_its_users() -> anyhow::Result<()> {
        super::check(&crate::metadata::packages()?)
    }

    #[test]
    fn tokio_in_the_core_and_a_forced_version_are_found() {
        for (library, line, expected) in [
            ("trimtab-core", "tokio v1.50.0 rt", 1),
            ("trimtab-runtime", "tokio v1.50.0 rt", 0),
            ("trimtab", "k8s-openapi v0.29.0 earliest,std,v1_33 (*)", 1),
            ("trimtab", "k8s-openapi v0.29.0 default,schemars,std", 0),
        ] {
            assert_eq!(objections(library, line).len(), expected, "{library}: {line}");
        }
    }
}
