//! An operator under test, in a process of its own.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tokio::time::sleep;
use trimtab_testkit::probe;

use super::{ControlPlane, Metrics, Usage, fleet, program};

/// How long any one piece of work may take.
const TIMEOUT: Duration = Duration::from_secs(1800);
/// How many parents each operator works on at once.
const CONCURRENCY: usize = 16;
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Trimtab,
    /// trimtab for one namespace, with a Lease.
    Shard(usize),
    ManyChildren,
    /// trimtab with an external step, and a webhook at this address.
    External(SocketAddr),
    Careful,
    Naive,
    Writes {
        concurrency: usize,
    },
    Lists,
}

impl Role {
    pub(crate) fn external() -> io::Result<Self> {
        free_address().map(Self::External)
    }

    /// A subcommand of one of trimtab's operators.
    pub(crate) fn command(self, plane: &ControlPlane, subcommand: &str) -> Result<Command> {
        let variant = match self {
            Self::ManyChildren => Some("children"),
            Self::External(_) => Some("external"),
            _ => None,
        };
        let mut command =
            plane.command(program(variant.map_or("bench-webapp", |_| "bench-variants"))?);
        command.arg(subcommand).envs(variant.map(|it| ("BENCH_VARIANT", it)));
        command.current_dir(plane.dir.path());
        if let Self::External(address) = self {
            command.arg(format!("--webhook-url=https://{address}"));
        }
        Ok(command)
    }

    fn run(self, plane: &ControlPlane, listen: &str) -> Result<Command> {
        let concurrency = match self {
            Self::Writes { concurrency } => concurrency,
            _ => CONCURRENCY,
        };
        let peer = |role: &str| {
            let mut command = plane.command(program("bench-peer")?);
            command.args([role, listen, &concurrency.to_string()]);
            Ok(command)
        };
        let flags = match self {
            Self::Careful => return peer("careful"),
            Self::Naive => return peer("naive"),
            Self::Writes { .. } => return peer("writes"),
            Self::Lists => return peer("lists"),
            Self::Shard(nth) => {
                let namespace = fleet::namespace(nth);
                vec![format!("--namespace={namespace}"), format!("--lease-namespace={namespace}")]
            }
            _ => vec!["--leader-elect=false".into()],
        };
        let mut command = self.command(plane, "run")?;
        command.args(flags).args(["--listen", listen, "--concurrency", &concurrency.to_string()]);
        Ok(command)
    }
}

fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()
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
        let address = free_address()?;
        let log = plane.dir.path().join(format!("{}.log", address.port()));
        let mut command = role.run(plane, &address.to_string())?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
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
            while self.metrics().await.map_or(0, |it| it.checked()) < parents {
                sleep(POLL).await;
            }
            Ok(())
        })
        .await
    }

    /// Waits until its caches are filled.
    pub(crate) async fn until_ready(&self) -> Result<f64> {
        self.until(async {
            while !probe(self.address, "/readyz").await.is_ok_and(|(status, _)| status == 200) {
                sleep(POLL).await;
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics(probe(self.address, "/metrics").await?.1))
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
