//! A fresh etcd and API server, with nothing else at work on them.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{HeaderValue, header::USER_AGENT};
use kube::Client;
use tempfile::TempDir;
use tokio::time::sleep;
use trimtab_client::Connection;
use trimtab_testkit::{Cluster, Request};

use super::{Usage, process, relay::Relay};

/// Tells the benchmark's own requests from those under test.
const AGENT: &str = "trimtab-bench";

pub(crate) struct ControlPlane {
    pub(crate) cluster: Cluster,
    /// For requests that are not counted.
    pub(crate) client: Client,
    /// For the program under test.
    pub(crate) kubeconfig: PathBuf,
    pub(crate) dir: TempDir,
    pub(super) relay: Relay,
    server: u32,
}

impl ControlPlane {
    pub(crate) async fn start() -> Result<Self> {
        let cluster = Cluster::builder().audit().without_node().start().await?;
        let home = cluster.kubeconfig().parent().context("the kubeconfig has no folder")?;
        // Rolling out the Deployments would take more CPU than everything that is measured.
        let controllers = process::find("kube-controller-manager", home)?.to_string();
        let kill = Command::new("sh").args(["-c", r#"kill -KILL "$0""#, &controllers]).status()?;
        ensure!(kill.success(), "cannot stop kube-controller-manager");
        let server = process::find("kube-apiserver", home)?;

        let mut config = cluster.config();
        let port = config.cluster_url.port_u16().context("the API server has no port")?;
        let (relay, dir) = (Relay::to(port).await?, tempfile::tempdir()?);
        let mut relayed: serde_json::Value =
            serde_json::from_slice(&fs::read(cluster.kubeconfig())?)?;
        relayed["clusters"][0]["cluster"]["server"] = format!("https://{}", relay.address).into();
        // Beside the original, whose folder keeps the token from other users.
        let kubeconfig = home.join("relayed.kubeconfig");
        fs::write(&kubeconfig, relayed.to_string())?;

        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        Ok(Self {
            client: Connection::new(config)?.client(),
            cluster,
            kubeconfig,
            dir,
            relay,
            server,
        })
    }

    /// A command that knows this control plane only.
    pub(crate) fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.dir.path()).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub(super) fn server_cpu_seconds(&self) -> Result<f64> {
        Ok(Usage::of(self.server)?.cpu_seconds)
    }

    /// Every request so far of the programs under test.
    pub(super) fn requests(&self) -> Result<Vec<Request>> {
        let log = self.cluster.audit_log()?.into_iter();
        Ok(log.filter(|entry| entry.user_agent != AGENT).map(|entry| entry.request).collect())
    }

    /// Waits until the program under test has stopped sending.
    pub(crate) async fn until_silent(&self) {
        loop {
            let before = self.relay.traffic();
            sleep(Duration::from_millis(400)).await;
            if self.relay.traffic() == before {
                return;
            }
        }
    }

    /// Gives the server up to ten seconds to finish what earlier work has left it with.
    pub(crate) async fn until_idle(&self) -> Result<()> {
        for _ in 0..50 {
            let before = self.server_cpu_seconds()?;
            sleep(Duration::from_millis(200)).await;
            if self.server_cpu_seconds()? - before < 0.015 {
                break;
            }
        }
        Ok(())
    }
}
