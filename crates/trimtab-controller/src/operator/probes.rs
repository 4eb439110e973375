//! `/healthz`, `/readyz` and `/metrics`.

use std::{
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
use tokio::{net::TcpListener, task::JoinSet};

use crate::Env;

const MOST_CONNECTIONS: usize = 64;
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
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => accepted,
        };
        let Ok((stream, _)) = accepted else {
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
        connections.spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
    }
}

fn answer(path: &str, ready: &[Arc<AtomicBool>], env: &Env) -> Response<Full<Bytes>> {
    let (status, body) = match path {
        "/readyz" if !ready.iter().all(|ready| ready.load(Ordering::Relaxed)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "the caches are not warm; see the log\n".to_owned())
        }
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".to_owned()),
        "/metrics" => {
            let mut text = String::new();
            let encoded = prometheus_text::encode(&mut text, &env.metrics.registry.lock());
            (encoded.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK), text)
        }
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
    response
}
