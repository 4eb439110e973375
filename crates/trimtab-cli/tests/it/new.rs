//! `trimtab new`. `cargo xtask package-check` builds and runs what it makes.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The error, if there is one.
fn new(folder: &Path, args: &[&str]) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    let output = command.env_clear().current_dir(folder).arg("new").args(args).output()?;
    assert_eq!(output.status.code(), Some(if output.stderr.is_empty() { 0 } else { 2 }));
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn the_project_has_its_own_names_and_is_formatted() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let long = ["k".repeat(53), "K".repeat(32)];
    for (name, kind, more) in [
        ("kilns", "Kiln", &[][..]),
        ("clusters", "Cluster", &[]),
        ("web-sites", "WebSite", &[]),
        (&long[0], &long[1], &["--kind", &long[1]]),
    ] {
        let args = [&[name, "--trimtab", CHECKOUT, "--group", "yard.example"], more].concat();
        assert_eq!(new(folder.path(), &args)?, "");
        let project = folder.path().join(name);
        let read = |path| fs::read_to_string(project.join(path));
        assert!(
            read("sample.yaml")?
                .starts_with(&format!("apiVersion: yard.example/v1\nkind: \"{kind}\"\n"))
        );
        assert!(read("src/resource.rs")?.contains(&format!("struct {kind}Spec ")));
        let main = read("src/main.rs")?;
        assert!(main.contains(&format!("Operator::new(\"{name}\")")) && !main.contains("ANCHOR"));
        let mut check = Command::new(env!("CARGO"));
        assert!(check.args(["fmt", "--check"]).current_dir(&project).status()?.success());
    }
    Ok(())
}

#[test]
fn the_crates_come_from_a_url_or_from_a_path_as_the_project_sees_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(CHECKOUT, folder.path().join("my \"sites\""))?;
    for (name, source, expected) in [
        ("a", "https://git.example/sites", r#"trimtab = { git = "https://git.example/sites" }"#),
        ("b", "./my \"sites\"/", r#"trimtab = { path = "../my \"sites\"/crates/trimtab" }"#),
    ] {
        assert_eq!(new(folder.path(), &[name, "--trimtab", source])?, "");
        let read = |path| fs::read_to_string(folder.path().join(name).join(path));
        assert!(read("Cargo.toml")?.contains(expected), "{}", read("Cargo.toml")?);
        assert_eq!(read("Dockerfile")?.contains("--from=trimtab"), name == "b");
    }
    Ok(())
}

#[test]
fn a_refusal_names_the_rule_and_writes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("mine"))?;
    fs::write(folder.path().join("mine/README.md"), "mine")?;
    for (args, expected) in [
        (&["Kilns"][..], "of a-z, 0-9 and '-'"),
        (&["../kilns"], "of a-z, 0-9 and '-'"),
        (&["9kilns"], "with a letter first"),
        (&["test"], "choose another"),
        (&["deployments"], "another type called Deployment"),
        (&["kilns", "--kind", "kiln"], "with a capital first"),
        (&["kilns", "--group", "yard"], "a domain of yours"),
        (&["mine"], "mine/README.md exists"),
    ] {
        let error = new(folder.path(), &[args, &["--trimtab", CHECKOUT]].concat())?;
        assert!(error.contains(expected), "{args:?}: {error}");
    }
    assert!(
        new(folder.path(), &["kilns", "--trimtab", "mine"])?.contains("top folder of a checkout")
    );
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    assert_eq!(fs::read_dir(folder.path().join("mine"))?.count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("mine/README.md"))?, "mine");
    Ok(())
}
