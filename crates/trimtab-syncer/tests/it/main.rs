//! The stages alone, and the driver on a real API server.

mod cloud;
#[cfg(feature = "controller")]
mod driver;
#[cfg(feature = "controller")]
mod leadership;
#[cfg(feature = "controller")]
mod reporting;
#[cfg(feature = "controller")]
mod restore;
#[cfg(feature = "controller")]
mod rig;
mod stages;

#[test]
fn the_default_features_need_no_kubernetes() -> anyhow::Result<()> {
    let tree = std::process::Command::new(env!("CARGO"))
        .args([
            "tree",
            "--offline",
            "-p",
            "trimtab-syncer",
            "--edges",
            "normal",
            "--prefix",
            "none",
        ])
        .env_remove("CARGO_RESOLVER_FEATURE_UNIFICATION")
        .output()?;
    let crates = String::from_utf8(tree.stdout)?;
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    assert_eq!(crates.lines().count(), 1, "{crates}");
    Ok(())
}
