//! Sends spans by OTLP over HTTP, as the `OTEL_*` variables say.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry::{Key, trace::TracerProvider};
use opentelemetry_http::{HttpClient, HttpError, hyper::HyperClient};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tokio::runtime::Handle;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets};

use super::logging::BoxedLayer;
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A receiver that is down must not use up the Pod's grace period.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Traces(SdkTracerProvider);

impl Traces {
    /// `None` unless the variables ask for traces.
    pub(super) fn from_env(operator: &str) -> Result<Option<Self>> {
        let is_set_to = |name, value| var(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        let is_asked_for = match var("OTEL_TRACES_EXPORTER") {
            Some(exporters) => exporters.split(',').any(|it| it.trim() == "otlp"),
            None => otlp_var("ENDPOINT").is_some(),
        };
        if !is_asked_for || is_set_to("OTEL_SDK_DISABLED", "true") {
            return Ok(None);
        }
        if let Some(protocol) = otlp_var("PROTOCOL").filter(|it| it != "http/protobuf") {
            return Err(Error::permanent(format!(
                "the protocol {protocol:?} is not supported; set OTEL_EXPORTER_OTLP_PROTOCOL to \
                 http/protobuf, which receivers usually take on port 4318"
            )));
        }
        let exporter = SpanExporter::builder().with_http().with_http_client(Client::new()?);
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.build().map_err(Error::permanent)?)
            .with_resource(resource(operator));
        Ok(Some(Self(provider.build())))
    }

    /// It takes trimtab's spans and the program's, whatever `RUST_LOG` says. Those of the libraries
    /// below are left out, since their messages can quote an object.
    pub(super) fn layer(&self) -> BoxedLayer {
        let libraries = ["h2", "hyper", "kube", "opentelemetry", "rustls", "tower"];
        let filter = Targets::new()
            .with_default(Level::INFO)
            .with_target("trimtab_controller::spans", Level::DEBUG)
            .with_targets(libraries.map(|name| (name, None::<Level>)));
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("trimtab"));
        layer.with_location(false).with_threads(false).with_filter(filter).boxed()
    }

    /// Sends the spans that are left.
    pub(super) async fn flush(self) {
        let flush = move || self.0.shutdown_with_timeout(FLUSH_TIMEOUT);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!("cannot send the last spans: {error}");
        }
    }
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn otlp_var(suffix: &str) -> Option<String> {
    var(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
        .or_else(|| var(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
}

/// The service is named after the operator, unless a variable names it.
fn resource(operator: &str) -> Resource {
    let given = Resource::builder().build();
    match given.get(&Key::new("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => given,
        _ => Resource::builder().with_service_name(operator.to_owned()).build(),
    }
}

/// The exporter has a thread of its own, and hyper needs Tokio.
#[derive(Debug)]
struct Client(HyperClient<HttpsConnector<HttpConnector>>, Handle);

impl Client {
    fn new() -> Result<Self> {
        #[allow(deprecated, reason = "kube builds rustls with ring")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = HttpsConnectorBuilder::new();
        // An image without root certificates can still send to a plain HTTP receiver.
        let builder = if otlp_var("ENDPOINT").is_some_and(|it| it.starts_with("https:")) {
            builder.with_provider_and_platform_verifier(provider)?
        } else {
            let config = rustls::ClientConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(rustls::RootCertStore::empty());
            builder.with_tls_config(config.with_no_client_auth())
        };
        let milliseconds = otlp_var("TIMEOUT").and_then(|it| it.parse().ok());
        let timeout = milliseconds.map_or(TIMEOUT, Duration::from_millis);
        let connector = builder.https_or_http().enable_http1().build();
        Ok(Self(HyperClient::new(connector, timeout, None), Handle::current()))
    }
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let client = self.0.clone();
        self.1.spawn(async move { client.send_bytes(request).await }).await?
    }
}
