//! What stands between the command and the API server. All listen on loopback.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A certificate authority.
pub(super) struct Authority(pub(super) CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// A certificate for 127.0.0.1 and for an administrator, and its key.
    pub(super) fn issue(&self) -> Result<(rcgen::Certificate, KeyPair)> {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()])?;
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?, key))
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        let (certificate, key) = self.issue()?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[allow(deprecated, reason = "kube builds rustls with ring, and this stays on loopback")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into());
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(config.with_single_cert(vec![certificate.der().clone()], key)?).into())
    }
}

/// Stops when it is dropped.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    _task: JoinSet<()>,
}

impl Server {
    /// Gives each connection to `serve`, with TLS if there is an authority.
    pub(super) async fn start<F: Future<Output = Result<()>> + Send + 'static>(
        tls: Option<&Authority>,
        serve: impl Fn(Box<dyn Io>) -> F + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, tls) = (listener.local_addr()?, tls.map(Authority::acceptor).transpose()?);
        let (mut task, serve) = (JoinSet::new(), Arc::new(serve));
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, serve) = (tls.clone(), serve.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    let stream: Box<dyn Io> = match tls {
                        Some(tls) => Box::new(tls.accept(stream).await?),
                        None => Box::new(stream),
                    };
                    serve(stream).await
                });
            }
        });
        Ok(Self { address, _task: task })
    }

    /// Speaks HTTP/1.1. What `answer` does not answer goes to `cluster`, under that client's name.
    pub(super) async fn http(
        tls: Option<&Authority>,
        cluster: Client,
        answer: impl Fn(&Request<Vec<u8>>) -> Option<Response<Body>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let answer = Arc::new(answer);
        let service = service_fn(move |request: Request<Incoming>| {
            let (answer, cluster) = (answer.clone(), cluster.clone());
            async move {
                let (head, body) = request.into_parts();
                let mut request =
                    Request::from_parts(head, body.collect().await?.to_bytes().to_vec());
                if let Some(response) = answer(&request) {
                    return anyhow::Ok(response);
                }
                request.headers_mut().remove("authorization");
                Ok(cluster.send(request.map(Body::from)).await?)
            }
        });
        Self::start(tls, move |stream| {
            let served =
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone());
            async { Ok(served.await?) }
        })
        .await
    }
}

pub(super) fn response(code: u16, retry_after: Option<&str>, body: &str) -> Option<Response<Body>> {
    let mut response = Response::builder().status(code);
    if let Some(seconds) = retry_after {
        response = response.header("retry-after", seconds);
    }
    response.body(body.as_bytes().to_vec().into()).ok()
}
