//! Holding back, dropping and expiring open watches.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::{Stream, stream};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::json;
use tokio::sync::watch;

use super::{Injected, Request, fault::status_object};

/// Controls one watch. The watch is open while its body holds a strong reference.
#[derive(Debug)]
pub(super) struct Watch {
    pub(super) request: Request,
    control: watch::Sender<Control>,
}

#[derive(Debug, Default)]
struct Control {
    pauses: Vec<Injected>,
    end: Option<End>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Drop,
    Expire,
}

impl Watch {
    pub(super) fn new(request: Request) -> Arc<Self> {
        Arc::new(Self { request, control: watch::Sender::default() })
    }

    pub(super) fn pause(&self, until_removed: &Injected) {
        until_removed.record(&self.request);
        self.control.send_modify(|control| control.pauses.push(until_removed.clone()));
    }

    pub(super) fn end(&self, end: End) {
        self.control.send_modify(|control| control.end = Some(end));
    }

    pub(super) fn is_ended(&self) -> bool {
        self.control.borrow().end.is_some()
    }

    /// Passes on the server's events, as far as the tap allows.
    pub(super) fn relay(self: Arc<Self>, body: Body) -> impl Stream<Item = kube::Result<Bytes>> {
        stream::unfold(Some((self, body, BytesMut::new())), |state| async {
            let (watch, mut body, mut buffer) = state?;
            let next = async {
                let line = next_line(&mut body, &mut buffer).await;
                watch.resumed().await;
                line
            };
            let line = tokio::select! {
                biased;
                end = watch.ended() => return match end {
                    End::Drop => None,
                    End::Expire => Some((Ok(expired()), None)),
                },
                line = next => line?,
            };
            let rest = line.is_ok().then_some((watch, body, buffer));
            Some((line, rest))
        })
    }

    async fn ended(&self) -> End {
        let mut control = self.control.subscribe();
        let control = control.wait_for(|control| control.end.is_some()).await;
        control.ok().and_then(|control| control.end).unwrap_or(End::Drop)
    }

    async fn resumed(&self) {
        let in_force = || self.control.borrow().pauses.iter().find(|p| !p.is_removed()).cloned();
        while let Some(pause) = in_force() {
            pause.removed().await;
        }
    }
}

/// Reads whole events only, so that an injected one never lands inside another.
async fn next_line(body: &mut Body, buffer: &mut BytesMut) -> Option<kube::Result<Bytes>> {
    loop {
        if let Some(newline) = buffer.iter().position(|byte| *byte == b'\n') {
            return Some(Ok(buffer.split_to(newline + 1).freeze()));
        }
        match body.frame().await {
            Some(Ok(frame)) => buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => return Some(Err(error)),
            None => return (!buffer.is_empty()).then(|| Ok(buffer.split().freeze())),
        }
    }
}

/// The event with which the server ends a watch that has fallen too far behind.
pub(super) fn expired() -> Bytes {
    format!("{}\n", json!({"type": "ERROR", "object": status_object(410)})).into()
}
