//! Opens a connection: TCP, then the proxy's tunnel, then TLS.

use std::{io, sync::Arc, time::Duration};

use futures::FutureExt;
use http::Uri;
use hyper::rt::{Read, Write};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::Config;
use rustls::{ClientConfig, pki_types::ServerName, sign::CertifiedKey};
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use crate::{
    credentials,
    error::{Error, causes, innermost, is_out_of_descriptors},
    proxy::Proxy,
    tls,
    url::{host, is_https},
};

const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

#[derive(Clone)]
pub(crate) struct Dialer {
    server: Uri,
    /// What the server's certificate must be valid for.
    name: String,
    tcp: TimeoutConnector<HttpConnector>,
    proxy: Option<Proxy>,
    tls: Option<ClientConfig>,
    timeout: Duration,
}

impl Dialer {
    pub(crate) fn new(
        config: &Config,
        proxy: Option<Proxy>,
        certificate: Option<&Arc<CertifiedKey>>,
    ) -> Result<Self, String> {
        let server = config.cluster_url.clone();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // It is shared among the addresses of a name, so that a dead one does not use it all up.
        tcp.set_connect_timeout(config.connect_timeout);
        let mut tcp = TimeoutConnector::new(tcp);
        tcp.set_read_timeout(config.read_timeout);
        tcp.set_write_timeout(config.write_timeout);
        tcp.set_reset_reader_on_write(config.reset_reader_on_write);
        let needs_tls = is_https(&server) || proxy.as_ref().is_some_and(|it| is_https(&it.url));
        Ok(Self {
            name: config.tls_server_name.clone().unwrap_or_else(|| host(&server).into()),
            tls: needs_tls.then(|| tls::configure(config, certificate)).transpose()?,
            timeout: config.connect_timeout.unwrap_or(Duration::MAX),
            server,
            tcp,
            proxy,
        })
    }

    /// Returns the protocol that the server agreed to, which may be less than `wanted`.
    pub(crate) async fn dial(&self, wanted: Protocol) -> Result<(Stream, Protocol), BoxError> {
        let dial = async {
            let stream = match &self.proxy {
                Some(proxy) => {
                    self.tunnel(proxy).await.map_err(|error| proxy_error(proxy, &*error))?
                }
                None => self.tcp(self.server.clone()).await?,
            };
            self.secure(stream, &self.server, &self.name, wanted).await
        };
        tokio::time::timeout(self.timeout, dial).await.unwrap_or_else(|_| {
            let late = io::Error::new(io::ErrorKind::TimedOut, "the connection timed out");
            Err(match &self.proxy {
                Some(proxy) => proxy_error(proxy, &late).into(),
                None => late.into(),
            })
        })
    }

    async fn tcp(&self, url: Uri) -> Result<Stream, BoxError> {
        match self.tcp.clone().oneshot(url).boxed().await {
            Ok(stream) => Ok(Box::new(stream)),
            // Without a descriptor, the resolver may report that it does not know the name.
            Err(error) => Err(match std::fs::File::open("/dev/null") {
                Err(exhausted) if is_out_of_descriptors(&exhausted) => exhausted.into(),
                _ => error,
            }),
        }
    }

    async fn tunnel(&self, proxy: &Proxy) -> Result<Stream, BoxError> {
        let (url, server) = (proxy.url.clone(), self.server.clone());
        let stream = self.tcp(url.clone()).await?;
        let mut stream = Some(self.secure(stream, &url, host(&url), Protocol::Http1).await?.0);
        let opened = service_fn(move |_: Uri| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        if url.scheme_str() == Some("socks5") {
            let mut socks = SocksV5::new(url, opened);
            if let Some((user, password)) = proxy.login.clone() {
                socks = socks.with_auth(user, password);
            }
            return Ok(socks.oneshot(server).boxed().await?);
        }
        let mut tunnel = Tunnel::new(url, opened);
        if let Some((user, password)) = &proxy.login {
            tunnel = tunnel.with_auth(credentials::basic(user, password)?);
        }
        Ok(tunnel.oneshot(server).boxed().await?)
    }

    /// Adds TLS if `url` asks for it.
    async fn secure(
        &self,
        stream: Stream,
        url: &Uri,
        name: &str,
        wanted: Protocol,
    ) -> Result<(Stream, Protocol), BoxError> {
        let Some(mut config) = self.tls.clone().filter(|_| is_https(url)) else {
            return Ok((stream, Protocol::Http1));
        };
        if wanted == Protocol::Http2 {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        }
        let refusal = |fault| Error::Connect(format!("cannot connect to {url}: {fault}"));
        let expected = ServerName::try_from(name.to_owned()).map_err(|_| {
            refusal(format!("{name:?} is not a valid host name; correct it or tls-server-name"))
        })?;
        let handshake =
            TlsConnector::from(Arc::new(config)).connect(expected, TokioIo::new(stream));
        let stream = handshake.await.map_err(|error| {
            let fault = causes(&error).find_map(|cause| tls::explain(cause.downcast_ref()?, name));
            fault.map_or_else(|| BoxError::from(error), |fault| refusal(fault).into())
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let agreed = if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
        Ok((Box::new(TokioIo::new(stream)), agreed))
    }
}

fn proxy_error(proxy: &Proxy, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::behind(error).unwrap_or_else(|| {
        Error::Connect(format!(
            "cannot connect through {proxy}: {}; check the address and the login in {}, and \
             that the proxy can reach the server",
            innermost(error),
            proxy.setting
        ))
    })
}
