//! Faults, and the rules that inject them.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Match, Request, Verb};
use crate::{
    Seed,
    wait::{DEADLINE, or_panic, poll},
};

/// What happens to a request, for [`Tap::inject`](super::Tap::inject).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Answers with this status, as the API server would, and sends nothing.
    ///
    /// A 429 has `Retry-After: 1`. A 410 for a watch comes as its first event.
    Status(u16),
    /// Fails at once with a timeout error, and sends nothing.
    Timeout,
    /// Sends the request after this long.
    Delay(Duration),
    /// Sends the request only when the fault is removed.
    Hang,
    /// Sends the request, and fails with a connection error in place of the answer.
    LoseAnswer,
    /// Sends the request, and delivers the answer only when the fault is removed.
    HoldAnswer,
}

/// A fault in force. It stays in force when this handle is dropped.
///
/// ```no_run
/// # use trimtab_testkit::{Fault, Match, Tap};
/// # async fn test(tap: Tap) {
/// let hang = tap.inject(Match::writes(), Fault::Hang);
/// let first_write = hang.hit().await;
/// hang.remove();
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Injected {
    hits: watch::Sender<Vec<Request>>,
    removed: watch::Sender<bool>,
}

impl Injected {
    /// Ends the fault. Requests, answers and events that it held back go on their way.
    pub fn remove(&self) {
        self.removed.send_replace(true);
    }

    /// The requests that it has struck.
    ///
    /// [`Fault::LoseAnswer`] and [`Fault::HoldAnswer`] strike when the server has answered.
    pub fn hits(&self) -> Vec<Request> {
        self.hits.borrow().clone()
    }

    /// Waits until it has struck, and returns the first request.
    ///
    /// # Panics
    ///
    /// After 60 seconds.
    #[track_caller]
    pub fn hit(&self) -> impl Future<Output = Request> {
        or_panic(poll(DEADLINE, "the fault to strike", || async {
            self.hits.borrow().first().cloned().ok_or("no matching request")
        }))
    }

    pub(super) fn record(&self, request: &Request) {
        self.hits.send_modify(|hits| hits.push(request.clone()));
    }

    /// Returns the moment that it strikes, however long that takes.
    pub(crate) async fn first_hit(&self) {
        let _ = self.hits.subscribe().wait_for(|hits| !hits.is_empty()).await;
    }

    pub(super) fn is_removed(&self) -> bool {
        *self.removed.borrow()
    }

    pub(super) async fn removed(&self) {
        // `self` holds a sender, so the channel cannot close.
        let _ = self.removed.subscribe().wait_for(|removed| *removed).await;
    }
}

#[derive(Debug)]
pub(super) enum Effect {
    Fixed(Fault),
    Random(Random),
    PauseWatch,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) handle: Injected,
    pub(super) effect: Effect,
    requests: Match,
    seen: usize,
}

impl Rule {
    pub(super) fn new(requests: Match, effect: Effect) -> Self {
        let handle = Injected { hits: watch::Sender::default(), removed: watch::Sender::default() };
        Self { handle, effect, requests, seen: 0 }
    }

    pub(super) fn matches(&mut self, request: &Request) -> bool {
        self.requests.matches(request, &mut self.seen)
    }
}

#[derive(Debug)]
pub(super) struct Random {
    seed: Seed,
    rate: f64,
    turns: HashMap<Target, usize>,
}

/// Leaves out the namespace, which differs from run to run.
type Target = (Verb, String, Option<String>, Option<String>);

impl Random {
    pub(super) fn new(seed: Seed, rate: f64) -> Self {
        Self { seed, rate, turns: HashMap::new() }
    }

    /// Draws by target and turn, so that the order of unrelated requests changes nothing.
    pub(super) fn draw(&mut self, request: &Request) -> Option<Fault> {
        let Request { verb, resource, subresource, name, .. } = request.clone();
        let target = (verb, resource, subresource, name);
        let turn = self.turns.entry(target.clone()).or_default();
        *turn += 1;
        let mut rng = self.seed.rng((target, *turn));

        let delay = Fault::Delay(Duration::from_millis(rng.u64(1..500)));
        let mut faults = vec![Fault::Status(429), Fault::Status(500), Fault::Timeout, delay];
        match verb {
            Verb::Get | Verb::List | Verb::Discover => {}
            Verb::Watch => faults.push(Fault::Status(410)),
            _ => faults.extend([Fault::Status(409), Fault::LoseAnswer]),
        }
        if rng.f64() < self.rate { rng.choice(faults) } else { None }
    }
}

/// The `Status` object that the API server sends with this code.
pub(super) fn status_object(code: u16) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    let mut status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": format!("injected fault: {code} {reason}"),
    });
    if code == 429 {
        status["details"] = json!({"retryAfterSeconds": 1});
    }
    status
}
