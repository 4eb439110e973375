//! Moves every object, and the `managedFields` written in old versions, to the stored version.
//!
//! It stores no progress. `status.storedVersions` changes last, so after a crash it starts over,
//! and the server writes nothing for the objects that are done.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::core::Selector;
use serde_json::{Value, json};
use trimtab_controller::{
    Error, Preview, Result,
    internal::{Env, Meter, empty_preview},
};
use trimtab_core::{
    Object, ObjectKey,
    internal::{
        entry_versions::{move_entries, other_versions},
        workloads::items,
    },
};
use trimtab_runtime::{
    Error as RuntimeError, Kind, Runtime, Scope, Store,
    internal::{apply_status, entries, patch, set_entries},
};

use super::{Versions, ownership::translate};
use crate::{
    endpoint::Endpoint,
    keep::{Round, keep},
};

const NEEDED: Meter =
    ("trimtab_crd_version_needed", "0 once a version can be dropped from its CRD");
const OBJECTS_AT_ONCE: usize = 4;
const CONFLICTS: usize = 5;
const TRANSLATION_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Migration<'a> {
    versions: Arc<Versions>,
    endpoint: &'a Endpoint<'a>,
    env: &'a Env,
    delay: Duration,
    /// The last work that was begun.
    work: Option<Work>,
    /// The objects for which it is done, while it fails for others.
    done: HashSet<ObjectKey>,
    is_finished: bool,
}

/// What a CRD calls for.
#[derive(Clone, PartialEq)]
struct Work {
    uid: Option<String>,
    /// The other versions in which objects may be stored.
    stored_in: Vec<String>,
    unserved: Vec<String>,
    served: Vec<String>,
}

impl<'a> Migration<'a> {
    pub(crate) fn new(
        versions: &Versions,
        endpoint: &'a Endpoint<'a>,
        env: &'a Env,
        delay: Duration,
    ) -> Self {
        let (work, done, is_finished) = Default::default();
        Self { versions: versions.clone().into(), endpoint, env, delay, work, done, is_finished }
    }

    pub(crate) async fn keep(self) -> Infallible {
        let crd = (Kind::of::<CustomResourceDefinition>(), self.versions.crd_key());
        keep(&self.env.cluster, &[crd], self).await
    }

    pub(crate) async fn preview(self) -> Preview {
        let mut preview = empty_preview(&self.versions.crd_key(), "");
        match self.read().await {
            Ok(found) => preview.operations.extend(
                found.iter().flat_map(|(_, work)| &work.stored_in).map(|old| {
                    format!("migrate the objects that are stored as {old} to {}", self.version())
                }),
            ),
            Err(error) => preview.stop = Some(error),
        }
        preview
    }

    fn version(&self) -> &str {
        &self.versions.stored.kind.resource().version
    }

    /// The CRD and its work, unless it stores another version.
    async fn read(&self) -> Result<Option<(Object, Work)>> {
        let (kind, name) = (Kind::of::<CustomResourceDefinition>(), self.versions.crd_key().name);
        let Some(crd) = self.env.cluster.read(&kind, None, &name).await? else { return Ok(None) };
        let (spec, stored) = (&crd.value()["spec"], self.version());
        let all = items(&spec["versions"]);
        if !all.iter().any(|it| it["name"] == stored && it["storage"] == true) {
            return Ok(None);
        }
        let others = |names: Vec<&Value>| {
            names
                .into_iter()
                .filter_map(Value::as_str)
                .filter(|it| *it != stored)
                .map(Into::into)
                .collect()
        };
        let with_served = |served: bool| {
            others(all.iter().filter(|it| it["served"] == served).map(|it| &it["name"]).collect())
        };
        let work = Work {
            uid: crd.uid().map(Into::into),
            stored_in: others(items(&crd.value()["status"]["storedVersions"]).iter().collect()),
            unserved: with_served(false),
            served: with_served(true),
        };
        Ok(Some((crd, work)))
    }

    async fn migrate_all(&mut self, work: &Work) -> Result<()> {
        let (cluster, kind) = (&self.env.cluster, &self.versions.stored.kind);
        // A kind that is not served would list as empty.
        cluster.require(kind).await?;
        let mut objects =
            Store::list(cluster, kind, &Scope::default(), &Selector::default()).await?.all();
        objects.retain(|object| !self.done.contains(&object.key()));
        let attempts = stream::iter(objects).map(|object| {
            let this = &*self;
            async move { (object.key(), this.migrate(object.object(), work).await) }
        });
        let mut failures = Vec::new();
        for (key, result) in attempts.buffer_unordered(OBJECTS_AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(()) => drop(self.done.insert(key)),
                Err(error) => failures.push((key, error)),
            }
        }
        let count = failures.len();
        let first = failures.into_iter().min_by(|one, other| one.0.cmp(&other.0));
        first.map_or(Ok(()), |(_, error)| {
            Err(error.context(format!("{count} of {kind} cannot be migrated yet")))
        })
    }

    async fn migrate(&self, mut live: Object, work: &Work) -> Result<()> {
        let (cluster, kind, key) =
            (&self.env.cluster, &self.versions.stored.kind, live.key().clone());
        for _ in 0..CONFLICTS {
            let moved = self.moved_entries(&live, work).await?;
            if moved.is_none() && work.stored_in.is_empty() {
                return Ok(());
            }
            // Even an empty patch has the server store the object in the current version.
            let operations = moved.iter().map(|moved| set_entries(moved)).collect();
            match patch(cluster, &live, &self.env.operator, operations, false).await {
                Err(RuntimeError::Stale(_)) => {}
                stored => return Ok(stored.map(drop)?),
            }
            let Some(now) = cluster.read(kind, key.namespace.as_deref(), &key.name).await? else {
                return Ok(());
            };
            live = now;
        }
        Err(Error::retry(format!("{key} keeps changing")))
    }

    /// The entries with those of the old versions translated, if there are any.
    async fn moved_entries(&self, live: &Object, work: &Work) -> Result<Option<Vec<Value>>> {
        let group = &self.versions.stored.kind.resource().group;
        let old = Vec::from_iter(
            work.stored_in.iter().chain(&work.unserved).map(|it| format!("{group}/{it}")),
        );
        if !other_versions(entries(live), live.api_version())
            .iter()
            .any(|it| old.iter().any(|old| old == it))
        {
            return Ok(None);
        }
        let (versions, live) = (self.versions.clone(), live.clone());
        let translation = async move {
            let mut problem = None;
            let moved = move_entries(entries(&live), live.api_version(), |version, fields| {
                let translated = old
                    .iter()
                    .any(|it| it == version)
                    .then(|| translate(&versions, live.value(), version, fields));
                translated?.map_err(|it| problem = Some(it)).ok()
            });
            problem
                .map_or(Ok(Some(moved)), |problem| Err(Error::retry(problem).context(live.key())))
        };
        self.env.tasks.isolate(translation, TRANSLATION_TIMEOUT).await
    }

    fn report(&self, work: &Work, is_finished: bool) {
        let crd = self.versions.crd_key().name;
        for (names, is_served) in [(&work.served, true), (&work.unserved, false)] {
            for name in names {
                let is_needed = is_served || !is_finished;
                self.env
                    .metrics
                    .gauge(NEEDED, &[("crd", &crd), ("version", name)])
                    .set(is_needed.into());
                match (is_finished, is_served) {
                    (false, _) => {}
                    (true, true) => tracing::info!(
                        "{crd}: nothing is stored as {name}; stop serving it once no client uses it"
                    ),
                    (true, false) => tracing::info!("{crd}: {name} can be dropped"),
                }
            }
        }
    }
}

impl Round for Migration<'_> {
    async fn run(&mut self) -> Result<Duration> {
        // Otherwise another installation converts it, and migrates.
        let is_ours = |(crd, _): &(Object, Work)| {
            self.endpoint
                .is_target_of(&crd.value()["spec"]["conversion"]["webhook"]["clientConfig"])
        };
        let Some((_, mut work)) = self.read().await?.filter(is_ours) else {
            return Ok(Duration::MAX);
        };
        if self.work.as_ref() != Some(&work) {
            (self.work, self.done, self.is_finished) = (Some(work.clone()), HashSet::new(), false);
            self.report(&work, false);
            if !(work.stored_in.is_empty() && work.unserved.is_empty()) {
                let (name, delay) = (self.versions.crd_key().name, self.delay.as_secs());
                tracing::info!(
                    "{name}: in {delay} s, migrating what is left of older versions to {}",
                    self.version()
                );
                // An API server that has not loaded this CRD yet still stores the old version.
                tokio::time::sleep(self.delay).await;
                return Ok(Duration::ZERO);
            }
        }
        if self.is_finished {
            return Ok(Duration::MAX);
        }
        if !(work.stored_in.is_empty() && work.unserved.is_empty()) {
            self.migrate_all(&work).await?;
        }
        if !work.stored_in.is_empty() {
            let Some((crd, _)) = self.read().await?.filter(|(_, now)| *now == work) else {
                return Ok(Duration::ZERO);
            };
            apply_status(
                &self.env.cluster,
                &crd,
                &self.env.operator,
                json!({"storedVersions": [self.version()]}),
            )
            .await?;
            tracing::info!(
                "{}: migrated {} objects to {}",
                crd.key().name,
                self.done.len(),
                self.version()
            );
            work.stored_in.clear();
        }
        self.report(&work, true);
        (self.work, self.done, self.is_finished) = (Some(work), HashSet::new(), true);
        Ok(Duration::MAX)
    }
}
