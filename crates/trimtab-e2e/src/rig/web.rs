//! Backends, and clients to reach them with.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{client::conn::http1::SendRequest, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

/// A web server that answers with its name.
pub struct Backend {
    pub port: u16,
    _server: AbortOnDropHandle<()>,
}

impl Backend {
    pub async fn start(name: &str) -> Result<Self> {
        let (listener, name) =
            (TcpListener::bind("127.0.0.1:0").await?, Bytes::from(name.to_owned()));
        let port = listener.local_addr()?.port();
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let name = name.clone();
                let answer = move |_| {
                    std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(name.clone()))))
                };
                tokio::spawn(
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service_fn(answer)),
                );
            }
        });
        Ok(Self { port, _server: AbortOnDropHandle::new(server) })
    }
}

/// One connection.
pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        Self::over(TcpStream::connect(address).await?).await
    }

    /// Trusts only `certificate`.
    pub async fn connect_tls(address: SocketAddr, certificate: &str, host: &str) -> Result<Self> {
        Self::over(tls_stream(address, certificate, host).await?).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        let (sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// The body, or the status if that is not 200.
    pub async fn get(&mut self, host: &str, path: &str) -> Result<String> {
        let (status, body) = self.send("GET", host, path, "").await?;
        Ok(if status == StatusCode::OK { body } else { status.as_str().to_owned() })
    }

    async fn send(
        &mut self,
        method: &str,
        host: &str,
        path: &str,
        body: &str,
    ) -> Result<(StatusCode, String)> {
        let request = Request::builder().method(method).uri(path).header("host", host);
        let request =
            request.header("content-type", "application/json").body(body.to_owned().into())?;
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        Ok((head.status, String::from_utf8(body.collect().await?.to_bytes().into())?))
    }
}

/// Trusts only `certificate`.
pub(super) async fn tls_stream(
    address: SocketAddr,
    certificate: &str,
    host: &str,
) -> Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
    #[allow(deprecated, reason = "kube builds rustls with ring, and this stays on loopback")]
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (connector, stream) =
        (tokio_rustls::TlsConnector::from(Arc::new(config)), TcpStream::connect(address).await?);
    Ok(connector.connect(host.to_owned().try_into()?, stream).await?)
}

pub async fn get(address: SocketAddr, host: &str, path: &str) -> Result<String> {
    Connection::connect(address).await?.get(host, path).await
}

/// As `get`, over TLS.
pub async fn get_tls(
    address: SocketAddr,
    certificate: &str,
    host: &str,
    path: &str,
) -> Result<String> {
    Connection::connect_tls(address, certificate, host).await?.get(host, path).await
}

/// A request that must succeed.
pub async fn send(address: SocketAddr, method: &str, path: &str, body: &str) -> Result<String> {
    let (status, body) =
        Connection::connect(address).await?.send(method, &address.to_string(), path, body).await?;
    ensure!(status.is_success(), "{status}: {body}");
    Ok(body)
}
