//! The subscriber of an operator's command line.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing_subscriber::{EnvFilter, Layer, Registry, prelude::*};

pub(super) type BoxedLayer = Box<dyn Layer<Registry> + Send + Sync>;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// Logs to standard error, at `level` unless `RUST_LOG` is set. Returns `false`, and changes
/// nothing, if the program has a subscriber of its own.
pub(super) fn start(format: LogFormat, level: &str, traces: Option<BoxedLayer>) -> bool {
    // These two log the failures that we report, without the cause or the remedy.
    let default = format!("{level},kube_client::client::builder=off,kube_runtime::watcher=off");
    // h2 logs every frame.
    let default = default + ",h2=off";
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(colour);
    let log = match format {
        LogFormat::Text => log.with_target(false).with_filter(filter).boxed(),
        LogFormat::Json => log.json().flatten_event(true).with_filter(filter).boxed(),
    };
    let layers = Vec::from_iter([log].into_iter().chain(traces));
    tracing_subscriber::registry().with(layers).try_init().is_ok()
}
