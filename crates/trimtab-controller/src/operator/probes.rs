//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::env::Env;

/// Past this, the oldest connection is closed, so that idle ones cannot hold up a probe.
const MOST_CONNECTIONS: usize = 128;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn serve(
    listener: Option<TcpListener>,
    ready: Arc<[Arc<AtomicBool>]>,
    env: &Env,
) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    if let Ok(address) = listener.local_addr() {
        tracing::info!("serving probes and metrics on {address}");
    }
    let mut connections = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (ready, env) = (ready.clone(), env.clone());
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &ready, &env)))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.retain(|open: &AbortOnDropHandle<_>| !open.is_finished());
        if connections.len() == MOST_CONNECTIONS {
            connections.pop_front();
        }
        let connection = tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
        connections.push_back(AbortOnDropHandle::new(connection));
        // Lets it be answered before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

fn answer(path: &str, ready: &[Arc<AtomicBool>], env: &Env) -> Response<Full<Bytes>> {
    let (status, body) = match path {
        "/readyz" if !ready.iter().all(|ready| ready.load(Ordering::Relaxed)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready; see the log\n".to_owned())
        }
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".to_owned()),
        "/metrics" => match env.metrics.encode() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
    response
}
