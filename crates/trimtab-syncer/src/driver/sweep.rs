//! Collects what no object needs, and releases the objects that have left the driver's view.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::core::Selector;
use tokio::time::{sleep, timeout};
use trimtab_controller::{Error, Meter, Result, backoff};
use trimtab_core::{Object, ObjectKey, internal::text::printable};
use trimtab_runtime::{Cached, Event, Runtime, Store};

use super::{Driven, Failure, Keep, Running, Source};

const SWEEPS: Meter = ("trimtab_gc_runs", "Collections of things outside the cluster, by result");

/// The objects that may hold our finalizer but are not in the cache, by uid.
type Absent = HashMap<String, ObjectKey>;

impl<S: Driven, R: Source<S>> Running<S, R> {
    /// No pass comes to an object that is no longer in view.
    pub(super) fn notice(&self, event: &Event) {
        let Some((before, uid)) = event.before.as_ref().and_then(|it| Some((it, it.uid()?))) else {
            return;
        };
        if event.after.as_ref().and_then(Cached::uid) == Some(uid) {
            return;
        }
        if self.ledger.forget(uid) {
            self.ledger.request();
        }
        if self.is_held(&before.object()) {
            self.ledger.depart(uid, before.key());
        }
    }

    fn is_held(&self, object: &Object) -> bool {
        object.finalizers().any(|held| held == self.identity.finalizer)
    }

    pub(super) async fn keep_sweeping(self: &Arc<Self>) {
        self.objects.listed().await;
        if !self.env.lead().await {
            return;
        }
        let (timing, mut absent, mut retries, mut is_first) =
            (self.timing, Absent::new(), 0_u32, true);
        loop {
            let result = self.sweep(&mut absent, is_first).await;
            let outcome = if result.is_ok() { "success" } else { "error" };
            self.env.count(SWEEPS, &[("syncer", &self.identity.instance), ("result", outcome)]);
            let is_settled = result.is_ok() && absent.is_empty();
            retries = if is_settled { 0 } else { retries.saturating_add(1) };
            if let Err(error) = result {
                let delay = error.delay().unwrap_or_default();
                self.warn(error);
                sleep(backoff(retries).max(timing.gc_quiet).max(delay)).await;
            } else {
                is_first = false;
                let retry = backoff(retries).max(timing.gc_quiet).min(timing.gc_period);
                let due = self.ledger.due(timing.gc_quiet, timing.gc_latest);
                let _ = timeout(if is_settled { timing.gc_period } else { retry }, due).await;
            }
        }
    }

    fn warn(&self, error: Error) {
        let error = error.context(&self.identity.instance).to_string();
        tracing::warn!(tenant = self.env.tenant(), "{}", printable(&error));
    }

    /// Leaves in `absent` the objects that the next sweep has to read again.
    async fn sweep(self: &Arc<Self>, absent: &mut Absent, is_first: bool) -> Result<()> {
        self.check_cache().await?;
        if is_first {
            absent.extend(self.find_absent().await?);
        }
        absent.extend(self.ledger.take_departed());
        let (mut stranded, mut unseen) = (Vec::new(), BTreeMap::new());
        for (uid, key) in &*absent {
            let (cluster, kind) = (self.env.cluster(), self.objects.kind());
            let found = cluster.read(kind, key.namespace.as_deref(), &key.name).await?;
            match found.filter(|found| found.uid() == Some(uid)) {
                Some(found) if self.env.is_stranded(&found, &self.identity.finalizer) => {
                    stranded.push((uid.clone(), found));
                }
                // It is ours, and the cache may not know yet.
                Some(found) if self.env.is_held_in_scope(&found, &self.identity.finalizer) => {
                    unseen.insert(uid.clone(), key.clone());
                }
                _ => {}
            }
        }

        self.collect(unseen.clone()).await?;
        *absent = unseen.into_iter().filter(|(uid, key)| !self.is_cached(uid, key)).collect();
        // One object that refuses the write must hold up neither the others nor the next sweep.
        for (uid, object) in stranded {
            let (manager, finalizer) = (&self.identity.manager, &self.identity.finalizer);
            if let Err(error) = self.env.release(&object, manager, finalizer).await {
                self.warn(error);
                absent.insert(uid, object.key().clone());
            }
        }
        Ok(())
    }

    fn is_cached(&self, uid: &str, key: &ObjectKey) -> bool {
        self.objects.get(key).is_some_and(|cached| cached.uid() == Some(uid))
    }

    async fn check_cache(&self) -> Result<()> {
        let kind = self.objects.kind();
        if !self.objects.synced().await? {
            return Err(trimtab_runtime::Error::NotServed(kind.clone()).into());
        }
        Ok(())
    }

    /// Runs the syncer's collection, which keeps `objects` and all that are ours and in view.
    async fn collect(self: &Arc<Self>, mut objects: BTreeMap<String, ObjectKey>) -> Result<()> {
        let turn = self.ledger.alone().await;
        // The wait may have been long, and a kind that stops being served empties the cache.
        self.check_cache().await?;
        objects
            .extend(self.objects.all().iter().filter_map(|it| Some((it.uid()?.into(), it.key()))));
        // The cache is emptied a moment before it says so. Discovery knows first.
        self.env.cluster().require(self.objects.kind()).await?;
        let sweep = self.ledger.begin(&mut objects);
        let (running, keep) = (self.clone(), Keep { mark: self.identity.mark.clone(), objects });
        let work = async move {
            // Held by the work itself, which outlives its timeout if it blocks.
            let _turn = turn;
            let mut state = running.source.gc_state(keep).await?;
            running.syncer.gc(&mut state).await.map_err(Failure::into_error)
        };
        let result = self.env.isolate(work, self.timing.timeout).await;
        for key in self.ledger.end(sweep, result.as_ref().err().map(Error::to_string)) {
            self.trigger.queue(key.namespace.as_deref(), &key.name);
        }
        result
    }

    /// Finds the objects that left the selector while nobody ran, and those that an earlier leader
    /// synced while this process's watch lagged.
    async fn find_absent(&self) -> Result<Absent> {
        // A provider brings the cache up to date once, for all its tenants.
        if self.env.tenant().is_some() && self.env.selector().selects_all() {
            return Ok(Absent::new());
        }
        let (cluster, scope) = (self.env.cluster(), self.env.cache().scope());
        let all = Store::list(cluster, self.objects.kind(), scope, &Selector::default()).await?;
        let finalizer = &self.identity.finalizer;
        let absent = all.all().into_iter().filter_map(|cached| {
            let (uid, key, object) = (cached.uid()?, cached.key(), cached.object());
            let is_unseen =
                self.env.is_held_in_scope(&object, finalizer) && !self.is_cached(uid, &key);
            (is_unseen || self.env.is_stranded(&object, finalizer)).then(|| (uid.to_owned(), key))
        });
        Ok(absent.collect())
    }
}
