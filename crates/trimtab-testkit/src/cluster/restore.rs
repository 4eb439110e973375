//! Backing up etcd's data, and going back to it.

use std::{fs, io, path::Path};

use super::Cluster;
use crate::{Result, error::Action};

const DATA: &str = "etcd";
const BACKUP: &str = "etcd-backup";

/// Copies etcd's data. The servers restart, so that the copy is consistent.
///
/// # Errors
///
/// If the copy fails, or a server does not come back.
pub async fn back_up_etcd(cluster: &Cluster) -> Result<()> {
    copy_while_stopped(cluster, DATA, BACKUP).await
}

/// Restores the last [backup](back_up_etcd) as an administrator would: with every server stopped.
/// All later writes are lost, and their resource versions are used again.
///
/// # Errors
///
/// If there is no backup, or a server does not come back.
pub async fn restore_etcd(cluster: &Cluster) -> Result<()> {
    copy_while_stopped(cluster, BACKUP, DATA).await
}

async fn copy_while_stopped(cluster: &Cluster, from: &str, to: &str) -> Result<()> {
    let (plane, processes) = (&cluster.0.plane, &cluster.0.plane.processes);
    for server in [&processes.controller_manager, &processes.apiserver, &processes.etcd] {
        server.lock().stop();
    }
    let dir = &processes.dir;
    replace_dir(&dir.join(from), &dir.join(to)).action(format_args!("copy {from} to {to}"))?;
    processes.etcd.lock().start(dir)?;
    cluster.restart_apiserver().await?;
    plane.restart_controller_manager().await
}

fn replace_dir(from: &Path, to: &Path) -> io::Result<()> {
    let entries = fs::read_dir(from)?;
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for entry in entries {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            replace_dir(&from, &to)?;
        } else {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
