//! Runs a control plane to play with, until it is interrupted.
//!
//! The argument is a Kubernetes version, or `--check` to stop as soon as the cluster is ready.

use std::{env, future::pending, time::Instant};

use anyhow::Result;
use trimtab_testkit::Cluster;

#[tokio::main]
async fn main() -> Result<()> {
    let argument = env::args().nth(1);
    let check = argument.as_deref() == Some("--check");
    let mut builder = Cluster::builder();
    if let Some(version) = argument.filter(|_| !check) {
        builder = builder.version(version);
    }

    let start = Instant::now();
    let cluster = builder.start().await?;
    let version = cluster.client().apiserver_version().await?.git_version;
    println!("Kubernetes {version} is ready after {:.1?}.", start.elapsed());
    if !check {
        println!("\n    export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("    {} get nodes\n", cluster.kubectl().get_program().display());
        println!("Ctrl-C stops it and removes its files.");
        pending::<()>().await;
    }
    Ok(())
}
