//! The HTTPS server: connections, their bounds, and its shutdown.

use std::{collections::VecDeque, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use trimtab_controller::Result;

use crate::{
    certificates::{Current, provider},
    routes::Routes,
};

/// Past this, the oldest connection is closed once its request has been answered. Past twice as
/// many, new ones wait.
const MOST_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The API server closes an idle connection after 90 seconds. If we closed it first, a request
/// that it was just sending would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Https {
    listener: TcpListener,
    tls: TlsAcceptor,
    routes: Arc<Routes>,
    is_leaving: CancellationToken,
}

impl Https {
    pub(crate) fn new(
        listener: TcpListener,
        current: Arc<Current>,
        routes: Routes,
    ) -> Result<Self> {
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let tls = Arc::new(config.with_no_client_auth().with_cert_resolver(current)).into();
        Ok(Self { listener, tls, routes: routes.into(), is_leaving: CancellationToken::new() })
    }

    /// Each answer from now on closes its connection, which moves the API server to other replicas.
    pub(crate) fn stop_keeping_alive(&self) {
        self.is_leaving.cancel();
    }

    /// Accepts connections until `end`, and then answers the requests that are under way.
    pub(crate) async fn serve_until(&self, end: impl Future<Output = ()>) {
        let (mut end, mut tasks) = (pin!(end), JoinSet::new());
        let mut open = VecDeque::<CancellationToken>::new();
        loop {
            let accepted = tokio::select! {
                () = &mut end => break,
                Some(_) = tasks.join_next() => continue,
                accepted = self.listener.accept(), if tasks.len() < 2 * MOST_CONNECTIONS => accepted,
            };
            let Ok((stream, _)) = accepted else {
                // Out of file descriptors, most likely.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|close| !close.is_cancelled());
            if let Some(oldest) = open.front().filter(|_| open.len() == MOST_CONNECTIONS) {
                oldest.cancel();
            }
            let close = CancellationToken::new();
            tasks.spawn(self.connection(stream, close.clone()));
            open.push_back(close);
        }
        open.iter().for_each(CancellationToken::cancel);
        while tasks.join_next().await.is_some() {}
    }

    fn connection(
        &self,
        stream: TcpStream,
        close: CancellationToken,
    ) -> impl Future<Output = ()> + use<> {
        let _ = stream.set_nodelay(true);
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream));
        let (routes, is_leaving) = (self.routes.clone(), self.is_leaving.clone());
        async move {
            let _closed_on_drop = close.clone().drop_guard();
            let Some(Ok(Ok(stream))) = close.run_until_cancelled(handshake).await else { return };
            let service = service_fn(|request| async {
                let mut response = routes.answer(request).await;
                if is_leaving.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(64 << 10);
            let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
            if close.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(routes.timeout, connection).await;
            }
        }
    }
}
