use std::{
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use kube::core::Selector;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use trimtab_controller::{
    Error, Metric, Pass, Result, Typed,
    internal::{Outside, PassExt},
};
use trimtab_core::ObjectKey;

use super::identity::Identity;
use crate::{GcError, StageError, Syncer};

/// Turns objects into the states of a [`Syncer`]. Write the methods as `async fn`.
///
/// ```
/// # use k8s_openapi::api::core::v1::Service;
/// # use trimtab_controller::Result;
/// # use trimtab_syncer::{Context, Keep, Source, Syncer};
/// struct Addresses;
///
/// impl<S: Syncer<State = Option<String>, GcState = Keep>> Source<S> for Addresses {
///     type Resource = Service;
///
///     async fn state(&self, service: &Service, _: &Context) -> Result<Option<String>> {
///         Ok(service.spec.as_ref().and_then(|spec| spec.cluster_ip.clone()))
///     }
///
///     async fn gc_state(&self, keep: Keep) -> Result<Keep> {
///         Ok(keep)
///     }
/// }
/// ```
pub trait Source<S: Syncer>: Send + Sync + 'static {
    /// The kind whose objects are synced.
    type Resource: Typed;

    /// The class filter: whether the object is ours. Once it no longer is, its things are
    /// collected and its finalizer is removed. An error changes nothing.
    fn claims(
        &self,
        _object: &Self::Resource,
        _cx: &Context,
    ) -> impl Future<Output = Result<bool>> + Send {
        std::future::ready(Ok(true))
    }

    /// What one of our objects needs. The state can keep a clone of `cx`.
    fn state(
        &self,
        object: &Self::Resource,
        cx: &Context,
    ) -> impl Future<Output = Result<S::State>> + Send;

    /// What a collection must leave alone.
    fn gc_state(&self, keep: Keep) -> impl Future<Output = Result<S::GcState>> + Send;
}

/// The objects whose things must stay. That includes every object which has not been looked at
/// yet, or cannot be decoded or synced.
#[derive(Clone, Debug)]
pub struct Keep {
    pub(super) mark: Arc<str>,
    pub(super) objects: BTreeMap<String, ObjectKey>,
    pub(super) instance: Arc<str>,
    pub(super) outside: Outside,
}

impl Keep {
    /// As [`Context::mark`]. Things with another mark are not this collection's.
    pub fn mark(&self) -> &str {
        &self.mark
    }

    /// Whether the things of the object with this uid must stay.
    pub fn contains(&self, uid: &str) -> bool {
        self.objects.contains_key(uid)
    }

    /// Makes one call that changes the outside system. It is cut off when this process stops
    /// leading, and the testkit's sweep crashes the operator around it.
    ///
    /// # Errors
    ///
    /// Those of `call`, or that this process does not lead.
    pub async fn call<T: Send>(
        &self,
        name: &str,
        call: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        self.outside.write(&self.instance, name, call).await
    }

    /// The uid and the identity of each object.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &ObjectKey)> {
        self.objects.iter().map(|(uid, key)| (uid.as_str(), key))
    }
}

/// One sync of one object. Clones are the same sync.
///
/// Whatever it reads, found or not, syncs the object again when it changes. Those
/// kinds must be declared with [`Driver::reads`](crate::Driver::reads).
#[derive(Clone)]
pub struct Context {
    pass: Pass,
    mark: Arc<str>,
    instance: Arc<str>,
    changes: Arc<Mutex<Vec<String>>>,
}

impl Context {
    pub(super) fn new(pass: &Pass, identity: &Identity) -> Self {
        Self {
            pass: pass.clone(),
            mark: identity.mark.clone(),
            instance: identity.instance.clone(),
            changes: Arc::default(),
        }
    }

    /// What to put on everything that is made: the instance's name, and a hash of the operator's
    /// name, the kind, the scope and the tenant. It is a DNS label.
    pub fn mark(&self) -> &str {
        &self.mark
    }

    /// The object's uid, by which [`Keep`] knows it.
    pub fn uid(&self) -> &str {
        self.pass.parent().uid().unwrap_or_default()
    }

    /// The operator's client.
    pub fn client(&self) -> &kube::Client {
        self.pass.cluster().client()
    }

    /// An input in the object's namespace, or a cluster-scoped one.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt<K: Typed>(&self, name: &str) -> Result<Option<K>> {
        self.pass.reader().get_opt(None, name).await
    }

    /// The same, in another namespace.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    pub async fn get_opt_in<K: Typed>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.pass.reader().get_opt(Some(namespace), name).await
    }

    /// The inputs with these labels in the object's namespace, or anywhere if it has none.
    ///
    /// # Errors
    ///
    /// If they cannot be read.
    pub async fn list<K: Typed>(&self, selector: impl Into<Selector>) -> Result<Vec<K>> {
        let namespace = self.pass.parent().key().namespace.as_deref();
        self.pass.reader().list(namespace, selector.into()).await
    }

    /// Edits the object's status, which is written after the sync if it differs. What was set is
    /// withdrawn when the object stops being ours.
    ///
    /// # Errors
    ///
    /// If the status does not fit `S`.
    pub fn set_status<S: Serialize + DeserializeOwned + Default>(
        &self,
        edit: impl FnOnce(&mut S),
    ) -> Result<()> {
        self.pass.set_status(edit)
    }

    /// Makes one call that changes the outside system. It is cut off when this process stops
    /// leading, and the testkit's sweep crashes the operator around it.
    ///
    /// # Errors
    ///
    /// Those of `call`, or that this process does not lead.
    pub async fn call<T: Send>(
        &self,
        name: &str,
        call: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        self.pass.outside().write(&self.instance, name, call).await
    }

    /// Logs and emits a `Normal` event with a CamelCase `reason` when the sync ends, whatever
    /// becomes of the status. One that the last sync asked for too is left out.
    pub fn emit_event(&self, reason: &'static str, note: &str) {
        self.pass.emit_event(reason, note);
    }

    /// As [`emit_event`](Self::emit_event), for a `Warning`.
    pub fn emit_warning(&self, reason: &'static str, note: &str) {
        self.pass.emit_warning(reason, note);
    }

    /// Records a value of a metric of one's own, as [`Pass::record`] does.
    pub fn record(&self, metric: Metric, labels: &[(&'static str, &str)], value: f64) {
        self.pass.record(metric, labels, value);
    }

    /// Reports a condition of one's own, for a driver with [`conditions`](crate::Driver::conditions).
    ///
    /// # Errors
    ///
    /// If `type_` is malformed or reserved.
    pub fn set_condition(
        &self,
        type_: &str,
        holds: bool,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.pass.set_condition(type_, holds, reason, message)
    }

    /// Names something that was changed outside, for the sync's one event.
    pub fn changed(&self, what: impl Into<String>) {
        self.changes.lock().push(what.into());
    }

    /// Tells a sync after a change from one that only looks for drift.
    pub(super) fn fingerprint(&self) -> u64 {
        let value = self.pass.parent().value();
        let content = value.as_object().into_iter().flatten();
        let content = content.filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
        let metadata = ["labels", "annotations"].map(|name| &value["metadata"][name]);
        let all = (content.collect::<Vec<_>>(), metadata, self.pass.reader().fingerprint());
        BuildHasherDefault::<DefaultHasher>::new().hash_one(all)
    }

    pub(super) fn take_changes(&self) -> Vec<String> {
        std::mem::take(&mut self.changes.lock())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.pass.parent().key())
    }
}

/// The error of a [`Syncer`] that a [`Driver`](crate::Driver) can report: trimtab's own, or the
/// [`StageError`] or [`GcError`] of stages whose errors convert to it. Implement it for any other
/// error that a syncer of your own returns.
#[diagnostic::on_unimplemented(
    note = "return trimtab's `Error`, or implement `Failure` for `{Self}`"
)]
pub trait Failure {
    /// Converts it. A wait stays a wait, and a permanent error permanent.
    fn into_error(self) -> Error;
}

impl Failure for Error {
    fn into_error(self) -> Error {
        self
    }
}

impl<E: Into<Error>> Failure for StageError<E> {
    fn into_error(self) -> Error {
        self.source.into().context(self.stage)
    }
}

impl<E: Into<Error>> Failure for GcError<E> {
    fn into_error(self) -> Error {
        Error::join(self.0.into_iter().map(Failure::into_error))
            .unwrap_or_else(|| Error::retry("the collection failed"))
    }
}
