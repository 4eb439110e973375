//! Puts a tap between other processes and the API server.

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Error, Result};
use http::Request;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Passes requests on to `client`, and writes a kubeconfig that leads here. Where the client
/// fails, the connection breaks.
pub(crate) async fn serve(client: Client, kubeconfig: &Path) -> Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let context =
        json!({"cluster": "soak", "user": "soak", "namespace": client.default_namespace()});
    let server = format!("http://{}", listener.local_addr()?);
    let config = json!({
        "current-context": "soak",
        "contexts": [{"name": "soak", "context": context}],
        "clusters": [{"name": "soak", "cluster": {"server": server}}],
        "users": [{"name": "soak", "user": {}}],
    });
    std::fs::write(kubeconfig, config.to_string())?;

    let forward = move |request: Request<Incoming>| {
        let client = client.clone();
        async move {
            let (mut parts, body) = request.into_parts();
            parts.headers.remove(http::header::HOST);
            let body = body.collect().await?.to_bytes();
            Ok::<_, Error>(client.send(Request::from_parts(parts, body.into())).await?)
        }
    };
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let (stream, service) = (TokioIo::new(stream), service_fn(forward.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(stream, service));
        }
    })))
}
