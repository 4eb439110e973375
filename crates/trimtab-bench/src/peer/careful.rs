//! The `webapp` operator as an expert would write it on kube-rs. It lists from the watch cache,
//! compares with its own cache before each write, and is not woken by its own status.

use std::{fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryFutureExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt, Result,
    api::PatchParams,
    runtime::{
        WatchStreamExt, applier,
        controller::{Action, Config, trigger_owners, trigger_self},
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use trimtab_examples::webapp::{WebApp, config_map, deployment, service};

use crate::{
    Progress,
    writes::{LABEL, MANAGER, apply, apply_status, is_rolled_out},
};

trait Watched:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl Watched for WebApp {}
impl Watched for ConfigMap {}
impl Watched for Deployment {}
impl Watched for Service {}

struct Context {
    client: Client,
    params: PatchParams,
    maps: Store<ConfigMap>,
    workloads: Store<Deployment>,
    services: Store<Service>,
    progress: Progress,
}

/// This is what the unstable `Controller::for_stream` and `owns_stream` put together.
pub(crate) async fn run(client: Client, concurrency: u16, progress: Progress) {
    let ours = format!("{LABEL}={MANAGER}");
    let (apps, app_events) = cache::<WebApp>(&client, "");
    let (maps, map_events) = cache(&client, &ours);
    let (workloads, workload_events) = cache(&client, &ours);
    let (services, service_events) = cache(&client, &ours);
    let edits =
        app_events.applied_objects().predicate_filter(predicates::generation, Default::default());
    let triggers = stream::select_all([
        trigger_self(edits, ()).boxed(),
        trigger_owners(map_events.touched_objects(), (), ()).boxed(),
        trigger_owners(workload_events.touched_objects(), (), ()).boxed(),
        trigger_owners(service_events.touched_objects(), (), ()).boxed(),
    ]);
    let params = PatchParams::apply(MANAGER).force().validation_ignore();
    let cx = Arc::new(Context { client, params, maps, workloads, services, progress });
    let spawn = |app, cx| {
        let pass = tokio::spawn(reconcile(app, cx));
        pass.map(|ended| ended.map_err(anyhow::Error::from)?).map_err(std::io::Error::other)
    };
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    let config = Config::default().concurrency(concurrency);
    let mut results = pin!(applier(spawn, retry, cx, apps, triggers, config));
    while let Some(result) = results.next().await {
        if let Err(error) = result {
            tracing::debug!("{error:?}");
        }
    }
}

/// A store without `managedFields`, and the events that fill it.
fn cache<K: Watched>(
    client: &Client,
    labels: &str,
) -> (Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K>) {
    let mut config = watcher::Config::default().labels(labels).any_semantic();
    // With a page size, kube does not ask for the watch cache.
    config.page_size = None;
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), config).default_backoff();
    let events = events.modify(|it| it.meta_mut().managed_fields = None).reflect(writer);
    // In a task of its own, so that the kinds are decoded at the same time.
    let (sender, receiver) = futures::channel::mpsc::channel(64);
    tokio::spawn(events.map(Ok).forward(sender));
    (store, receiver)
}

async fn reconcile(app: Arc<WebApp>, cx: Arc<Context>) -> anyhow::Result<Action> {
    let (maps, workloads, services) = (&cx.maps, &cx.workloads, &cx.services);
    tokio::try_join!(
        maps.wait_until_ready(),
        workloads.wait_until_ready(),
        services.wait_until_ready()
    )?;
    let workload = async {
        cx.keep(maps, &app, config_map(&app), |wanted, live| wanted.data == live.data).await?;
        cx.keep(workloads, &app, deployment(&app), is_same_workload).await
    };
    let (workload, _) =
        tokio::try_join!(workload, cx.keep(services, &app, service(&app), is_same_service))?;
    // A Deployment that was just written comes back through the watch, and is reported on then.
    if let Some(workload) = workload {
        apply_status(&cx.client, &cx.params, &app, is_rolled_out(&workload)).await?;
    }
    cx.progress.checked(app.name_any());
    Ok(Action::requeue(Duration::from_secs(3600)))
}

impl Context {
    /// Returns the cached child if it is as wanted, and otherwise applies it.
    async fn keep<K: Watched>(
        &self,
        store: &Store<K>,
        app: &WebApp,
        wanted: K,
        is_same: fn(&K, &K) -> bool,
    ) -> Result<Option<Arc<K>>> {
        let name = ObjectRef::new(&wanted.name_any()).within(&app.namespace().unwrap_or_default());
        let is_ours = |live: &K| {
            live.owner_references().iter().any(|it| Some(&it.uid) == app.meta().uid.as_ref())
        };
        let live = store.get(&name).filter(|live| is_ours(live) && is_same(&wanted, live));
        if live.is_none() {
            apply(&self.client, &self.params, app, wanted).await?;
        }
        Ok(live)
    }
}

/// Compares the fields that the builder sets, since the server adds defaults.
fn is_same_workload(wanted: &Deployment, live: &Deployment) -> bool {
    let Some((wanted, live)) = wanted.spec.as_ref().zip(live.spec.as_ref()) else { return false };
    let [ours, theirs] = [wanted, live].map(|spec| {
        let containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
        containers.map(|it| (&it.name, &it.image, &it.env_from))
    });
    wanted.replicas.is_none_or(|_| wanted.replicas == live.replicas)
        && wanted.template.metadata == live.template.metadata
        && ours.eq(theirs)
}

fn is_same_service(wanted: &Service, live: &Service) -> bool {
    let Some((wanted, live)) = wanted.spec.as_ref().zip(live.spec.as_ref()) else { return false };
    let [ours, theirs] = [wanted, live].map(|spec| spec.ports.iter().flatten().map(|it| it.port));
    wanted.selector == live.selector && ours.eq(theirs)
}
