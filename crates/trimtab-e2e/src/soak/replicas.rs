//! The two processes of the operator.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tokio::{
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use super::{
    log_lines::{PASSED, TENANT_BUILT, TENANT_DROPPED},
    operator,
};

/// Makes this program a replica.
pub(crate) const ROLE: &str = "SOAK_REPLICA";
const LOG_LEVEL: &str =
    "info,trimtab=debug,kube_client::client::builder=off,kube_runtime::watcher=off";
/// The code of an operator that has lost its Lease, or cannot reach the cluster at its start.
const GAVE_UP: i32 = 2;

pub(crate) struct Replicas {
    running: Vec<Process>,
    leases: Api<Lease>,
    logs: PathBuf,
    pub(crate) started: usize,
}

#[derive(Clone)]
pub(crate) struct Replica {
    pub(crate) name: String,
    pub(crate) id: u32,
    log: PathBuf,
}

struct Process {
    replica: Replica,
    child: Child,
    _stdin: Option<ChildStdin>,
}

impl Replica {
    /// How many of its passes have found their parent ready.
    pub(crate) fn passes(&self) -> Result<usize> {
        Ok(self.read_log()?.matches(PASSED).count())
    }

    /// How many reconcilers of tenants it has in memory.
    pub(crate) fn tenants(&self) -> Result<usize> {
        let log = self.read_log()?;
        Ok(log.matches(TENANT_BUILT).count() - log.matches(TENANT_DROPPED).count())
    }

    fn read_log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }
}

impl Replicas {
    /// They use the `kubeconfig` among the logs.
    pub(crate) fn new(leases: Api<Lease>, logs: &Path) -> Self {
        Self { running: Vec::new(), leases, logs: logs.to_owned(), started: 0 }
    }

    /// Replaces those that have stopped, as a kubelet would.
    pub(crate) fn supervise(&mut self) -> Result<()> {
        for mut it in std::mem::take(&mut self.running) {
            match it.child.try_wait()? {
                Some(end) => {
                    ensure!(end.code() == Some(GAVE_UP), "{} died: {end}", it.replica.name)
                }
                None => self.running.push(it),
            }
        }
        while self.running.len() < 2 {
            self.start()?;
        }
        Ok(())
    }

    /// The one that the Lease names, if it runs.
    pub(crate) async fn leader(&self) -> Option<Replica> {
        let holder = self.leases.get(operator::NAME).await.ok()?.spec?.holder_identity?;
        let mut replicas = self.running.iter().map(|it| &it.replica);
        replicas.find(|it| holder.starts_with(&format!("{}_", it.name))).cloned()
    }

    /// The one that is not `leader`.
    pub(crate) fn standby(&self, leader: &Replica) -> Result<Replica> {
        let mut replicas = self.running.iter().map(|it| &it.replica);
        replicas.find(|it| it.id != leader.id).cloned().context("there is no standby")
    }

    /// Sends a signal, and waits for the process to end.
    pub(crate) async fn kill(&mut self, replica: &Replica, signal: &str) -> Result<ExitStatus> {
        let (name, id) = (&replica.name, replica.id.to_string());
        let place = self.running.iter().position(|it| it.replica.id == replica.id);
        let mut process = self.running.remove(place.context("it does not run")?);
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id]).status();
        ensure!(sent.await?.success(), "cannot signal {name}");
        let end = timeout(Duration::from_secs(60), process.child.wait()).await;
        Ok(end.with_context(|| format!("{name} outlived SIG{signal}"))??)
    }

    fn start(&mut self) -> Result<()> {
        self.started += 1;
        let name = format!("replica-{}", self.started);
        let log = self.logs.join(format!("{name}.log"));
        // Unlike the program's path, this still leads to it after a rebuild.
        let mut child = Command::new("/proc/self/exe")
            .arg("run")
            .env_clear()
            .envs([(ROLE, "1"), ("HOSTNAME", &name), ("RUST_LOG", LOG_LEVEL)])
            .env("KUBECONFIG", self.logs.join("kubeconfig"))
            .stdin(Stdio::piped())
            .stderr(File::create(&log)?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start a replica; the soak needs Linux")?;
        let (id, _stdin) = (child.id().context("it has no id")?, child.stdin.take());
        self.running.push(Process { replica: Replica { name, id, log }, child, _stdin });
        Ok(())
    }
}
