//! An operator under test, in a process of its own.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;

use super::{ControlPlane, Usage, program};

/// How long any one piece of work may take.
const TIMEOUT: Duration = Duration::from_secs(1800);
/// How many parents each operator works on at once.
const CONCURRENCY: &str = "16";
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Trimtab,
    KubeRs,
    Writes { concurrency: usize },
    Lists,
}

/// It is killed on drop.
pub(crate) struct Operator {
    child: Child,
    address: SocketAddr,
    log: PathBuf,
    started: Instant,
}

impl Operator {
    pub(crate) fn start(plane: &ControlPlane, role: Role) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let listen = &address.to_string();
        let (name, args): (_, &[&str]) = match role {
            Role::Trimtab => (
                "bench-webapp",
                &["run", "--leader-elect=false", "--listen", listen, "--concurrency", CONCURRENCY],
            ),
            Role::KubeRs => ("bench-peer", &["operator", listen, CONCURRENCY]),
            Role::Writes { concurrency } => {
                ("bench-peer", &["writes", listen, &concurrency.to_string()])
            }
            Role::Lists => ("bench-peer", &["lists", listen, CONCURRENCY]),
        };
        let (mut command, log) = (plane.command(program(name)?), plane.dir.path().join("log"));
        command.args(args).stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let started = Instant::now();
        Ok(Self { child: command.spawn()?, address, log, started })
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id())
    }

    /// The seconds from its start until `goal` is reached.
    ///
    /// # Errors
    ///
    /// If it ends first, or takes too long.
    pub(crate) async fn until<T>(&self, goal: impl Future<Output = Result<T>>) -> Result<f64> {
        let trouble = async {
            while self.usage().is_ok() && self.started.elapsed() < TIMEOUT {
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            reached = goal => reached.map(|_| self.started.elapsed().as_secs_f64()),
            () = trouble => {
                let log = fs::read_to_string(&self.log).context("cannot read the operator's log")?;
                let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(2000))..];
                bail!("the operator has ended, or timed out:\n{tail}")
            }
        }
    }

    /// The seconds from its start until it has checked this many parents.
    pub(crate) async fn until_checked(&self, parents: usize) -> Result<f64> {
        self.until(async {
            // It refuses the connection until it has started.
            while self.checked().await.unwrap_or(0) < parents {
                sleep(POLL).await;
            }
            Ok(())
        })
        .await
    }

    /// trimtab counts passes, and the peer the parents that have had one.
    pub(crate) async fn checked(&self) -> io::Result<usize> {
        let (_, metrics) = trimtab_testkit::probe(self.address, "/metrics").await?;
        let series =
            metrics.lines().filter(|it| it.starts_with("controller_runtime_reconcile_total"));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
