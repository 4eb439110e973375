//! Turns events and triggers into entries of the queue.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use parking_lot::Mutex;
use trimtab_core::ObjectKey;
use trimtab_runtime::{
    Cached, Event, Store,
    internal::{Writer, is_outdated, known_to, listen_to_serving, metadata},
};

use crate::{
    Trigger,
    env::Env,
    metrics::ControllerMetrics,
    parents::{Parents, Registration},
    pass::is_orphaning,
    queue::{Priority, Queue},
    trigger::Receiver,
};

/// What the listeners and the passes of one running controller share.
pub(super) struct Shared {
    pub(super) env: Env,
    pub(super) manager: String,
    pub(super) writes_conditions: bool,
    /// Whether its passes have no effect but through their `Pass`, and so wait for nothing else.
    pub(super) only_builds: bool,
    pub(super) parents: Arc<dyn Parents>,
    pub(super) children: Vec<Store>,
    pub(super) queue: Arc<Queue<ObjectKey>>,
    pub(super) metrics: ControllerMetrics,
    /// How many passes wait for an outside system.
    pub(super) parked: tokio::sync::watch::Sender<usize>,
    pub(super) writers: RandomState,
    /// The uids of the parents that were seen with the `orphan` finalizer and still exist.
    pub(super) orphaning: Mutex<HashSet<String>>,
}

impl Shared {
    /// Who the passes over `parent` are to the caches.
    pub(super) fn writer(&self, parent: &ObjectKey) -> Writer {
        Writer(self.writers.hash_one(parent))
    }

    fn queue_all(&self) {
        self.parents.all().iter().for_each(|it| self.queue.push(it.key(), Priority::Routine));
    }

    /// What was edited or deleted while nobody ran is a real change; the rest is only checked.
    fn on_listed(&self, parent: &Cached) {
        let is_due = parent.is_terminating() || is_outdated(parent);
        self.queue.push(parent.key(), if is_due { Priority::Change } else { Priority::Routine });
    }

    fn on_parent(&self, key: &ObjectKey, event: &Event) {
        let (before, after) = (event.before.as_ref(), event.after.as_ref());
        let (old_uid, uid) = (before.and_then(Cached::uid), after.and_then(Cached::uid));
        if let Some(gone) = old_uid.filter(|_| old_uid != uid) {
            self.orphaning.lock().remove(gone);
        }
        let Some(parent) = after else { return self.queue.push_deletion(key.clone()) };
        if parent.is_terminating() && is_orphaning(&metadata(parent)) {
            self.orphaning.lock().extend(uid.map(str::to_owned));
        }
        if event.initial {
            self.on_listed(parent);
        } else if old_uid != uid || before.map(Cached::generation) != Some(parent.generation()) {
            self.queue.push_edit(key.clone());
        } else {
            self.on_change(key, event);
        }
    }

    /// Queues `parent`, unless `event` is the echo of a write of its own pass.
    fn on_change(&self, parent: &ObjectKey, event: &Event) {
        if known_to(event) != Some(self.writer(parent)) {
            self.queue.push(parent.clone(), Priority::Change);
        }
    }
}

/// Events and triggers reach the queue until the result is dropped.
pub(super) fn connect(shared: &Arc<Shared>, trigger: &Trigger) -> Vec<Registration> {
    let (parents, this) = (&shared.parents, shared.clone());
    let mut all = vec![parents.listen(Arc::new(move |key, event| this.on_parent(key, event)))];
    all.extend(shared.children.iter().map(|children| {
        let this = shared.clone();
        parents.listen_to_children(children, Arc::new(move |key, event| this.on_change(key, event)))
    }));
    // A step may depend on whether its kind is served.
    for children in &shared.children {
        let this = shared.clone();
        all.push(Box::new(listen_to_serving(children, move || this.queue_all())));
    }
    // The store may be shared with a controller that started earlier.
    parents.all().iter().for_each(|parent| shared.on_listed(parent));

    let this = shared.clone();
    let receiver: Arc<Receiver> = Arc::new(move |target| match target {
        None => this.queue_all(),
        Some((namespace, name)) => {
            let key = this.parents.store().kind().key(namespace, name);
            if this.parents.get(&key).is_some() {
                this.queue.push(key, Priority::Change);
            }
        }
    });
    trigger.connect(&receiver);
    all.push(Box::new(receiver));
    all
}
