//! HTTP/2 connections that watches share. hyper's own pool keeps a single one, on which every
//! watch beyond the server's limit of streams would wait for ever.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tower::BoxError;

use crate::dial::{Dialer, Protocol, Stream};

/// What kube-apiserver allows by default.
const MAX_STREAMS: usize = 100;

/// The connection's window has room for that of every stream, so that a watch that nobody reads
/// holds up no other.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 2 * MAX_STREAMS as u32 * STREAM_WINDOW;

/// client-go's times for noticing a dead connection.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// How long other watches wait for the first answer on a new connection. By then the server has
/// said how many streams it allows.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Multiplexer(Arc<tokio::sync::Mutex<State>>);

#[derive(Default)]
struct State {
    connections: Vec<Arc<SharedConnection>>,
    is_http1_only: bool,
}

/// One connection. Each open stream holds a reference to it, and [`State`] holds one more.
pub(crate) struct SharedConnection {
    sender: http2::SendRequest<Body>,
    /// Weak, so that requests fail once the connection's task has ended.
    driver: Weak<Mutex<http2::Connection<Stream, Body, TokioExecutor>>>,
}

impl SharedConnection {
    fn max_streams(&self) -> usize {
        let allowed = self.driver.upgrade().map_or(0, |it| it.lock().current_max_send_streams());
        allowed.min(MAX_STREAMS)
    }
}

/// The right to one stream.
pub(crate) struct Reservation {
    connection: Arc<SharedConnection>,
    /// The first stream of a connection keeps the lock until the server's stream limit is known.
    state: Option<OwnedMutexGuard<State>>,
}

impl Multiplexer {
    /// `None` if the server does not speak HTTP/2.
    pub(crate) async fn reserve(&self, dialer: &Dialer) -> Result<Option<Reservation>, BoxError> {
        let mut state = self.0.clone().lock_owned().await;
        if state.is_http1_only {
            return Ok(None);
        }
        state.connections.retain(|it| !it.sender.is_closed());
        let has_room = |it: &&Arc<SharedConnection>| Arc::strong_count(it) <= it.max_streams();
        if let Some(connection) = state.connections.iter().find(has_room).cloned() {
            return Ok(Some(Reservation { connection, state: None }));
        }
        let (stream, Protocol::Http2) = dialer.dial(Protocol::Http2).await? else {
            state.is_http1_only = true;
            return Ok(None);
        };
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_max_send_streams(1)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(stream)
            .await?;
        let driver = Arc::new(Mutex::new(driver));
        let connection = Arc::new(SharedConnection { sender, driver: Arc::downgrade(&driver) });
        tokio::spawn(poll_fn(move |cx| Pin::new(&mut *driver.lock()).poll(cx)));
        state.connections.push(connection.clone());
        Ok(Some(Reservation { connection, state: Some(state) }))
    }
}

impl Reservation {
    /// The stream counts as in use until the returned reference to its connection is dropped.
    pub(crate) async fn send(
        self,
        request: Request<Body>,
    ) -> Result<(Response<Incoming>, Arc<SharedConnection>), BoxError> {
        let Self { connection, state } = self;
        let mut response = pin!(connection.sender.clone().send_request(request));
        let early = tokio::time::timeout(SETTINGS_TIMEOUT, &mut response).await;
        drop(state);
        let response = match early {
            Ok(response) => response,
            Err(_) => response.await,
        };
        Ok((response?, connection))
    }
}
