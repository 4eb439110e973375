use std::{collections::HashMap, sync::Arc};

use kube::{
    Resource,
    core::{DynamicObject, Request},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Kind;

/// A kind as the cluster serves it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served {
    /// The kind, with its real plural.
    pub kind: Kind,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it has a status subresource.
    pub has_status: bool,
}

impl Served {
    pub(crate) fn request(&self, namespace: Option<&str>) -> Request {
        let namespace = namespace.filter(|_| self.namespaced);
        Request::new(DynamicObject::url_path(self.kind.resource(), namespace))
    }
}

/// Remembers what is served. What is not is asked about again each time.
#[derive(Default)]
pub(crate) struct Discovery {
    pub(crate) served: Mutex<HashMap<Kind, Served>>,
    /// Lets concurrent questions about one API version share a request.
    pub(crate) asking: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Signals that more kinds are known to be served.
    pub(crate) learned: watch::Sender<()>,
}

impl Discovery {
    pub(crate) fn known(&self, kind: &Kind) -> Option<Served> {
        self.served.lock().get(kind).cloned()
    }

    pub(crate) fn forget(&self, kind: &Kind) {
        // Its other versions may have changed too.
        let key = kind.key(None, "");
        self.served.lock().retain(|known, _| !known.includes(&key));
    }
}
