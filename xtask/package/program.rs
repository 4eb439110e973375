//! A test that `cargo xtask package-check` adds to a project from `trimtab new`. It installs the
//! program's chart, and runs the program with no other permissions.

use std::{error::Error, process::Command};

use trimtab_testkit::Cluster;

fn succeeds(command: &mut Command, args: &str) {
    let status = command.args(args.split(' ')).status();
    assert!(status.as_ref().is_ok_and(|it| it.success()), "{command:?}: {status:?}");
}

#[tokio::test]
async fn the_program_installs_itself_runs_and_then_plans_no_change() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::start().await?;
    let program = || Command::new(env!("CARGO_BIN_EXE_kilns"));
    succeeds(&mut program(), "manifests --helm chart --image kilns:1");
    succeeds(&mut cluster.helm().await?, "install kilns ./chart --wait");

    let account = cluster.service_account("default", "kilns").await?;
    let mut run = tokio::process::Command::from(program());
    let _running = run.arg("run").env("KUBECONFIG", account.kubeconfig()).kill_on_drop(true).spawn()?;
    succeeds(&mut cluster.kubectl(), "apply -f sample.yaml");
    succeeds(&mut cluster.kubectl(), "wait --for=condition=Ready --timeout=120s kiln/home");
    for args in ["plan", "explain home", "manifests --helm chart --image kilns:1 --check"] {
        succeeds(program().env("KUBECONFIG", account.kubeconfig()), args);
    }
    Ok(())
}
