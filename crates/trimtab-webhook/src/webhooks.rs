//! What a user registers and sets.

use std::{
    fmt, io,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use kube::{CustomResourceExt, core::Selector};
use serde::Serialize;
use trimtab_controller::{Result, Typed};
use trimtab_core::Object;
use trimtab_runtime::Kind;

use crate::{Review, admission::Rules, versions::Versions};

/// An operator's validation, defaults and CRD versions. Give it to
/// [`Operator::with`](crate::Operator::with).
///
/// Its functions run on threads of their own, and must have no side effects: the API server also
/// calls them for dry-runs, and may call them several times for one request.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use trimtab_webhook::{Review, Webhooks};
/// fn keeps_its_keys(new: &ConfigMap, old: Option<&ConfigMap>, review: &mut Review) {
///     let keys = |map: &ConfigMap| map.data.clone().unwrap_or_default().into_keys();
///     for key in old.into_iter().flat_map(keys).filter(|key| keys(new).all(|it| it != *key)) {
///         review.forbid(&format!("data[{key}]"), "cannot be removed");
///     }
/// }
///
/// let webhooks = Webhooks::new().validate(keeps_its_keys);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Webhooks {
    pub(crate) rules: Vec<Rules>,
    pub(crate) versions: Vec<Versions>,
    pub(crate) timeout: Duration,
    pub(crate) listener: Option<Arc<TcpListener>>,
    pub(crate) url: Option<String>,
    pub(crate) cert_dir: Option<PathBuf>,
    pub(crate) lifetime: Duration,
    pub(crate) delay: Duration,
}

impl Webhooks {
    /// No rule and no version yet.
    pub fn new() -> Self {
        Self {
            rules: Vec::new(),
            versions: Vec::new(),
            timeout: Duration::from_secs(10),
            listener: None,
            url: None,
            cert_dir: None,
            lifetime: Duration::from_secs(365 * 24 * 3600),
            delay: Duration::from_secs(30),
        }
    }

    /// Adds a rule for each `K` that is created or updated. It gets the new object, and on an
    /// update the old one. All rules run, and the request is refused with all their errors.
    ///
    /// If the operator reconciles `K`, the rule also runs before each pass, with the stored object
    /// as both the new and the old one. An error then stalls the parent.
    pub fn validate<K: Typed>(
        self,
        rule: impl Fn(&K, Option<&K>, &mut Review) + Send + Sync + 'static,
    ) -> Self {
        self.edit::<K>(|rules| rules.add_validator(rule))
    }

    /// Adds a function that fills in each `K` that is created or updated, before it is validated.
    /// Only what it changes is patched, so fields that `K` does not know stay. In an update that
    /// changes only metadata, it can change only metadata.
    pub fn defaults<K: Typed + Serialize>(
        self,
        fill: impl Fn(&mut K, Option<&K>, &mut Review) + Send + Sync + 'static,
    ) -> Self {
        self.edit::<K>(|rules| rules.add_defaulter(fill))
    }

    /// Admits only the `K`s that have these labels, before or after the request.
    pub fn object_selector<K: Typed>(self, selector: Selector) -> Self {
        self.edit::<K>(|rules| rules.objects = selector)
    }

    /// Admits only the `K`s in namespaces with these labels. Without it, built-in kinds are
    /// admitted everywhere but in `kube-system` and `kube-node-lease`. With it, the rules for `K`
    /// do not run before a pass, since the operator does not read Namespaces.
    pub fn namespace_selector<K: Typed>(self, selector: Selector) -> Self {
        self.edit::<K>(|rules| rules.namespaces = Some(selector))
    }

    /// Lets a `K` be stored unchecked while the webhooks do not answer. By default it is refused.
    pub fn ignore_failures<K: Typed>(self) -> Self {
        self.edit::<K>(|rules| rules.ignores_failures = true)
    }

    /// Has kubectl print a warning such as "this change restarts 3 Pods" for an edit of the spec
    /// of a `K` that the operator reconciles. The hooks that run in `plan` are called for that.
    ///
    /// It never refuses a request. It runs beside the validation, and gives up without a warning
    /// after a quarter of a second.
    pub fn warn_of_restarts<K: Typed>(self) -> Self {
        self.edit::<K>(|rules| rules.warns_of_restarts = true)
    }

    fn edit<K: Typed>(mut self, edit: impl FnOnce(&mut Rules)) -> Self {
        let kind = Kind::of::<K>();
        let at = self.rules.iter().position(|it| it.kind == kind).unwrap_or_else(|| {
            self.rules.push(Rules::new(kind));
            self.rules.len() - 1
        });
        edit(&mut self.rules[at]);
        self
    }

    /// Adds the version `V` to the CRD of `K`, which is the version that is stored. Objects that
    /// are still stored as `V` are migrated.
    ///
    /// Both functions must carry the metadata and the status over, and must accept every object of
    /// their type, valid or not. The testkit's `RoundTrip` checks that they lose nothing.
    pub fn version<V, K>(
        mut self,
        to_stored: impl Fn(V) -> K + Send + Sync + 'static,
        from_stored: impl Fn(K) -> V + Send + Sync + 'static,
    ) -> Self
    where
        V: Typed + Serialize + CustomResourceExt,
        K: Typed + Serialize + CustomResourceExt,
    {
        let at = self.versions.iter().position(|it| it.stored.kind == Kind::of::<K>());
        let at = at.unwrap_or_else(|| {
            self.versions.push(Versions::new::<K>());
            self.versions.len() - 1
        });
        self.versions[at].add(to_stored, from_stored);
        self
    }

    /// How long the functions may take for one request: 1 to 30 whole seconds, and 10 by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Serves on this socket. By default that is `127.0.0.1`, at the port of the
    /// [`url`](Self::url) or 9443. The Deployment that `manifests` prints has a flag for its own.
    pub fn listener(self, listener: TcpListener) -> Self {
        Self { listener: Some(listener.into()), ..self }
    }

    /// Has the API server call `https://HOST:PORT`, and not a Service. The manifests must be those
    /// of the same URL.
    pub fn url(self, url: &str) -> Self {
        Self { url: Some(url.to_owned()), ..self }
    }

    /// Serves on a free port of `127.0.0.1`, by [URL](Self::url), for a test. Clones share the port.
    ///
    /// # Errors
    ///
    /// If no port is free.
    pub fn on_loopback(self) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(self.url(&format!("https://{}", listener.local_addr()?)).listener(listener))
    }

    /// Serves `tls.crt` and `tls.key` from this folder, and reloads them when they change. The
    /// operator then makes no certificate, and leaves each `caBundle` to whoever made this one.
    pub fn cert_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { cert_dir: Some(folder.into()), ..self }
    }

    /// How long the operator's own certificates are valid; a year by default. They are rotated,
    /// with their CA, after two thirds of that.
    pub fn certificate_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// How long every API server may take to load a changed CRD or `caBundle`; 30 seconds by
    /// default. A migration, and each phase of a rotation, waits for that. Shorten it in tests.
    pub fn propagation_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Validates a stored object as the operator does before a pass, for a reconcile function that
    /// trimtab does not call.
    ///
    /// # Errors
    ///
    /// With the message that the webhook would give.
    pub fn check<K: Typed + Serialize>(&self, object: &K) -> Result<()> {
        let object = Object::from_typed(object)?;
        self.rules.iter().try_for_each(|rules| rules.check(&object))
    }
}

impl Default for Webhooks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let admitted = self.rules.iter().map(|it| it.kind.to_string());
        let converted = self.versions.iter().map(|it| it.stored.kind.to_string());
        f.debug_struct("Webhooks")
            .field("admits", &Vec::from_iter(admitted))
            .field("converts", &Vec::from_iter(converted))
            .finish_non_exhaustive()
    }
}
