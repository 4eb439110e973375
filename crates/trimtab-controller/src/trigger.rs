use std::{
    fmt,
    sync::{Arc, Weak},
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;

/// The namespace and name of one parent; `None` for all.
pub(crate) type Target<'a> = Option<(Option<&'a str>, &'a str)>;
pub(crate) type Receiver = dyn Fn(Target<'_>) + Send + Sync;

/// Queues parents from outside Kubernetes: a webhook, a timer, a message bus.
///
/// Calls never block and are coalesced. One for a parent that does not exist does nothing, and so
/// does one before the controller runs, since that starts with a pass for every parent.
///
/// ```
/// # use trimtab_controller::{Controller, Reconcile, Trigger};
/// # fn wire(kilns: impl Reconcile) {
/// let trigger = Trigger::default();
/// let controller = Controller::new(kilns).triggered_by(trigger.clone());
/// trigger.queue(Some("yard"), "small");
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Trigger(Arc<Mutex<Vec<Weak<Receiver>>>>);

impl Trigger {
    /// Queues one parent. The namespace is `None` for a cluster-scoped one.
    pub fn queue(&self, namespace: Option<&str>, name: &str) {
        self.send(Some((namespace, name)));
    }

    /// Queues every parent, behind real changes.
    pub fn queue_all(&self) {
        self.send(None);
    }

    /// Queues each namespace and name that `parents` yields, until it ends.
    pub async fn follow(&self, parents: impl Stream<Item = (Option<String>, String)>) {
        let mut parents = std::pin::pin!(parents);
        while let Some((namespace, name)) = parents.next().await {
            self.queue(namespace.as_deref(), &name);
        }
    }

    fn send(&self, target: Target<'_>) {
        let receivers: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        receivers.iter().for_each(|receive| receive(target));
    }

    /// The connection lasts as long as `receiver`.
    pub(crate) fn connect(&self, receiver: &Arc<Receiver>) {
        let mut receivers = self.0.lock();
        receivers.retain(|receiver| receiver.strong_count() > 0);
        receivers.push(Arc::downgrade(receiver));
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Trigger")
    }
}
