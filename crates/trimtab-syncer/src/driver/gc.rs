//! Collects the external resources that no object needs, and takes the finalizer off the objects
//! that have left the operator's selector.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::json;
use tokio::{
    sync::OwnedRwLockWriteGuard,
    time::{sleep, timeout},
};
use trimtab_controller::{
    Error, Result,
    internal::{Finalizers, Membership, Meter, backoff},
};
use trimtab_core::{
    Object, ObjectKey,
    internal::{applying::owned_status, text::printable},
};
use trimtab_runtime::{
    Cached, Event, Runtime,
    internal::{apply_status, metadata},
};

use super::{
    Failure, Keep, Source,
    shared::{Driven, Shared},
};

const RUNS: Meter = ("trimtab_gc_runs", "Collections of things outside the cluster, by result");

pub(super) struct Collector<S, R> {
    shared: Arc<Shared<S, R>>,
    /// The objects that may hold our finalizer and that the cache may lack, by uid. Each collection
    /// reads them from the server.
    uncached: HashMap<String, ObjectKey>,
    has_caught_up: bool,
}

impl<S: Driven, R: Source<S>> Collector<S, R> {
    /// Collects for as long as this process leads. A collection that has begun runs to its end.
    pub(super) async fn run(shared: Arc<Shared<S, R>>) {
        let Shared { env, objects, schedule, timing, identity, .. } = &*shared;
        if env.tasks.until_stopping(objects.store().listed()).await.is_none() || !env.lead().await {
            return;
        }
        // A standby notes nothing: catching up finds what left the cache before now.
        let listener = shared.clone();
        let _listening =
            objects.listen(Arc::new(move |key, event| on_event(&listener, key, event)));

        let mut this =
            Self { shared: shared.clone(), uncached: HashMap::new(), has_caught_up: false };
        let mut retries = 0_u32;
        while let Some(result) = this.run_once().await.transpose() {
            let outcome = if result.is_ok() { "success" } else { "error" };
            env.metrics.counter(RUNS, &[("syncer", &identity.instance), ("result", outcome)]).inc();
            let is_settled = result.is_ok() && this.uncached.is_empty();
            retries = if is_settled { 0 } else { retries.saturating_add(1) };
            let retry = backoff(retries).max(timing.gc_quiet);
            let pause = async {
                if let Err(error) = result {
                    let delay = retry.max(error.delay().unwrap_or_default());
                    this.warn(error);
                    return sleep(delay).await;
                }
                let latest =
                    if is_settled { timing.gc_period } else { retry.min(timing.gc_period) };
                let _ = timeout(latest, schedule.due(timing.gc_quiet, timing.gc_latest)).await;
            };
            if env.tasks.until_stopping(pause).await.is_none() {
                return;
            }
        }
    }

    /// One collection; `None` if the driver is told to stop before it begins.
    async fn run_once(&mut self) -> Result<Option<()>> {
        let shared = self.shared.clone();
        let (tasks, objects) = (&shared.env.tasks, &shared.objects);
        let Some(found) = tasks.until_stopping(self.read_uncached()).await else { return Ok(None) };
        let is_unselected = |it: &Object| objects.membership(it) == Membership::Unselected;
        let (unselected, ours): (Vec<_>, Vec<_>) = found?.into_iter().partition(is_unselected);

        let Some(guard) = tasks.until_stopping(shared.schedule.exclude_syncs()).await else {
            return Ok(None);
        };
        let keep = ours.iter().filter_map(|it| Some((it.uid()?.to_owned(), it.key().clone())));
        self.collect(keep.collect(), guard).await?;

        self.uncached.retain(|uid, key| objects.get(key).is_none_or(|it| it.uid() != Some(uid)));
        // One object that refuses the write must hold up neither the others nor the next collection.
        for object in unselected {
            match self.remove_finalizer(&object).await {
                Ok(()) => drop(self.uncached.remove(object.uid().unwrap_or_default())),
                Err(error) => self.warn(error),
            }
        }
        Ok(Some(()))
    }

    /// Returns the uncached objects that still hold our finalizer, and forgets the others.
    async fn read_uncached(&mut self) -> Result<Vec<Object>> {
        let Shared { env, objects, schedule, .. } = &*self.shared;
        self.check_cache().await?;
        let is_ours = |object: &Object| {
            self.shared.has_finalizer(object) && objects.membership(object) != Membership::Foreign
        };
        if !self.has_caught_up {
            for object in objects.missed().await?.into_iter().filter(is_ours) {
                self.uncached
                    .extend(object.uid().map(|uid| (uid.to_owned(), object.key().clone())));
            }
            self.has_caught_up = true;
        }
        self.uncached.extend(schedule.take_removed());
        let mut found = Vec::new();
        for (uid, key) in self.uncached.clone() {
            let live =
                env.cluster.read(objects.store().kind(), key.namespace.as_deref(), &key.name);
            match live.await?.filter(|live| live.uid() == Some(&uid) && is_ours(live)) {
                Some(live) => found.push(live),
                None => drop(self.uncached.remove(&uid)),
            }
        }
        Ok(found)
    }

    async fn check_cache(&self) -> Result<()> {
        let store = self.shared.objects.store();
        if !store.synced().await? {
            return Err(trimtab_runtime::Error::NotServed(store.kind().clone()).into());
        }
        Ok(())
    }

    /// Runs the syncer's collection, which keeps `objects` and the cached ones that are no garbage.
    async fn collect(
        &self,
        mut objects: BTreeMap<String, ObjectKey>,
        no_syncs: OwnedRwLockWriteGuard<()>,
    ) -> Result<()> {
        let Shared { env, objects: cached, schedule, identity, timing, trigger, .. } =
            &*self.shared;
        // The wait may have been long, and a kind that stops being served empties the cache.
        self.check_cache().await?;
        objects.extend(cached.all().iter().filter_map(|it| Some((it.uid()?.into(), it.key()))));
        // The cache is emptied a moment before it says so. Discovery knows first.
        env.cluster.require(cached.store().kind()).await?;
        let number = schedule.begin(&mut objects);
        let (mark, instance) = (identity.mark.clone(), identity.instance.clone());
        let (shared, keep) =
            (self.shared.clone(), Keep { mark, objects, instance, outside: env.outside() });
        let work = async move {
            // Held by the work itself, which outlives its timeout if it blocks.
            let _no_syncs = no_syncs;
            let mut state = shared.source.gc_state(keep).await?;
            let gc = async { shared.syncer.gc(&mut state).await.map_err(Failure::into_error) };
            shared.env.outside().write(&shared.identity.instance, "gc", gc).await
        };
        let result = env.tasks.isolate(work, timing.timeout).await;
        for key in schedule.end(number, result.as_ref().err().map(Error::to_string)) {
            trigger.queue(key.namespace.as_deref(), &key.name);
        }
        result
    }

    /// Takes our fields of the status, and then the finalizer, off an unselected object.
    async fn remove_finalizer(&self, object: &Object) -> Result<()> {
        let Shared { env, objects, identity, .. } = &*self.shared;
        let (cluster, manager, mut object) = (&env.cluster, &*identity.manager, object.clone());
        if !owned_status(&object, manager).is_empty() {
            object = apply_status(cluster, &object, manager, json!({})).await?;
        }
        // The status write goes through even if the object has been selected again meanwhile.
        if objects.membership(&object) == Membership::Unselected {
            let finalizers = Finalizers { cluster, parents: &**objects, manager, writer: None };
            finalizers.set(&object, &identity.finalizer, false).await?;
        }
        Ok(())
    }

    fn warn(&self, error: Error) {
        let error = error.context(&self.shared.identity.instance).to_string();
        tracing::warn!(tenant = self.shared.objects.share(), "{}", printable(&error));
    }
}

/// No pass comes to an object that has left the cache.
fn on_event<S, R>(shared: &Shared<S, R>, key: &ObjectKey, event: &Event) {
    let Some((before, uid)) = event.before.as_ref().and_then(|it| Some((it, it.uid()?))) else {
        return;
    };
    if event.after.as_ref().and_then(Cached::uid) == Some(uid) {
        return;
    }
    if shared.schedule.forget(uid) {
        shared.schedule.request();
    }
    if shared.has_finalizer(&metadata(before)) {
        shared.schedule.note_removed(uid, key.clone());
    }
}
