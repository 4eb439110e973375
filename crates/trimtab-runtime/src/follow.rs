//! A watch that never ends: it waits for its kind to be served, reconnects, and lists again.

use std::{borrow::Cow, marker::PhantomData, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicResourceScope, ObjectMeta, Selector},
    runtime::watcher::{self, Event, watcher},
};
use serde::{Deserialize, Deserializer};
use trimtab_core::ObjectKey;

use crate::{
    Cached, Error, Kind, Kubernetes, Result, Scope, Served,
    cache::Packed,
    kubernetes::REQUEST_TIMEOUT,
    refusal::{Purpose, interpret},
    retry::Retries,
};

/// kube holds a page three times over while it decodes it, which sets the peak of memory.
const PAGE: u32 = 250;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What to watch.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) scope: Scope,
    pub(crate) selector: Selector,
    pub(crate) name: Option<String>,
    pub(crate) metadata_only: bool,
}

impl Target {
    pub(crate) fn all(kind: Kind, scope: Scope) -> Self {
        Self { kind, scope, selector: Selector::default(), name: None, metadata_only: false }
    }

    pub(crate) fn object(kind: Kind, key: &ObjectKey) -> Self {
        Self {
            name: Some(key.name.clone()),
            ..Self::all(kind, Scope::namespaces(key.namespace.clone()))
        }
    }
}

/// What a watch has to say. The namespaces of a scope are listed as one.
pub(crate) enum Update {
    /// A list begins. What it does not name before `Complete` is gone.
    Listing,
    Listed(Cached),
    Complete,
    Changed(Cached),
    Gone(Cached),
    /// The kind is not served, so it has no objects. A list follows once it is.
    Unserved,
    /// For information: the watch goes on.
    Failed(Error),
}

type Events = BoxStream<'static, Result<Event<Cached>>>;

impl Kubernetes {
    pub(crate) fn follow(&self, target: Target) -> impl Stream<Item = Update> + Send + use<> {
        let cluster = self.clone();
        let updates = async_stream::stream! {
            let (mut pause, mut was_served) = (Pause::default(), false);
            loop {
                let mut learned = cluster.discovery.learned.subscribe();
                let served = match cluster.discover(&target.kind).await {
                    Ok(Some(served)) => served,
                    other => {
                        yield match other {
                            Err(error) => Update::Failed(error),
                            // Its objects are not gone while another version is served.
                            Ok(_) if was_served => match cluster.serving(&target.kind).await {
                                Ok(None) => Update::Unserved,
                                Ok(Some(_)) => Update::Failed(Error::NotServed(target.kind.clone())),
                                Err(error) => Update::Failed(error),
                            },
                            Ok(_) => Update::Unserved,
                        };
                        tokio::select! { () = pause.wait(None) => {}, _ = learned.changed() => {} }
                        continue;
                    }
                };

                was_served = true;
                yield Update::Listing;
                let mut watches = cluster.watchers(&served, &target);
                let mut failure = None;
                for watch in &mut watches {
                    // The watcher starts its list over, which is safe only before any object.
                    let mut retries = Some(Retries::default());
                    while failure.is_none() {
                        match tokio::time::timeout(REQUEST_TIMEOUT, watch.next()).await {
                            Ok(Some(Ok(Event::InitApply(found)))) => {
                                retries = None;
                                yield Update::Listed(found);
                            }
                            Ok(Some(Ok(Event::InitDone))) => break,
                            Ok(Some(Ok(_))) => {}
                            Ok(Some(Err(error))) => match asked_pause(&error) {
                                Some(asked) if retries.as_mut().is_some_and(|it| it.allow(asked)) => {
                                    tokio::time::sleep(asked).await;
                                }
                                _ => failure = Some(error),
                            },
                            Ok(None) | Err(_) => failure = Some(cluster.unreachable("it did not answer in time")),
                        }
                    }
                }

                if failure.is_none() {
                    yield Update::Complete;
                    let mut events = futures::stream::select_all(watches);
                    while let Some(event) = events.next().await {
                        match event {
                            Ok(Event::Apply(changed)) => yield Update::Changed(changed),
                            Ok(Event::Delete(gone)) => yield Update::Gone(gone),
                            Ok(_) => break,
                            Err(error) if can_resume(&error) => {
                                let asked = error.retry_after();
                                yield Update::Failed(error);
                                pause.wait(asked).await;
                            }
                            Err(error) => {
                                failure = Some(error);
                                break;
                            }
                        }
                    }
                }

                let asked = failure.as_ref().and_then(Error::retry_after);
                match failure {
                    Some(error) if error.is_not_found() => cluster.discovery.forget(&target.kind),
                    None | Some(Error::Refused { code: 410, .. }) => {}
                    Some(error) => yield Update::Failed(error),
                }
                pause.wait(asked).await;
            }
        };
        updates.then(|update| async {
            // A runtime that shuts down closes the connections under the tasks that it is still
            // polling. Such a task ends here, and does not blame the server.
            if matches!(update, Update::Failed(_)) {
                tokio::task::yield_now().await;
            }
            update
        })
    }

    fn watchers(&self, served: &Served, target: &Target) -> Vec<Events> {
        let mut config = watcher::Config::default().page_size(PAGE).labels_from(&target.selector);
        if let Some(name) = &target.name {
            let escaped = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            config = config.fields(&format!("metadata.name={escaped}"));
        }
        let watch = |namespace| match target.metadata_only {
            true => self.watcher::<MetadataOnly>(&served.kind, namespace, config.clone()),
            false => self.watcher::<Whole>(&served.kind, namespace, config.clone()),
        };
        target.scope.parts(served.namespaced).into_iter().map(watch).collect()
    }

    fn watcher<B: Body>(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        config: watcher::Config,
    ) -> Events {
        let client = self.client().clone();
        let api: Api<Wire<B>> = match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, kind.resource()),
            None => Api::all_with(client, kind.resource()),
        };
        let (cluster, kind) = (self.clone(), kind.clone());
        let events = watcher(api, config).map(move |event| {
            let cached = |wire: Wire<B>| wire.packed.of_kind(&kind);
            match event {
                Ok(Event::Init) => Ok(Event::Init),
                Ok(Event::InitApply(wire)) => Ok(Event::InitApply(cached(wire))),
                Ok(Event::InitDone) => Ok(Event::InitDone),
                Ok(Event::Apply(wire)) => Ok(Event::Apply(cached(wire))),
                Ok(Event::Delete(wire)) => Ok(Event::Delete(cached(wire))),
                Err(watcher::Error::InitialListFailed(error)) => {
                    Err(cluster.failure(Purpose::Kind("list", &kind), error))
                }
                Err(
                    watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error),
                ) => Err(cluster.failure(Purpose::Kind("watch", &kind), error)),
                Err(watcher::Error::WatchError(status)) => {
                    Err(interpret(Purpose::Kind("watch", &kind), &status, None))
                }
                Err(error) => Err(Error::Usage(format!("cannot watch {kind}: {error}"))),
            }
        });
        events.boxed()
    }
}

/// After any other error kube's watcher would retry the same version for ever.
fn can_resume(error: &Error) -> bool {
    matches!(
        error,
        Error::Unreachable { .. } | Error::Connect(_) | Error::Refused { code: 429 | 503, .. }
    )
}

/// kube's watcher drops the `Retry-After` header, and not every 429 repeats it in its body.
fn asked_pause(error: &Error) -> Option<Duration> {
    let is_busy = matches!(error, Error::Refused { code: 429, .. });
    error.retry_after().or(is_busy.then_some(Duration::from_secs(1)))
}

/// A growing pause, which starts over after a quiet minute.
#[derive(Default)]
struct Pause {
    last: Option<(Duration, tokio::time::Instant)>,
}

impl Pause {
    async fn wait(&mut self, at_least: Option<Duration>) {
        let recent = self.last.filter(|(_, at)| at.elapsed() < Duration::from_secs(60));
        let length = recent.map_or(FIRST_PAUSE, |(length, _)| (length * 2).min(LONGEST_PAUSE));
        self.last = Some((length, tokio::time::Instant::now()));
        let jittered = length.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(jittered.max(at_least.unwrap_or_default().min(6 * LONGEST_PAUSE))).await;
    }
}

trait Body: Clone + std::fmt::Debug + Send + 'static {
    const METADATA_ONLY: bool;
}

#[derive(Clone, Debug)]
struct Whole;

#[derive(Clone, Debug)]
struct MetadataOnly;

impl Body for Whole {
    const METADATA_ONLY: bool = false;
}

impl Body for MetadataOnly {
    const METADATA_ONLY: bool = true;
}

/// An object as kube's watcher needs it.
#[derive(Clone, Debug)]
struct Wire<B> {
    metadata: ObjectMeta,
    packed: Packed,
    body: PhantomData<B>,
}

impl<'de, B: Body> Deserialize<'de> for Wire<B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let packed = Packed::deserialize(deserializer)?;
        let resource_version = packed.resource_version.as_deref().map(str::to_owned);
        let metadata = ObjectMeta { resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, packed, body: PhantomData })
    }
}

impl<B: Body> Resource for Wire<B> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        B::METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
