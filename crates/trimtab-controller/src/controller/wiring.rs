//! Turns events into entries of the queue.

use std::sync::Arc;

use trimtab_runtime::{
    Cached, Event, Listening,
    internal::{is_outdated, known_to},
};

use super::{Reconcile, worker::Worker};
use crate::{Trigger, pass::is_orphaning, queue::Priority, trigger::Receiver};

/// Events reach the queue for as long as this lives.
pub(super) struct Wiring {
    _listening: Vec<Listening>,
    _receiver: Arc<Receiver>,
}

pub(super) fn connect<R: Reconcile>(worker: &Arc<Worker<R>>, trigger: &Trigger) -> Wiring {
    let listener = worker.clone();
    let mut listening = vec![worker.parents.listen(move |event| on_parent(&listener, event))];
    listening.extend(worker.children.iter().map(|store| {
        let listener = worker.clone();
        store.listen_for(&worker.parents, move |event| on_child(&listener, event))
    }));
    // The store may be shared with a controller that started earlier.
    worker.parents.all().iter().for_each(|parent| on_listed(worker, parent));

    let worker = worker.clone();
    let receiver: Arc<Receiver> = Arc::new(move |target| match target {
        None => worker
            .parents
            .all()
            .iter()
            .for_each(|parent| worker.queue.push(parent.key(), Priority::Routine)),
        Some((namespace, name)) => {
            let key = worker.parents.kind().key(namespace, name);
            if worker.parents.get(&key).is_some() {
                worker.queue.push(key, Priority::Change);
            }
        }
    });
    trigger.connect(&receiver);
    Wiring { _listening: listening, _receiver: receiver }
}

/// What was edited or deleted while nobody ran is a real change; the rest is only checked.
fn on_listed<R: Reconcile>(worker: &Worker<R>, parent: &Cached) {
    let is_due = parent.is_terminating() || is_outdated(parent);
    worker.queue.push(parent.key(), if is_due { Priority::Change } else { Priority::Routine });
}

fn on_parent<R: Reconcile>(worker: &Worker<R>, event: &Event) {
    let Some(parent) = event.after.as_ref().or(event.before.as_ref()) else { return };
    let key = parent.key();
    if event.after.is_some() && parent.is_terminating() && is_orphaning(&parent.object()) {
        worker.record(&key, parent.uid(), |record| record.saw_orphaning = true);
    }
    let identity = |it: &Cached| (it.uid().map(str::to_owned), it.generation());
    if event.initial {
        on_listed(worker, parent);
    } else if event.before.as_ref().map(identity) != event.after.as_ref().map(identity) {
        worker.queue.push_edit(key);
    } else if known_to(event) != Some(worker.writer(&key)) {
        worker.queue.push(key, Priority::Change);
    }
}

/// A parent's first pass waits for the first list of its children, so that list is no news.
fn on_child<R: Reconcile>(worker: &Worker<R>, event: &Event) {
    let states = event.before.iter().chain(&event.after).filter(|_| !event.initial);
    for parent in states.filter_map(Cached::named_parent) {
        let is_ours =
            worker.parents.kind().includes(parent) && worker.parents.get(parent).is_some();
        if is_ours && known_to(event) != Some(worker.writer(parent)) {
            worker.queue.push(parent.clone(), Priority::Change);
        }
    }
}
