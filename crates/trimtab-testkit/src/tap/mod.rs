//! Counting a client's requests, and injecting faults into them.

mod fault;
mod matching;
mod outside;
pub(crate) mod overlap;
mod request;
mod service;
mod state;
mod watch;

use std::{any::Any, sync::Arc};

use kube::Client;
use parking_lot::Mutex;

use self::{
    fault::{Effect, Random, Rule},
    state::State,
    watch::End,
};
pub use self::{
    fault::{Fault, Injected},
    matching::Match,
    request::{Request, Verb},
};
use crate::{Seed, cluster::Credentials};

/// Records the requests of its clients, and injects faults into them.
///
/// Give the code under test a [`client`](Self::client) from here, and the test itself one from
/// [`Cluster::client`](crate::Cluster::client). Clones share the record and the faults.
///
/// ```no_run
/// use trimtab_testkit::{Fault, Match};
///
/// # async fn reconcile(_: kube::Client) -> Result<(), ()> { Ok(()) }
/// # async fn test(cluster: trimtab_testkit::Cluster) {
/// let tap = cluster.tap();
/// tap.inject(Match::writes().resource("services").nth(1), Fault::Status(409));
/// assert!(reconcile(tap.client()).await.is_err());
/// assert!(reconcile(tap.client()).await.is_ok());
///
/// tap.clear();
/// assert!(reconcile(tap.client()).await.is_ok());
/// tap.assert_quiet();
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Tap {
    /// Keeps the servers running.
    _cluster: Arc<dyn Any + Send + Sync>,
    credentials: Credentials,
    state: Arc<Mutex<State>>,
}

impl Tap {
    pub(crate) fn new(cluster: Arc<dyn Any + Send + Sync>, credentials: Credentials) -> Self {
        Self { _cluster: cluster, credentials, state: Arc::default() }
    }

    /// A new client whose requests pass through this tap, and which never retries one.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn client(&self) -> Client {
        self.client_in(&self.credentials.config.default_namespace)
    }

    /// Like [`client`](Self::client), with this as its default namespace.
    pub fn client_in(&self, namespace: &str) -> Client {
        let (state, server) = (self.state.clone(), self.credentials.client());
        let call = move |request| service::call(state.clone(), server.clone(), request);
        Client::new(tower::service_fn(call), namespace)
    }

    /// The requests since the last [`clear`](Self::clear), in the order in which they began.
    ///
    /// That includes those that are unanswered, and those that a fault kept from the server.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().log.clone()
    }

    /// Those [`requests`](Self::requests) that are [writes](Request::is_write): dry-runs are, and
    /// requests for Leases are not.
    pub fn writes(&self) -> Vec<Request> {
        self.state.lock().log.iter().filter(|request| request.is_write()).cloned().collect()
    }

    /// The calls of a trimtab operator to systems outside the cluster, if it has a client from here:
    /// those of external steps, actions and syncers. They are not among the [`requests`](Self::requests).
    pub fn outside_calls(&self) -> Vec<Request> {
        self.state.lock().outside.clone()
    }

    /// How many [`requests`](Self::requests) have this verb.
    pub fn count(&self, verb: Verb) -> usize {
        self.state.lock().log.iter().filter(|request| request.verb == verb).count()
    }

    /// The watches that clients have asked for and not yet dropped or read to their end.
    pub fn open_watches(&self) -> Vec<Request> {
        self.state.lock().open_watches().map(|watch| watch.request.clone()).collect()
    }

    /// Forgets the requests so far. Faults stay in force.
    pub fn clear(&self) {
        self.state.lock().clear();
    }

    /// Asserts that there are no [`writes`](Self::writes).
    ///
    /// # Panics
    ///
    /// If there are, with a line for each.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let writes = self.writes();
        let lines: String = writes.iter().map(|write| format!("\n  {write}")).collect();
        assert!(writes.is_empty(), "expected no writes, but saw {}:{lines}", writes.len());
    }

    /// Strikes matching requests with `fault` from now on. Where several match, the oldest wins.
    pub fn inject(&self, requests: Match, fault: Fault) -> Injected {
        self.add(Rule::new(requests, Effect::Fixed(fault)))
    }

    /// Strikes a share `rate`, from 0 to 1, of matching requests with a random fault.
    ///
    /// Any request may get a 429, a 500, a timeout or a delay, a write also a 409 or a lost answer,
    /// and a watch a 410. The seed is printed, so that a failed test shows it.
    ///
    /// # Guarantees
    ///
    /// With one seed and one build, the n-th request with a given verb, resource and name always
    /// meets the same fate, however requests interleave.
    ///
    /// ```no_run
    /// # use trimtab_testkit::{Match, Seed};
    /// # fn test(tap: trimtab_testkit::Tap) {
    /// let faults = tap.inject_random(Match::any(), 0.2, Seed::from_env());
    /// # }
    /// ```
    pub fn inject_random(&self, requests: Match, rate: f64, seed: Seed) -> Injected {
        seed.announce("random faults");
        self.add(Rule::new(requests, Effect::Random(Random::new(seed, rate))))
    }

    /// Holds back the events of matching watches, open or future, until the result is removed.
    ///
    /// This makes a cache lag. To make it miss a change altogether, expire the watch meanwhile:
    ///
    /// ```no_run
    /// # use trimtab_testkit::Match;
    /// # fn test(tap: trimtab_testkit::Tap) {
    /// let pause = tap.pause_watches(Match::any().resource("configmaps"));
    /// // Delete a ConfigMap, and then:
    /// assert_eq!(tap.expire_watches(Match::any().resource("configmaps")), 1);
    /// pause.remove();
    /// # }
    /// ```
    pub fn pause_watches(&self, watches: Match) -> Injected {
        let watches = watches.when(|request| request.verb == Verb::Watch);
        let mut rule = Rule::new(watches, Effect::PauseWatch);
        let handle = rule.handle.clone();
        let mut state = self.state.lock();
        state.open_watches().filter(|w| rule.matches(&w.request)).for_each(|w| w.pause(&handle));
        state.rules.push(rule);
        handle
    }

    /// Closes matching open watches, and returns how many. Events held back are discarded.
    ///
    /// A kube watcher then resumes from the last event that it got.
    pub fn drop_watches(&self, watches: Match) -> usize {
        self.end_watches(&watches, End::Drop)
    }

    /// Ends matching open watches with a 410, and returns how many. Events held back are discarded.
    ///
    /// A kube watcher then lists again.
    pub fn expire_watches(&self, watches: Match) -> usize {
        self.end_watches(&watches, End::Expire)
    }

    /// [Removes](Injected::remove) every fault and pause.
    pub fn heal(&self) {
        self.state.lock().rules.drain(..).for_each(|rule| rule.handle.remove());
    }

    fn add(&self, rule: Rule) -> Injected {
        let handle = rule.handle.clone();
        self.state.lock().rules.push(rule);
        handle
    }

    fn end_watches(&self, watches: &Match, end: End) -> usize {
        let (state, mut seen) = (self.state.lock(), 0);
        let matching: Vec<_> =
            state.open_watches().filter(|w| watches.matches(&w.request, &mut seen)).collect();
        matching.iter().for_each(|watch| watch.end(end));
        matching.len()
    }

    /// Makes the tap keep what [`written`](Self::written) returns.
    pub(crate) fn keep_written(self) -> Self {
        self.state.lock().written = Some(Vec::new());
        self
    }

    /// The objects as the server stored them, including those whose answer the client never got.
    pub(crate) fn written(&self) -> Vec<serde_json::Value> {
        self.state.lock().written.clone().unwrap_or_default()
    }

    /// The number of writes, if the clients have begun to work and await no answer.
    pub(crate) fn writes_if_idle(&self) -> Option<usize> {
        let state = self.state.lock();
        let idle = !state.log.is_empty() && Arc::strong_count(&state.in_flight) == 1;
        idle.then(|| state.log.iter().filter(|request| request.is_write()).count())
    }
}
