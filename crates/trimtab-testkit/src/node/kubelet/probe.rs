//! Startup, readiness and liveness probes.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Stdio,
    slice,
    time::Duration,
};

use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    api::core::v1::{Container, HTTPGetAction, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    env::{Env, expand},
    support::loopback,
};
use crate::{
    BoxError,
    node::{network::port_number, sandbox::Exec},
};

/// The first pause between the probes of a container that is coming up.
const EAGER: Duration = Duration::from_millis(20);

pub(super) struct Prober<'a> {
    pub(super) container: &'a Container,
    pub(super) ip: Ipv4Addr,
    pub(super) exec: &'a Exec,
    pub(super) started_at: Instant,
}

pub(super) fn seconds(value: impl Into<i64>) -> Duration {
    // The bound keeps a sum with an `Instant` from overflowing.
    Duration::from_secs(value.into().clamp(0, i32::MAX.into()).unsigned_abs())
}

fn period(probe: &Probe) -> Duration {
    seconds(probe.period_seconds.unwrap_or(10))
}

impl Prober<'_> {
    /// Probes until the container has to be restarted, and returns the reason. `report` is told
    /// whether the started container is ready.
    pub(super) async fn run(&self, report: impl Fn(bool)) -> &'static str {
        if let Some(probe) = &self.container.startup_probe {
            self.initial_delay(probe).await;
            // Counted in time, since the probes come faster than the period.
            let allowed = period(probe).saturating_mul(threshold(probe, false));
            if timeout(allowed, self.until(probe, true, EAGER)).await.is_err() {
                return "the container failed its startup probe";
            }
        }
        report(self.container.readiness_probe.is_none());
        let readiness = async {
            let Some(probe) = &self.container.readiness_probe else { return };
            self.initial_delay(probe).await;
            self.until(probe, true, EAGER).await;
            let mut ready = true;
            loop {
                report(ready);
                ready = !ready;
                sleep(period(probe)).await;
                self.until(probe, ready, period(probe)).await;
            }
        };
        let liveness = async {
            let Some(probe) = &self.container.liveness_probe else { return Ok(()) };
            tokio::join!(self.initial_delay(probe), sleep(period(probe)));
            self.until(probe, false, period(probe)).await;
            Err("the container failed its liveness probe")
        };
        match tokio::try_join!(futures::FutureExt::map(readiness, Ok), liveness) {
            Err(reason) => reason,
            Ok(_) => std::future::pending().await,
        }
    }

    async fn initial_delay(&self, probe: &Probe) {
        sleep_until(self.started_at + seconds(probe.initial_delay_seconds.unwrap_or(0))).await;
    }

    /// Waits for the result `wanted`, as often in a row as the probe asks. After the other result
    /// it pauses for `pause`, which grows to the probe's period.
    async fn until(&self, probe: &Probe, wanted: bool, mut pause: Duration) {
        let mut streak = 0;
        loop {
            let limit = seconds(probe.timeout_seconds.unwrap_or(1));
            let passed = matches!(timeout(limit, self.once(probe, limit)).await, Ok(Ok(true)));
            streak = if passed == wanted { streak + 1 } else { 0 };
            if streak >= threshold(probe, wanted) {
                return;
            }
            sleep(if streak == 0 { pause } else { period(probe) }).await;
            pause = (pause * 3 / 2).min(period(probe));
        }
    }

    async fn once(&self, probe: &Probe, limit: Duration) -> Result<bool, BoxError> {
        if let Some(exec) = &probe.exec {
            // The kubelet expands only the literal values here.
            let variables = self.container.env.iter().flatten().cloned();
            let env: Env = variables.map(|it| (it.name, it.value.unwrap_or_default())).collect();
            let command: Vec<_> =
                exec.command.iter().flatten().map(|it| expand(it, &env)).collect();
            let mut command = self.exec.command(&command, limit)?;
            Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).status().await?.success())
        } else if let Some(socket) = &probe.tcp_socket {
            TcpStream::connect(self.address(socket.host.as_deref(), &socket.port)?).await?;
            Ok(true)
        } else {
            self.get(probe.http_get.as_ref().ok_or("no handler")?).await
        }
    }

    async fn get(&self, get: &HTTPGetAction) -> Result<bool, BoxError> {
        let address = self.address(get.host.as_deref(), &get.port)?;
        let path = get.path.as_deref().unwrap_or_default();
        let mut request =
            http::Request::get(format!("/{}", path.strip_prefix('/').unwrap_or(path)));
        for header in get.http_headers.iter().flatten() {
            request = request.header(&header.name, &header.value);
        }
        let mut request = request.body(Empty::<bytes::Bytes>::new())?;
        request.headers_mut().entry(http::header::HOST).or_insert(address.to_string().parse()?);

        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        // It ends when the sender and the response are dropped.
        tokio::spawn(connection);
        Ok((200..400).contains(&sender.send_request(request).await?.status().as_u16()))
    }

    fn address(&self, host: Option<&str>, port: &IntOrString) -> Result<SocketAddr, BoxError> {
        let port = port_number(port, slice::from_ref(self.container)).ok_or("no such port")?;
        Ok(SocketAddr::new(host.and_then(loopback).unwrap_or(self.ip.into()), port))
    }
}

fn threshold(probe: &Probe, success: bool) -> u32 {
    let threshold = if success { probe.success_threshold } else { probe.failure_threshold };
    threshold.unwrap_or(1).max(1).unsigned_abs()
}
