//! What the clients of one tap share.

use std::sync::{Arc, Weak};

use serde_json::Value;

use super::{
    Fault, Injected, Request, Verb,
    fault::{Effect, Rule},
    watch::Watch,
};

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) log: Vec<Request>,
    pub(super) outside: Vec<Request>,
    /// How many requests were cleared, which makes a request's id its position in the whole log.
    cleared: usize,
    pub(super) rules: Vec<Rule>,
    watches: Vec<Weak<Watch>>,
    /// Each request holds a reference until it is answered or abandoned.
    pub(super) in_flight: Arc<()>,
    /// The server's answers to writes, if somebody wants them.
    pub(super) written: Option<Vec<Value>>,
}

pub(super) struct Admitted {
    pub(super) id: usize,
    pub(super) fault: Option<(Fault, Injected)>,
    pub(super) watch: Option<Arc<Watch>>,
    _in_flight: Arc<()>,
}

impl State {
    /// Logs a request and chooses its fault. Every rule counts it, and the oldest that matches wins.
    pub(super) fn admit(&mut self, request: &Request) -> Admitted {
        let id = self.cleared + self.log.len();
        if request.verb == Verb::Outside { &mut self.outside } else { &mut self.log }
            .push(request.clone());
        let watch = (request.verb == Verb::Watch).then(|| Watch::new(request.clone()));
        self.watches.retain(|watch| watch.strong_count() > 0);
        self.watches.extend(watch.iter().map(Arc::downgrade));

        let mut first = None;
        self.rules.retain(|rule| !rule.handle.is_removed());
        for rule in &mut self.rules {
            if !rule.matches(request) {
                continue;
            }
            let fault = match &mut rule.effect {
                Effect::Fixed(fault) => Some(*fault),
                Effect::Random(random) => random.draw(request),
                Effect::PauseWatch => {
                    watch.iter().for_each(|watch| watch.pause(&rule.handle));
                    None
                }
            };
            first = first.or(fault.map(|fault| (fault, rule.handle.clone())));
        }
        Admitted { id, fault: first, watch, _in_flight: self.in_flight.clone() }
    }

    pub(super) fn answer(&mut self, id: usize, status: u16) {
        if let Some(request) = id.checked_sub(self.cleared).and_then(|i| self.log.get_mut(i)) {
            request.status = Some(status);
        }
    }

    pub(super) fn clear(&mut self) {
        self.cleared += self.log.len();
        self.log.clear();
        self.outside.clear();
    }

    pub(super) fn open_watches(&self) -> impl Iterator<Item = Arc<Watch>> {
        self.watches.iter().filter_map(Weak::upgrade).filter(|watch| !watch.is_ended())
    }
}
