//! The layer through which every request of an operator goes. It lets a write pass only while the
//! process has the authority for it, however long the code behind the write has been asleep.

use std::sync::{Arc, OnceLock};

use http::{Method, Request, Response, StatusCode};
use kube::{Client, client::Body, core::Status};
use tokio::{sync::watch, time::Instant};
use trimtab_client::internal::SharedInterceptor;

use crate::{
    metrics::{Metrics, REQUESTS},
    spans,
};

#[derive(Clone, Copy, PartialEq)]
enum Authority {
    None,
    Until(Instant),
    Unlimited,
}

#[derive(Clone)]
pub(crate) struct Gate {
    authority: watch::Sender<Authority>,
    /// Set in a test whose client brings one.
    interceptor: Arc<OnceLock<SharedInterceptor>>,
}

pub(crate) struct CloseOnDrop(Gate);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Gate {
    pub(crate) fn closed() -> Self {
        Self { authority: watch::Sender::new(Authority::None), interceptor: Arc::default() }
    }

    /// For what no Lease governs.
    pub(crate) fn opened() -> Self {
        let gate = Self::closed();
        gate.open(None);
        gate
    }

    pub(crate) fn open(&self, until: Option<Instant>) {
        self.authority.send_replace(until.map_or(Authority::Unlimited, Authority::Until));
    }

    pub(crate) fn close(&self) {
        self.authority.send_replace(Authority::None);
    }

    pub(crate) fn close_on_drop(&self) -> CloseOnDrop {
        CloseOnDrop(self.clone())
    }

    /// Completes once the process may not write.
    pub(crate) async fn shut(&self) {
        let mut authority = self.authority.subscribe();
        loop {
            let now = *authority.borrow_and_update();
            match now {
                Authority::Unlimited => drop(authority.changed().await),
                Authority::Until(end) if Instant::now() < end => {
                    drop(tokio::time::timeout_at(end, authority.changed()).await)
                }
                _ => return,
            }
        }
    }

    pub(crate) fn interceptor(&self) -> Option<&SharedInterceptor> {
        self.interceptor.get()
    }

    pub(crate) fn guard(&self, client: Client, metrics: Arc<Metrics>) -> Client {
        let (gate, namespace) = (self.clone(), client.default_namespace().to_owned());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (gate, client, metrics) = (gate.clone(), client.clone(), metrics.clone());
            async move {
                let (method, is_write) = (request.method().clone(), is_write(&request));
                let span = spans::request(&method, request.uri().path());
                // Also while it is under way: the client below may be waiting for a connection.
                let response = tokio::select! {
                    biased;
                    () = gate.shut(), if is_write => return Ok(refusal()),
                    response = client.send(request) => response,
                };
                if let Some(found) = response.as_ref().ok().and_then(|it| it.extensions().get()) {
                    gate.interceptor.get_or_init(|| SharedInterceptor::clone(found));
                }
                let status = response.as_ref().ok().map(Response::status);
                spans::end_request(&span, status);
                let code = status.as_ref().map_or("<error>", StatusCode::as_str);
                metrics.counter(REQUESTS, &[("code", code), ("method", method.as_str())]).inc();
                response
            }
        });
        Client::new(service, namespace)
    }
}

fn is_write(request: &Request<Body>) -> bool {
    let is_dry_run =
        request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "dryRun=All"));
    // A delete with a body takes its options from there, and ignores the query.
    *request.method() == Method::DELETE || !(request.method().is_safe() || is_dry_run)
}

fn refusal() -> Response<Body> {
    let status = Status::failure(
        "this process may not write: it is planning, or does not lead",
        "Forbidden",
    );
    let mut response =
        Response::new(serde_json::to_vec(&status.with_code(403)).unwrap_or_default().into());
    *response.status_mut() = StatusCode::FORBIDDEN;
    response
}
