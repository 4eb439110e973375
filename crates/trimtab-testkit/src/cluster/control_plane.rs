//! Starting and restarting the three servers.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{ConfigMap, ServiceAccount},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::Api;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::{
    audit,
    credentials::{Credentials, SYSTEM_USER, random_token},
    flags::{self, Ports},
};
use crate::{
    Error, Result,
    binaries::Binaries,
    error::Action,
    process::{Server, Workdir},
    wait::poll,
};

/// A server that fails is noticed at once, so this only has to cover an overloaded machine.
const STARTUP: Duration = Duration::from_secs(300);
const PROBE: Duration = Duration::from_secs(15);
const ATTEMPTS: usize = 5;

#[derive(Debug)]
pub(super) struct ControlPlane {
    pub(super) admin: Credentials,
    pub(super) system: Credentials,
    pub(super) ports: Ports,
    pub(super) etcd_prefix: String,
    pub(super) processes: Processes,
}

/// The fields are in the order in which they must be dropped.
#[derive(Debug)]
pub(super) struct Processes {
    pub(super) controller_manager: Mutex<Server>,
    pub(super) apiserver: Mutex<Server>,
    pub(super) etcd: Mutex<Server>,
    pub(super) dir: Workdir,
}

impl ControlPlane {
    pub(super) async fn start(
        binaries: &Binaries,
        audit: bool,
        more_flags: &[String],
    ) -> Result<Self> {
        retry(|| async { Self::start_on(free_ports()?, binaries, audit, more_flags).await }).await
    }

    async fn start_on(
        ports: Ports,
        binaries: &Binaries,
        audit: bool,
        more_flags: &[String],
    ) -> Result<Self> {
        let dir = Workdir::new().action("make a temporary directory")?;
        let (admin_token, system_token) = (random_token()?, random_token()?);
        let tokens = format!(
            "{admin_token},admin,admin,system:masters\n\
             {system_token},{SYSTEM_USER},{SYSTEM_USER},system:masters\n"
        );
        dir.write(flags::TOKENS, &tokens)?;
        dir.write(flags::AUDIT_POLICY, &audit::policy())?;

        let mut apiserver_flags = flags::apiserver(ports, audit);
        apiserver_flags.extend_from_slice(more_flags);
        let prefix = apiserver_flags.iter().rev().find_map(|it| it.strip_prefix("--etcd-prefix="));
        let etcd_prefix = prefix.unwrap_or_default().to_owned();
        let server = |name, program, args| Mutex::new(Server::new(name, program, args, &dir));
        let processes = Processes {
            etcd: server("etcd", &binaries.etcd, flags::etcd(ports)),
            apiserver: server("kube-apiserver", &binaries.apiserver, apiserver_flags),
            controller_manager: server(
                "kube-controller-manager",
                &binaries.controller_manager,
                flags::controller_manager(),
            ),
            dir,
        };

        let dir = &processes.dir;
        let listens = || TcpStream::connect((Ipv4Addr::LOCALHOST, ports.etcd));
        processes.etcd.lock().start(dir)?;
        processes.wait("etcd to listen", listens).await?;
        processes.apiserver.lock().start(dir)?;
        // The server writes the key after the certificate, which is therefore whole.
        let has_certificate = || async { dir.join(flags::KEY).metadata() };
        processes.wait("kube-apiserver to make its certificate", has_certificate).await?;

        let port = ports.apiserver;
        let admin = Credentials::write(dir, "kubeconfig", port, &admin_token, "default")?;
        let system =
            Credentials::write(dir, flags::SYSTEM_KUBECONFIG, port, &system_token, "default")?;
        let plane = Self { admin, system, ports, etcd_prefix, processes };
        plane.apiserver_ready().await?;

        plane.processes.controller_manager.lock().start(&plane.processes.dir)?;
        let accounts = Api::<ServiceAccount>::namespaced(plane.system.client(), "default");
        plane.processes.wait("kube-controller-manager", || accounts.get("default")).await?;
        Ok(plane)
    }

    pub(super) async fn restart_apiserver(&self) -> Result<()> {
        retry(|| async {
            self.processes.apiserver.lock().start(&self.processes.dir)?;
            self.apiserver_ready().await
        })
        .await
    }

    /// Returns once the new garbage collector has collected an orphan made for the purpose.
    pub(super) async fn restart_controller_manager(&self) -> Result<()> {
        self.processes.controller_manager.lock().start(&self.processes.dir)?;
        let maps = Api::<ConfigMap>::namespaced(self.system.client(), "kube-system");
        let mut orphan = ConfigMap::default();
        orphan.metadata.generate_name = Some("testkit-orphan-".into());
        orphan.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            name: "testkit-absent".into(),
            uid: "00000000-0000-0000-0000-000000000000".into(),
            ..Default::default()
        }]);
        let orphan =
            maps.create(&Default::default(), &orphan).await.action("create a ConfigMap")?;
        let name = orphan.metadata.name.unwrap_or_default();
        let collected = || async {
            match maps.get_opt(&name).await {
                Ok(None) => Ok(()),
                Ok(Some(_)) => Err(format!("the orphan kube-system/{name} is still there")),
                Err(error) => Err(error.to_string()),
            }
        };
        self.processes.wait("the garbage collector", collected).await
    }

    async fn apiserver_ready(&self) -> Result<()> {
        let client = self.system.client();
        let readyz = || async {
            let request = http::Request::get("/readyz").body(Vec::new());
            client.request_text(request.map_err(kube::Error::HttpError)?).await
        };
        self.processes.wait("kube-apiserver to be ready", readyz).await
    }
}

impl Processes {
    /// Waits for `probe` to succeed, but no longer than all started servers run.
    async fn wait<T, E, F>(&self, what: &str, probe: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<T, E>>,
        E: std::fmt::Display,
    {
        poll(STARTUP, what, || async {
            let answer = match tokio::time::timeout(PROBE, probe()).await {
                Ok(answer) => answer.map(drop).map_err(|error| error.to_string()),
                Err(_) => Err("no answer".to_owned()),
            };
            match self.check() {
                Ok(()) => answer.map(Ok),
                Err(exited) => Ok(Err(exited)),
            }
        })
        .await?
    }

    fn check(&self) -> Result<()> {
        [&self.etcd, &self.apiserver, &self.controller_manager]
            .into_iter()
            .try_for_each(|server| server.lock().check())
    }
}

async fn retry<T, F: Future<Output = Result<T>>>(start: impl Fn() -> F) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match start().await {
            Err(error) if is_transient(&error) => {}
            result => return result,
        }
    }
    start().await
}

/// Whether a server lost the race for a port, or ran into one of its own start-up deadlines, which
/// are too short for an overloaded machine. Its log is the only place that says so.
fn is_transient(error: &Error) -> bool {
    const SIGNS: [&str; 4] =
        ["address already in use", "deadline exceeded", "timed out waiting", "PostStartHook"];
    matches!(error, Error::Exited { log, .. } if SIGNS.iter().any(|sign| log.contains(sign)))
}

/// Picks ports below the ephemeral range, where no outgoing connection takes one while its server
/// starts or restarts.
fn free_ports() -> Result<Ports> {
    let mut listeners = (0..1000).filter_map(|_| {
        let port = fastrand::u16(10_000..30_000);
        Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?))
    });
    match (listeners.next(), listeners.next(), listeners.next()) {
        (Some((etcd, _)), Some((etcd_peer, _)), Some((apiserver, _))) => {
            Ok(Ports { etcd, etcd_peer, apiserver })
        }
        _ => Err(io::Error::from(io::ErrorKind::AddrNotAvailable))
            .action("find three free ports from 10000 to 29999 on 127.0.0.1"),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::binaries::Sources;

    #[tokio::test]
    async fn a_lost_race_for_any_port_is_retried() -> anyhow::Result<()> {
        let binaries = Sources::from_env().locate(None)?;
        let winner = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let taken = winner.local_addr()?.port();
        let attempts = Cell::new(0);
        retry(|| async {
            let ports = match attempts.replace(attempts.get() + 1) {
                0 => Ports { etcd: taken, ..free_ports()? },
                1 => Ports { etcd_peer: taken, ..free_ports()? },
                2 => Ports { apiserver: taken, ..free_ports()? },
                _ => return Ok(()),
            };
            ControlPlane::start_on(ports, &binaries, false, &[]).await.map(drop)
        })
        .await?;
        assert_eq!(attempts.get(), 4);
        Ok(())
    }
}
