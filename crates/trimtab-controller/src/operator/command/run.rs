//! `run`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::Args;

#[cfg(feature = "otlp")]
use super::traces::Traces;
use super::{
    ScopeArgs, WEBHOOKS,
    logging::{self, LogFormat},
};
use crate::{Error, Operator, Result, rollout::Budget, server::WebhookFlags};

#[derive(Debug, Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "TRIMTAB_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How many passes each controller runs at once [default: 16]
    #[arg(long, env = "TRIMTAB_CONCURRENCY")]
    concurrency: Option<usize>,
    /// How often a parent is checked when nothing calls for it [default: 1h]
    #[arg(long, env = "TRIMTAB_RESYNC", value_parser = humantime::parse_duration)]
    resync: Option<Duration>,
    /// Whether to hold a Lease before working [default: true]
    #[arg(long, env = "TRIMTAB_LEADER_ELECT", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,
    /// How long standbys wait for a silent leader [default: 15s]
    #[arg(long, env = "TRIMTAB_LEASE_DURATION", value_parser = humantime::parse_duration)]
    lease_duration: Option<Duration>,
    /// Where the Lease is [default: the client's namespace]
    #[arg(long, env = "TRIMTAB_LEASE_NAMESPACE")]
    lease_namespace: Option<String>,
    /// Pace the restarts that this build causes: so many parents at a time, or a share such as 10%
    #[arg(long, env = "TRIMTAB_MAX_RESTARTING", value_name = "N|N%", value_parser = parse_budget)]
    max_restarting: Option<Budget>,
    /// How long a parent has to become ready after such a restart [default: 10m]
    #[arg(long, env = "TRIMTAB_RESTART_DEADLINE", value_parser = humantime::parse_duration)]
    restart_deadline: Option<Duration>,
    /// How to write the log; RUST_LOG sets its level
    #[arg(long, env = "TRIMTAB_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
    /// Serve the webhooks here [default: 127.0.0.1, and the port of their URL or 9443]
    #[arg(long, env = "TRIMTAB_WEBHOOK_LISTEN", value_name = "IP:PORT", help_heading = WEBHOOKS)]
    webhook_listen: Option<SocketAddr>,
    /// The URL that `manifests` was given
    #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", help_heading = WEBHOOKS)]
    webhook_url: Option<String>,
    /// Serve tls.crt and tls.key from this folder, and make no certificate
    #[arg(long, env = "TRIMTAB_WEBHOOK_CERT_DIR", value_name = "DIR", help_heading = WEBHOOKS)]
    webhook_cert_dir: Option<PathBuf>,
}

impl Operator {
    #[cfg(not(feature = "otlp"))]
    pub(super) async fn run_command(self, args: RunArgs) -> Result<u8> {
        logging::start(args.log_format, "info", None);
        self.run_with(args).await
    }

    /// A mistake in the settings of the traces does not keep the operator from its work.
    #[cfg(feature = "otlp")]
    pub(super) async fn run_command(self, args: RunArgs) -> Result<u8> {
        let traces = Traces::from_env(&self.name);
        let layer = traces.as_ref().ok().and_then(Option::as_ref).map(Traces::layer);
        let is_ours = logging::start(args.log_format, "info", layer);
        let traces = traces.inspect_err(|error| tracing::error!("sending no traces: {error}"));
        let traces = traces.ok().flatten();
        if traces.is_some() && !is_ours {
            tracing::warn!(
                "sending no traces: the program has a subscriber of its own; add the exporter to that"
            );
        }
        let result = self.run_with(args).await;
        if let Some(traces) = traces {
            traces.flush().await;
        }
        result
    }

    async fn run_with(self, args: RunArgs) -> Result<u8> {
        let mut operator = self.scoped(args.scope);
        operator.concurrency = args.concurrency.unwrap_or(operator.concurrency);
        operator.resync = args.resync.unwrap_or(operator.resync);
        operator.elect = args.leader_elect.unwrap_or(operator.elect);
        operator.lease_duration = args.lease_duration.unwrap_or(operator.lease_duration);
        operator.lease_namespace = args.lease_namespace.or(operator.lease_namespace);
        operator.budget = args.max_restarting.or(operator.budget);
        operator.restart_deadline = args.restart_deadline.unwrap_or(operator.restart_deadline);
        operator.webhook_flags = WebhookFlags {
            listen: args.webhook_listen,
            url: args.webhook_url,
            cert_dir: args.webhook_cert_dir,
            certificate: None,
        };
        if let Some(address) = args.listen {
            let listener = tokio::net::TcpListener::bind(address).await;
            let explain = |error| {
                Error::permanent(format!(
                    "cannot listen on {address}: {error}; choose another --listen"
                ))
            };
            operator.listener = Some(listener.map_err(explain)?);
        }
        operator.run(signal()?).await.map(|()| 0)
    }
}

fn parse_budget(text: &str) -> Result<Budget, &'static str> {
    let budget = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(Budget::Percent),
        None => text.parse().map(Budget::Parents),
    };
    budget.ok().filter(|it| it.is_valid()).ok_or("write a number from 1 up, or 1% to 100%")
}

#[cfg(unix)]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(not(unix))]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or(()) })
}
