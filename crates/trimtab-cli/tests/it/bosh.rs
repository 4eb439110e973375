//! `trimtab bosh`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::{Command, Stdio},
};

use anyhow::Result;
use tempfile::TempDir;

use crate::shell::{Ran, Shell, run};

const MANIFEST: &str = "
url: https://((domain))
login: ((key))
variables: [{name: key, type: password}]
";

pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Result<Self> {
        let folder = Self(tempfile::tempdir()?);
        for (name, text) in [("m.yml", MANIFEST)].iter().chain(files) {
            fs::write(folder.0.path().join(name), text)?;
        }
        Ok(folder)
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
        command.env_clear().env("MY_domain", "env.example").current_dir(self.0.path());
        command.arg("bosh").args(line.split(' ')).stdin(Stdio::null());
        command
    }

    fn run(&self, line: &str) -> Result<Ran> {
        Self::finish(&mut self.command(line))
    }

    pub(crate) fn finish(command: &mut Command) -> Result<Ran> {
        let output = command.output()?;
        let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        Ok(Ran { code: output.status.code(), out, err })
    }

    pub(crate) fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.0.path().join(name))?)
    }
}

#[test]
fn each_flag_of_bosh_interpolate_has_its_effect() -> Result<()> {
    let folder = Folder::with(&[
        ("ops.yml", "- {type: replace, path: /url, value: 'ftp://((domain))'}"),
        ("vars.yml", "domain: vars.example"),
        ("domain.txt", "file.example"),
    ])?;
    for (flags, expected) in [
        ("", "https://((domain))"),
        (" -o ops.yml", "ftp://((domain))"),
        (" --vars-env MY", "https://env.example"),
        (" -l vars.yml --vars-env MY", "https://vars.example"),
        (" --var-file domain=domain.txt -l vars.yml", "https://file.example"),
        (" -v domain=a --var=domain=b --var-file domain=domain.txt", "https://b"),
    ] {
        let ran = folder.run(&format!("int m.yml --path /url{flags}"))?;
        assert_eq!(ran.out, format!("{expected}\n"), "{flags}: {ran:?}");
    }
    let whole = folder.run("interpolate m.yml -v domain=a -v key=plum --var-errs")?;
    assert_eq!(whole.out, "login: plum\nurl: https://a\nvariables: []\n");
    Ok(())
}

#[test]
fn bad_input_is_named_and_prints_nothing() -> Result<()> {
    let folder = Folder::with(&[
        ("ops.yml", "- {type: replace, path: /nope/x, value: plum}"),
        ("torn.yml", "key: 'plum"),
    ])?;
    for (line, expected) in [
        ("int gone.yml", "cannot read gone.yml"),
        ("int m.yml -o ops.yml", "ops.yml:1: operation 1 (replace /nope/x)"),
        ("int m.yml --var-errs", r#"no value for "domain", "key""#),
        ("int m.yml -v spare=plum --var-errs-unused", r#"nothing uses "spare""#),
        ("int m.yml --var-file plum", "write NAME=PATH"),
        ("int - -o -", "standard input is named twice"),
        ("int m.yml --vars-store torn.yml", "torn.yml"),
        ("int m.yml --vars-store gone/creds.yml", "cannot write gone/creds.yml"),
    ] {
        let ran = folder.run(line)?.expect(2, expected);
        assert!(ran.out.is_empty() && !ran.err.contains("plum"), "{ran:?}");
    }
    assert_eq!(folder.read("torn.yml")?, "key: 'plum");
    Ok(())
}

#[test]
fn the_store_is_private_keeps_what_it_had_and_is_written_through_a_link() -> Result<()> {
    let folder = Folder::with(&[("real.yml", "older: |\n  plum\n")])?;
    let (real, link) = (folder.0.path().join("real.yml"), folder.0.path().join("creds.yml"));
    symlink("real.yml", &link)?;
    let line = "int m.yml --vars-store creds.yml -v domain=a --path /login";
    let key = folder.run(line)?.out;
    assert_eq!(key.trim().len(), 20);
    let vars = trimtab::bosh::Vars::parse("real.yml", &fs::read(&real)?)?;
    let stored: Vec<_> = vars.iter().map(|(name, value)| (name, value.as_str())).collect();
    assert_eq!(stored, [("key", Some(key.trim())), ("older", Some("plum\n"))]);
    assert_eq!(fs::metadata(&real)?.permissions().mode() & 0o777, 0o600);
    assert!(link.is_symlink());

    let commented = format!("# mine\n{}", folder.read("real.yml")?);
    fs::write(&real, &commented)?;
    assert_eq!((folder.run(line)?.out, folder.read("real.yml")?), (key, commented));
    Ok(())
}

#[test]
fn runs_that_share_a_store_agree_on_its_values() -> Result<()> {
    let folder = Folder::with(&[])?;
    let line = "int m.yml --vars-store creds.yml --path /login";
    let runs: Vec<_> =
        (0..6).map(|_| folder.command(line).stdout(Stdio::piped()).spawn()).collect();
    for run in runs {
        let printed = String::from_utf8(run?.wait_with_output()?.stdout)?;
        assert_eq!(folder.run("int creds.yml --path /key")?.expect(0, "").out, printed);
    }
    Ok(())
}

#[tokio::test]
async fn the_operator_installs_itself_and_plans_in_the_named_cluster() -> Result<()> {
    let (shell, folder) = (Shell::new().await?, Folder::with(&[])?);
    let manifests = folder.run(&format!("operator manifests -n {} --image x", shell.namespace))?;
    let manifests = manifests.expect(0, "- bosh\n").out;
    shell.run("apply -f - --set bosh", manifests)?.expect(0, "");
    let objects = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {manifest: '{name: shop,
  releases: [{name: r, version: 1}], variables: [{name: key, type: password}],
  instance_groups: [{name: web, instances: 1, jobs: [{name: app, release: r}]}]}'}}
---
{apiVersion: bosh.trimtab.dev/v1, kind: BOSHDeployment, metadata: {name: shop},
  spec: {manifest: {type: configmap, ref: shop}}}";
    shell.run("apply -f - --set shop", format!("---{objects}"))?.expect(0, "");

    let (file, namespace) = (shell.kubeconfig.display(), &shell.namespace);
    let line = format!("bosh operator plan -n {namespace} --kubeconfig {file}");
    run(&folder.0.path().join("no-kubeconfig"), &line, "")?.expect(1, "Plan: 5 create");
    assert_eq!(shell.kubectl(&format!("get secrets,statefulsets -n {namespace} -o name"))?, "");
    Ok(())
}
