//! A real Caddy.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab_testkit::{Daemon, eventually};

use super::web::{get, send};

/// A Caddy that keeps nothing, asks no certificate authority and touches no trust store.
pub struct CaddyServer {
    daemon: Daemon,
    admin: SocketAddr,
    endpoints: TempDir,
    pub http: SocketAddr,
    pub https: SocketAddr,
}

impl CaddyServer {
    pub async fn start() -> Result<Self> {
        let (daemon, admin) = (Daemon::install("caddy").await?, free_address()?);
        let config = json!({
            "admin": {"listen": admin.to_string(), "config": {"persist": false}},
            "storage": {"module": "file_system", "root": "data"},
            "apps": {"tls": {"disable_ocsp_stapling": true, "disable_storage_clean": true}},
        });
        daemon.write("caddy.json", &config.to_string())?;
        let (endpoints, http, https) = (TempDir::new()?, free_address()?, free_address()?);
        let mut proxy = Self { daemon, admin, endpoints, http, https };
        proxy.restart().await?;
        Ok(proxy)
    }

    /// Kills it and starts it without any server.
    pub async fn restart(&mut self) -> Result<()> {
        self.daemon.start(&["run", "--config", "caddy.json"])?;
        self.config().await;
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.admin)
    }

    /// A directory to share with it.
    pub fn endpoints(&self) -> &Path {
        self.endpoints.path()
    }

    pub async fn config(&self) -> Value {
        eventually("Caddy's configuration", || async {
            let answer = send(self.admin, "GET", "/config/", "").await;
            anyhow::Ok(serde_json::from_str(&answer.with_context(|| self.daemon.log())?)?)
        })
        .await
    }

    pub async fn put(&self, path: &str, value: &Value) -> Result<()> {
        // The admin API restarts with each change, and may drop a connection.
        eventually("Caddy to take a change", || async {
            send(self.admin, "PUT", path, &value.to_string()).await
        })
        .await;
        Ok(())
    }

    /// How many requests with this method Caddy itself has logged for its admin API.
    pub fn requests(&self, method: &str) -> usize {
        let (log, method) = (self.daemon.log(), format!(r#""method":"{method}""#));
        log.lines().filter(|line| line.contains("admin.api") && line.contains(&method)).count()
    }

    /// Waits until a request gets this answer: a backend's name, or a status other than 200.
    pub async fn until(&self, host: &str, path: &str, expected: &str) {
        eventually(&format!("{host}{path} to reach {expected}"), || async {
            let answer = get(self.http, host, path).await?;
            ensure!(answer == expected, "{answer}");
            Ok(())
        })
        .await;
    }
}

/// Below the ports that the kernel hands out, and above those of the testkit.
pub fn free_address() -> Result<SocketAddr> {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..2_000).into());
    let address = |_| (Ipv4Addr::LOCALHOST, 30_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 2_700);
    let listener = (0..2_700).map(address).find_map(|address| TcpListener::bind(address).ok());
    Ok(listener.context("no port is free")?.local_addr()?)
}

/// The API server refuses endpoints on loopback, where the backends are.
pub fn to_loopback(_: IpAddr) -> IpAddr {
    Ipv4Addr::LOCALHOST.into()
}
