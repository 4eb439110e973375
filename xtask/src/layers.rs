//! Checks that the crates depend on each other in one direction.

use anyhow::{Result, ensure};

use crate::metadata::{Dependency, Package};

/// Each crate, and those that it builds on. It may also use whatever they may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("trimtab-core", &[]),
    (CLIENT, &[]),
    ("trimtab-runtime", &["trimtab-core", CLIENT]),
    ("trimtab-controller", &["trimtab-runtime"]),
    ("trimtab-reconciler", &["trimtab-controller"]),
    ("trimtab-syncer", &["trimtab-controller"]),
    ("trimtab-provider", &["trimtab-controller"]),
    ("trimtab-webhook", &["trimtab-controller"]),
    ("trimtab-bosh", &["trimtab-reconciler"]),
    (
        "trimtab",
        &[
            "trimtab-reconciler",
            "trimtab-syncer",
            "trimtab-provider",
            "trimtab-webhook",
            "trimtab-bosh",
        ],
    ),
    ("trimtab-cli", &["trimtab"]),
    (TESTKIT, &[CLIENT]),
    (EXAMPLES, &["trimtab"]),
    ("trimtab-e2e", &[EXAMPLES, TESTKIT]),
    ("trimtab-bench", &[EXAMPLES, TESTKIT]),
    ("trimtab-compat", &[TESTKIT]),
    ("xtask", &["trimtab", TESTKIT]),
];

const CLIENT: &str = "trimtab-client";
const EXAMPLES: &str = "trimtab-examples";
const TESTKIT: &str = "trimtab-testkit";

/// What a crate that decides without I/O or async must do without.
const IMPURE: &[&str] = &["kube", "kube-client", "kube-runtime", "tokio", "futures", "async-trait"];

/// What a crate may use only behind a feature, since it is also of use without Kubernetes.
const KUBERNETES: &[&str] =
    &["kube", "k8s-openapi", CLIENT, "trimtab-runtime", "trimtab-controller", "trimtab-reconciler"];

pub(crate) fn check(packages: &[Package]) -> Result<()> {
    let mut faults = Vec::new();
    for Package { name, dependencies, .. } in packages {
        if !LAYERS.iter().any(|(layer, _)| layer == name) {
            faults.push(format!("{name} is in no layer; add it to {}", file!()));
        }
        for dependency in dependencies {
            if let Some(reason) = objection(name, dependency) {
                faults.push(format!("{name} must not depend on {}: {reason}", dependency.name));
            }
        }
    }
    ensure!(faults.is_empty(), "the layers are broken:\n  {}", faults.join("\n  "));
    Ok(())
}

fn objection(user: &str, dependency: &Dependency) -> Option<&'static str> {
    let used = dependency.name.as_str();
    let ours = used == "xtask" || used.starts_with("trimtab");
    match user {
        TESTKIT | CLIENT if ours && used != CLIENT => {
            Some("the testkit and the client serve any kube-rs operator")
        }
        // Tests and doctests may use the testkit and the facade.
        _ if dependency.kind.as_deref() == Some("dev") => None,
        _ if ours && !builds_on(user, used) => {
            Some("move the shared code to a layer that both use")
        }
        "trimtab-core" if IMPURE.contains(&used) => Some("the core has no I/O and no async"),
        "trimtab-syncer" | "trimtab-bosh" if KUBERNETES.contains(&used) && !dependency.optional => {
            Some("make it optional, behind a feature")
        }
        _ => None,
    }
}

fn builds_on(user: &str, used: &str) -> bool {
    let bases = LAYERS.iter().filter(|(layer, _)| *layer == user).flat_map(|(_, bases)| *bases);
    bases.into_iter().any(|base| *base == used || builds_on(base, used))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(user: &str, used: &str, how: &str) -> Result<()> {
        let kind = (how == "dev").then(|| how.to_owned());
        let optional = how == "optional";
        let dependency = Dependency { name: used.into(), kind, optional, ..Default::default() };
        check(&[Package {
            name: user.into(),
            dependencies: vec![dependency],
            ..Default::default()
        }])
    }

    #[test]
    fn this_workspace_keeps_its_layers() -> Result<()> {
        check(&crate::metadata::packages()?)
    }

    #[test]
    fn a_forbidden_dependency_is_named() {
        for (user, used, how) in [
            ("trimtab-core", "trimtab-runtime", "plain"),
            ("trimtab-core", "tokio", "optional"),
            ("trimtab-provider", "trimtab-reconciler", "plain"),
            ("trimtab-syncer", "trimtab-controller", "plain"),
            ("trimtab-runtime", "trimtab-testkit", "plain"),
            ("trimtab-testkit", "trimtab-core", "dev"),
            ("trimtab-client", "trimtab-core", "dev"),
        ] {
            let error = verdict(user, used, how).unwrap_err().to_string();
            assert!(error.contains(&format!("{user} must not depend on {used}")), "{error}");
        }
    }

    #[test]
    fn indirect_optional_and_test_dependencies_pass() -> Result<()> {
        verdict("trimtab-reconciler", "trimtab-core", "plain")?;
        verdict("trimtab-syncer", "trimtab-controller", "optional")?;
        verdict("trimtab-runtime", "trimtab-testkit", "dev")
    }

    #[test]
    fn a_new_crate_must_be_given_a_layer() {
        let error = verdict("trimtab-new", "serde", "plain").unwrap_err().to_string();
        assert!(error.contains("trimtab-new is in no layer"), "{error}");
    }
}
