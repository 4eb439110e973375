//! The parents: makes and edits them, follows them, and stands in for the Deployment controller.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, header::CONTENT_TYPE};
use kube::{Client, CustomResourceExt, api::WatchEvent};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};
use trimtab_examples::webapp::WebApp;

use super::ControlPlane;

const PARENTS: &str = "/apis/example.trimtab.dev/v1/namespaces/default/webapps";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const CONCURRENCY: usize = 16;

pub(crate) struct Fleet {
    pub(crate) size: usize,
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
    pub(crate) async fn create(plane: &ControlPlane, size: usize) -> Result<Self> {
        let client = plane.client.clone();
        plane.cluster.install_crd(WebApp::crd()).await?;
        create_all(&client, PARENTS, size, |index| {
            json!({
                "apiVersion": "example.trimtab.dev/v1",
                "kind": "WebApp",
                "metadata": {"name": name(index)},
                "spec": {"image": "nginx:1.29", "replicas": 1, "config": {"GREETING": "hello"}},
            })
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
        Ok(Self { size, client, state, _following: following })
    }

    /// Waits until every parent is `Ready` and every Deployment has been rolled out.
    pub(crate) async fn ready(&self) -> Result<()> {
        let is_all = |count| count == self.size;
        self.until(|it| (is_all(it.ready.len()) && is_all(it.rolled_out.len())).then_some(())).await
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
    /// the parent is `Ready` again. `edit` must be new.
    pub(crate) async fn edit(&self, index: usize, edit: String) -> Result<f64> {
        let (name, patch) = (name(index), json!({"spec": {"config": {"EDIT": edit}}}));
        let sent = Instant::now();
        let edited = send(&self.client, Method::PATCH, &format!("{PARENTS}/{name}"), patch).await?;
        let generation = edited.metadata.generation;
        let is_ready = |state: &State| state.ready.get(&name).is_some_and(|at| *at >= generation);
        let arrived = self.until(|it| it.arrived.get(&edit).copied().filter(|_| is_ready(it)));
        Ok((arrived.await? - sent).as_secs_f64())
    }

    /// Adds objects of a kibibyte that are no operator's: half ConfigMaps, half Secrets.
    pub(crate) async fn add_unrelated(&self, count: usize) -> Result<()> {
        let object = |index| {
            let metadata = json!({"name": format!("unrelated-{index}")});
            json!({"metadata": metadata, "data": {"text": "AAAA".repeat(256)}})
        };
        create_all(&self.client, CONFIG_MAPS, count / 2, object).await?;
        create_all(&self.client, SECRETS, count / 2, object).await
    }

    async fn until<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<T> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|it| it.failure.is_some() || find(it).is_some()).await?;
        find(&state).ok_or_else(|| anyhow!(state.failure.clone().unwrap_or_default()))
    }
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
            let path = format!("{DEPLOYMENTS}/{}/status", metadata.name);
            if let Err(error) = send(&client, Method::PATCH, &path, patch).await {
                shared.send_modify(|state| state.failure = Some(format!("{path}: {error}")));
            }
        });
    }
}

/// Each watch starts with the present state, so one that the server closes is simply opened again.
async fn follow(
    client: Client,
    path: &str,
    state: watch::Sender<State>,
    note: impl Fn(&mut State, PartialObject),
) {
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

async fn create_all(
    client: &Client,
    path: &str,
    count: usize,
    object: impl Fn(usize) -> Value,
) -> Result<()> {
    let create = async |index| send(client, Method::POST, path, object(index)).await.map(drop);
    stream::iter(0..count).map(Ok).try_for_each_concurrent(CONCURRENCY, create).await
}

async fn send(client: &Client, method: Method, path: &str, body: Value) -> Result<PartialObject> {
    let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header(CONTENT_TYPE, format!("application/{format}"));
    Ok(client.request(request.body(body.to_string().into_bytes())?).await?)
}
