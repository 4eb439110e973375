//! A test that `cargo xtask package-check` adds to the tutorial's operator. It installs the
//! program's manifests, and runs the program with no other permissions.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use trimtab_testkit::Cluster;

const PROGRAM: &str = env!("CARGO_BIN_EXE_sites");
const SITE: &[u8] =
    b"apiVersion: example.com/v1\nkind: Site\nmetadata: {name: home}\nspec: {html: Hello}";

#[tokio::test]
async fn the_program_installs_itself_runs_and_then_plans_no_change() -> Result<()> {
    let cluster = Cluster::start().await?;
    let kubectl = |args: &str, input: &[u8]| {
        let mut child = cluster.kubectl().args(args.split(' ')).stdin(Stdio::piped()).spawn()?;
        child.stdin.take().context("no pipe")?.write_all(input)?;
        ensure!(child.wait()?.success(), "`kubectl {args}` failed");
        Ok(())
    };
    let account = cluster.service_account("default", "sites").await?;
    let program = |args: &str| {
        let mut command = Command::new(PROGRAM);
        command.args(args.split(' ')).env("KUBECONFIG", account.kubeconfig());
        command
    };

    kubectl("apply -f -", &program("manifests --namespace default").output()?.stdout)?;
    kubectl("wait --for=condition=Established --timeout=60s crd/sites.example.com", b"")?;
    let _running = tokio::process::Command::from(program("run")).kill_on_drop(true).spawn()?;
    kubectl("apply -f -", SITE)?;
    kubectl("wait --for=condition=Ready --timeout=120s site/home", b"")?;
    ensure!(program("plan").status()?.success(), "`plan` failed, or found changes");
    Ok(())
}
