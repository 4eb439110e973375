//! The parents: makes and edits them, follows them, and stands in for the Deployment controller.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Instant,
};

use anyhow::{Error, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, header::CONTENT_TYPE};
use kube::{Client, api::WatchEvent};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};
use trimtab::controller::Install;
use trimtab_examples::webapp;

use super::ControlPlane;

/// The path of a kind's group, and its plural.
#[derive(Clone, Copy)]
struct Resource(&'static str, &'static str);

const PARENTS: Resource = Resource("/apis/example.trimtab.dev/v1", "webapps");
const DEPLOYMENTS: Resource = Resource("/apis/apps/v1", "deployments");
const CONFIG_MAPS: Resource = Resource("/api/v1", "configmaps");
const SERVICES: Resource = Resource("/api/v1", "services");
const SECRETS: Resource = Resource("/api/v1", "secrets");
const CONCURRENCY: usize = 16;

impl Resource {
    fn within(self, namespace: &str) -> String {
        format!("{}/namespaces/{namespace}/{}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// Each has the example's three children, and they are spread evenly over the namespaces.
    Parents { count: usize, namespaces: usize },
    /// Its children are ConfigMaps.
    OneParent { children: usize },
}

impl Shape {
    fn size(self) -> usize {
        match self {
            Self::Parents { count, .. } => count,
            Self::OneParent { .. } => 1,
        }
    }

    /// The collection that holds the parent with this index, or one of its children.
    fn path(self, resource: Resource, index: usize) -> String {
        resource.within(&namespace(match self {
            Self::Parents { namespaces, .. } => index % namespaces,
            Self::OneParent { .. } => 0,
        }))
    }
}

pub(crate) struct Fleet {
    shape: Shape,
    client: Client,
    state: watch::Sender<State>,
    _following: JoinSet<()>,
}

#[derive(Default)]
struct State {
    /// The generation at which each parent was last `Ready`.
    ready: HashMap<String, i64>,
    rolled_out: HashSet<String>,
    /// When each edit was first seen in a ConfigMap.
    arrived: HashMap<String, Instant>,
    failure: Option<String>,
}

/// As little of an object as will do, since this shares the CPU with what it measures.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PartialObject {
    metadata: Metadata,
    status: Status,
    data: HashMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    generation: i64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Fleet {
    pub(crate) async fn create(plane: &ControlPlane, shape: Shape) -> Result<Self> {
        let client = plane.client.clone();
        let operator = webapp::operator().default_status(true);
        let mut manifests = operator.manifests(&Install::new("default")).map_err(Error::msg)?;
        manifests.retain(|object| object.key().kind == "CustomResourceDefinition");
        plane.cluster.install(&manifests).await?;
        let (namespaces, replicas) = match shape {
            Shape::Parents { namespaces, .. } => (namespaces, 1),
            Shape::OneParent { children } => (1, children),
        };
        send_all(&client, Method::POST, namespaces, |nth| {
            ("/api/v1/namespaces".into(), json!({"metadata": {"name": namespace(nth)}}))
        })
        .await?;
        send_all(&client, Method::POST, shape.size(), |index| {
            let parent = json!({
                "apiVersion": "example.trimtab.dev/v1",
                "kind": "WebApp",
                "metadata": {"name": name(index)},
                "spec": {"image": "nginx:1.29", "replicas": replicas, "config": {"GREETING": "hello"}},
            });
            (shape.path(PARENTS, index), parent)
        })
        .await?;

        let (state, mut following) = (watch::Sender::default(), JoinSet::new());
        following.spawn(follow(client.clone(), PARENTS, state.clone(), |state, parent| {
            let PartialObject { metadata, status, .. } = parent;
            if status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True") {
                state.ready.insert(metadata.name, status.observed_generation);
            }
        }));
        let roll_out = stand_in(client.clone(), state.clone());
        following.spawn(follow(client.clone(), DEPLOYMENTS, state.clone(), roll_out));
        Ok(Self { shape, client, state, _following: following })
    }

    /// How many parents there are.
    pub(crate) fn size(&self) -> usize {
        self.shape.size()
    }

    /// Waits until every parent is `Ready` and every Deployment has been rolled out.
    pub(crate) async fn ready(&self) -> Result<()> {
        let all = match self.shape {
            Shape::Parents { count, .. } => (count, count),
            Shape::OneParent { .. } => (1, 0),
        };
        self.until(|it| ((it.ready.len(), it.rolled_out.len()) == all).then_some(())).await
    }

    /// Deletes the parents, and then their children as the garbage collector would.
    pub(crate) async fn delete(&self) -> Result<()> {
        let named =
            |resource, index| format!("{}/{}", self.shape.path(resource, index), name(index));
        let all = |resource| (0..self.size()).map(move |index| named(resource, index));
        let children: Vec<_> = match self.shape {
            Shape::Parents { .. } => {
                [CONFIG_MAPS, DEPLOYMENTS, SERVICES].into_iter().flat_map(all).collect()
            }
            Shape::OneParent { children } => {
                (0..children).map(|nth| format!("{}-{nth}", named(CONFIG_MAPS, 0))).collect()
            }
        };
        for paths in [all(PARENTS).collect(), children] {
            let request = |nth: usize| (paths[nth].clone(), json!({}));
            send_all(&self.client, Method::DELETE, paths.len(), request).await?;
        }
        Ok(())
    }

    /// Lets [`edit`](Self::edit) see the children, until the result is dropped.
    pub(crate) fn follow_edits(&self) -> JoinSet<()> {
        let note = |state: &mut State, mut map: PartialObject| {
            if let Some(edit) = map.data.remove("EDIT") {
                state.arrived.entry(edit).or_insert_with(Instant::now);
            }
        };
        JoinSet::from_iter([follow(self.client.clone(), CONFIG_MAPS, self.state.clone(), note)])
    }

    /// The seconds from sending an edit of a parent to seeing it in the ConfigMap. It returns once
    /// the parent is `Ready` again. This must be the only `nth` edit of its `series`.
    pub(crate) async fn edit(&self, nth: usize, series: &str) -> Result<f64> {
        // A stride that is prime scatters the edits over the order of the list.
        let (index, edit) = ((nth + 1) * 7919 % self.size(), format!("{series}-{nth}"));
        let (name, patch) = (name(index), json!({"spec": {"config": {"EDIT": edit}}}));
        let (path, sent) = (format!("{}/{name}", self.shape.path(PARENTS, index)), Instant::now());
        let edited: PartialObject = send(&self.client, Method::PATCH, &path, patch).await?;
        let generation = edited.metadata.generation;
        let is_ready = |state: &State| state.ready.get(&name).is_some_and(|at| *at >= generation);
        let arrived = self.until(|it| it.arrived.get(&edit).copied().filter(|_| is_ready(it)));
        Ok((arrived.await? - sent).as_secs_f64())
    }

    /// Adds objects of a kibibyte that are no operator's: half ConfigMaps, half Secrets.
    pub(crate) async fn add_unrelated(&self, count: usize) -> Result<()> {
        let object = |index| {
            let metadata = json!({"name": format!("unrelated-{index}")});
            let path = self.shape.path([CONFIG_MAPS, SECRETS][index % 2], 0);
            (path, json!({"metadata": metadata, "data": {"text": "AAAA".repeat(256)}}))
        };
        send_all(&self.client, Method::POST, count, object).await
    }

    async fn until<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|it| it.failure.is_some() || find(it).is_some()).await?;
        find(&state).ok_or_else(|| anyhow!(state.failure.clone().unwrap_or_default()))
    }
}

pub(super) fn namespace(nth: usize) -> String {
    format!("apps-{nth}")
}

fn name(index: usize) -> String {
    format!("app-{index:05}")
}

/// Answers each new generation of a Deployment with one status, which says that it is rolled out.
fn stand_in(client: Client, shared: watch::Sender<State>) -> impl Fn(&mut State, PartialObject) {
    let turns = Arc::new(Semaphore::new(CONCURRENCY));
    move |state, PartialObject { metadata, status, .. }| {
        if status.observed_generation >= metadata.generation {
            state.rolled_out.insert(metadata.name);
            return;
        }
        let (client, shared, turns) = (client.clone(), shared.clone(), turns.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let patch = json!({"status": {
                "observedGeneration": metadata.generation,
                "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
            }});
            let path =
                format!("{}/{}/status", DEPLOYMENTS.within(&metadata.namespace), metadata.name);
            if let Err(error) = send::<IgnoredAny>(&client, Method::PATCH, &path, patch).await {
                shared.send_modify(|state| state.failure = Some(format!("{path}: {error}")));
            }
        });
    }
}

/// Each watch starts with the present state, so one that the server closes is simply opened again.
async fn follow(
    client: Client,
    Resource(group, plural): Resource,
    state: watch::Sender<State>,
    note: impl Fn(&mut State, PartialObject),
) {
    let path = format!("{group}/{plural}");
    let watch = async || {
        let request = http::Request::get(format!("{path}?watch=true&resourceVersion=0"));
        let events = client.request_events::<PartialObject>(request.body(Vec::new())?).await?;
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            if let WatchEvent::Added(object) | WatchEvent::Modified(object) = event? {
                state.send_modify(|state| note(state, object));
            }
        }
        anyhow::Ok(())
    };
    let error = loop {
        if let Err(error) = watch().await {
            break error;
        }
    };
    state.send_modify(|state| state.failure = Some(format!("cannot watch {path}: {error}")));
}

/// Sends `count` requests, each with the path and the body for its index.
async fn send_all(
    client: &Client,
    method: Method,
    count: usize,
    request: impl Fn(usize) -> (String, Value),
) -> Result<()> {
    let one = async |(path, body): (String, Value)| {
        send::<IgnoredAny>(client, method.clone(), &path, body).await.map(drop)
    };
    stream::iter(0..count).map(request).map(Ok).try_for_each_concurrent(CONCURRENCY, one).await
}

async fn send<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    body: Value,
) -> Result<T> {
    let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header(CONTENT_TYPE, format!("application/{format}"));
    Ok(client.request(request.body(body.to_string().into_bytes())?).await?)
}
