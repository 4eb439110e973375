//! Starts a BOSH release of Valkey on a private control plane, runs its errand, and rolls it.

use anyhow::{Result, ensure};

use crate::rig::bosh::{MANIFEST, OPS, Rig};

pub(super) async fn run(keep: bool) -> Result<()> {
    println!("Starting a control plane on loopback, and a node that runs real programs.");
    println!("The release's image has only job sources, valkey-server and Ruby.");
    let rig = Rig::start().await?;

    println!("\n1. A BOSHDeployment with `runtime: Builtin` names this manifest:\n\n{MANIFEST}");
    rig.deploy().await?;
    report(&rig)?;

    println!("\n2. The errand writes to the first instance, and reads from each:\n");
    print!("{}", rig.run_errand("smoke").await?);

    let login = rig.login().await?;
    println!(
        "\n3. A client logs in with the generated password, and trusts only the generated CA."
    );
    println!("   maxclients is {}.", login.max_clients().await?);

    println!("\n4. The deployment gets this ops file, while the client keeps reading:\n\n{OPS}\n");
    let reads = rig.roll_while_reading("smoke").await?;
    println!("   {} reads were answered, and {} failed.", reads.answered, reads.failed.len());
    println!("   maxclients is {}.", login.max_clients().await?);
    ensure!(reads.failed.is_empty(), "the service was down: {:?}", reads.failed);
    report(&rig)?;

    if keep {
        let kubeconfig = rig.cluster.kubeconfig().display();
        println!("\nIt keeps running until Ctrl-C. Try:\n  export KUBECONFIG={kubeconfig}");
        println!("  kubectl describe bdpl store");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

fn report(rig: &Rig) -> Result<()> {
    println!("\n$ kubectl get bdpl,statefulsets");
    ensure!(rig.cluster.kubectl().args(["get", "bdpl,statefulsets"]).status()?.success());
    Ok(())
}
