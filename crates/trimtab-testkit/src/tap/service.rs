//! The way of one request through a tap.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::TryStreamExt;
use http::{Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tower::BoxError;
use trimtab_client::internal::SharedInterceptor;

use super::{
    Fault, Injected, Request, Verb, fault::status_object, outside::OutsideCalls, state::State,
    watch,
};

type Answer = Response<UnsyncBoxBody<Bytes, kube::Error>>;

pub(super) async fn call(
    state: Arc<Mutex<State>>,
    server: Client,
    sent: http::Request<Body>,
) -> Result<Answer, BoxError> {
    let (parts, body) = sent.into_parts();
    let body = body.collect_bytes().await?;
    let sent = http::Request::from_parts(parts, Body::from(body.clone()));
    let request = Request::parse(&sent, &body);

    let admitted = state.lock().admit(&request);
    let send = send(&state, &server, &request, sent);
    let mut response = match &admitted.fault {
        Some((fault, handle)) => apply_fault(*fault, handle, &request, send).await?,
        None => send.await?,
    };
    state.lock().answer(admitted.id, response.status().as_u16());
    response.extensions_mut().insert::<SharedInterceptor>(Arc::new(OutsideCalls(state.clone())));

    Ok(match admitted.watch.filter(|_| response.status().is_success()) {
        Some(watch) => response
            .map(|body| StreamBody::new(watch.relay(body).map_ok(Frame::data)).boxed_unsync()),
        None => response.map(BodyExt::boxed_unsync),
    })
}

async fn send(
    state: &Mutex<State>,
    server: &Client,
    request: &Request,
    sent: http::Request<Body>,
) -> kube::Result<Response<Body>> {
    let response = server.send(sent).await?;
    let stored = request.is_write() && !request.dry_run && response.status().is_success();
    if !stored || state.lock().written.is_none() {
        return Ok(response);
    }
    let (parts, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    state.lock().written.get_or_insert_default().extend(serde_json::from_slice(&body).ok());
    Ok(Response::from_parts(parts, body.into()))
}

pub(super) async fn apply_fault(
    fault: Fault,
    handle: &Injected,
    request: &Request,
    send: impl Future<Output = kube::Result<Response<Body>>>,
) -> Result<Response<Body>, BoxError> {
    let broken = |kind, what| Err(io::Error::new(kind, format!("injected fault: {what}")).into());
    if !matches!(fault, Fault::LoseAnswer | Fault::HoldAnswer) {
        handle.record(request);
    }
    match fault {
        Fault::Status(410) if request.verb == Verb::Watch => {
            Ok(Response::new(watch::expired().into()))
        }
        Fault::Status(code) => {
            let mut response =
                Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
            if code == 429 {
                response = response.header(header::RETRY_AFTER, "1");
            }
            Ok(response.body(status_object(code).to_string().into_bytes().into())?)
        }
        Fault::Timeout => broken(io::ErrorKind::TimedOut, "the request timed out"),
        Fault::Delay(delay) => {
            tokio::time::sleep(delay).await;
            Ok(send.await?)
        }
        Fault::Hang => {
            handle.removed().await;
            Ok(send.await?)
        }
        Fault::LoseAnswer => {
            let _lost = send.await;
            handle.record(request);
            broken(io::ErrorKind::ConnectionReset, "the answer was lost")
        }
        Fault::HoldAnswer => {
            let answer = send.await;
            handle.record(request);
            handle.removed().await;
            Ok(answer?)
        }
    }
}
