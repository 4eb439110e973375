//! Watching for what a comparison would miss, because it is soon overwritten.

use std::{collections::HashMap, path::Path, pin::pin};

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use tokio::task::JoinSet;

use super::{
    journal::Journal,
    store::{Kind, Store},
};

/// Follows generated values, and copies every status and event into the logs.
pub(crate) struct Observer(JoinSet<Result<()>>);

impl Observer {
    pub(crate) fn start(store: &Store, namespace: &str, logs: &Path) -> Result<Self> {
        let mut tasks = JoinSet::new();

        let statuses = Journal::create(logs, "status")?;
        for kind in Kind::PARENTS {
            let statuses = statuses.clone();
            tasks.spawn(follow(store.api(kind, namespace), move |parent| {
                Ok(statuses.note(format_args!(
                    "{} {}",
                    parent.name_any(),
                    parent.data["status"]
                ))?)
            }));
        }
        let kind = ApiResource::erase::<Event>(&());
        let events = Journal::create(logs, "events")?;
        tasks
            .spawn(follow(Api::namespaced_with(store.0.clone(), namespace, &kind), move |event| {
                Ok(events.note(event.data)?)
            }));
        let mut first_values = HashMap::new();
        tasks.spawn(follow(store.api(Kind::Secret, namespace), move |secret| {
            let value = &secret.data["data"]["generated"];
            let first = first_values.entry(secret.uid()).or_insert_with(|| value.clone());
            ensure!(
                first == value,
                "the value of Secret {} was generated again",
                secret.name_any()
            );
            Ok(())
        }));
        Ok(Self(tasks))
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        self.0.try_join_next().unwrap_or(Ok(Ok(())))?
    }
}

async fn follow(
    api: Api<DynamicObject>,
    mut see: impl FnMut(DynamicObject) -> Result<()>,
) -> Result<()> {
    let mut objects = pin!(watcher(api, Default::default()).default_backoff().touched_objects());
    while let Some(object) = objects.next().await {
        // The watcher recovers from an error by itself.
        object.map_or(Ok(()), &mut see)?;
    }
    bail!("a watch has ended")
}
