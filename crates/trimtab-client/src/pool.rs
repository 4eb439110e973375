//! The connections to one server. A short request has an HTTP/1.1 connection to itself while it
//! lasts, and waits if too many are in use. Watches share HTTP/2 connections, and never wait for
//! a short request, nor hold one up.
//!
//! hyper-util's pool cannot bound its connections: it keeps opening one for a request that has
//! since got another. It also does not repeat a read that was sent on a dead idle connection.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header::HOST};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, client::conn::http1};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tower::BoxError;

use crate::{
    dial::{Dialer, Protocol},
    multiplex::Multiplexer,
};

/// A quarter of the 256 descriptors that macOS gives a process.
const MAX_IN_FLIGHT: usize = 64;

/// Less than the server's 90 s, so that it does not close a connection just as that is used.
const MAX_IDLE: Duration = Duration::from_secs(60);

pub(crate) type PooledResponse = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

pub(crate) struct Pool {
    dialer: Dialer,
    in_flight: Arc<Semaphore>,
    /// Each with the time of its last response, whose body may still be arriving.
    connections: Mutex<Vec<(http1::SendRequest<Body>, Instant)>>,
    watches: Multiplexer,
}

impl Pool {
    pub(crate) fn new(dialer: Dialer) -> Self {
        let (connections, watches) = Default::default();
        Self { dialer, in_flight: Semaphore::new(MAX_IN_FLIGHT).into(), connections, watches }
    }

    /// `request` has an absolute URL.
    pub(crate) async fn send(&self, request: Request<Body>) -> Result<PooledResponse, BoxError> {
        let is_watch = has_flag(request.uri(), "watch");
        if is_watch && let Some(stream) = self.watches.reserve(&self.dialer).await? {
            let (response, connection) = stream.send(request).await?;
            return Ok(with_guard(response, connection));
        }
        // A leader whose renewal waited behind slow requests would lose its Lease.
        let is_lease = request.uri().path().contains("/apis/coordination.k8s.io/")
            && request.uri().path().contains("/leases/");
        let permit = match is_watch || is_lease || has_flag(request.uri(), "follow") {
            true => None,
            false => Some(self.in_flight.clone().acquire_owned().await?),
        };
        Ok(with_guard(self.exchange(to_origin_form(request)?).await?, permit))
    }

    async fn exchange(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let mut idle = self.take_idle();
        loop {
            let is_reused = idle.is_some();
            let mut sender = match idle.take() {
                Some(sender) => sender,
                None => self.open().await?,
            };
            let copy = (request.method() == Method::GET).then(|| try_clone(&request)).flatten();
            match sender.try_send_request(request).await {
                Ok(response) => {
                    self.connections.lock().push((sender, Instant::now()));
                    return Ok(response);
                }
                // The connection had died while idle. A write that may have arrived is not repeated.
                Err(mut error) => match error.take_message().or(copy).filter(|_| is_reused) {
                    Some(unanswered) => request = unanswered,
                    None => return Err(error.into_error().into()),
                },
            }
        }
    }

    fn take_idle(&self) -> Option<http1::SendRequest<Body>> {
        let mut connections = self.connections.lock();
        connections.retain(|(sender, used)| !sender.is_closed() && used.elapsed() < MAX_IDLE);
        let newest = connections.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(connections.remove(newest).0)
    }

    async fn open(&self) -> Result<http1::SendRequest<Body>, BoxError> {
        let (stream, _) = self.dialer.dial(Protocol::Http1).await?;
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }
}

fn has_flag(url: &Uri, flag: &str) -> bool {
    let mut pairs = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    pairs.any(|(name, value)| name == flag && matches!(&*value, "true" | "1"))
}

fn to_origin_form(mut request: Request<Body>) -> Result<Request<Body>, BoxError> {
    let url = std::mem::take(request.uri_mut()).into_parts();
    if let Some(authority) = url.authority {
        request.headers_mut().entry(HOST).or_insert(HeaderValue::from_str(authority.as_str())?);
    }
    *request.uri_mut() = url.path_and_query.map(Uri::from).unwrap_or_default();
    Ok(request)
}

/// `None` if the body is a stream.
pub(crate) fn try_clone(request: &Request<Body>) -> Option<Request<Body>> {
    let mut copy = Request::new(request.body().try_clone()?);
    copy.method_mut().clone_from(request.method());
    copy.uri_mut().clone_from(request.uri());
    copy.headers_mut().clone_from(request.headers());
    Some(copy)
}

/// Keeps `guard` until the body is dropped.
fn with_guard(response: Response<Incoming>, guard: impl Send + 'static) -> PooledResponse {
    response.map(|body| {
        let keep = move |error| {
            let _guard = &guard;
            error
        };
        body.map_err(keep).boxed_unsync()
    })
}
