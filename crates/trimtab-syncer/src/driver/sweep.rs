//! Collects what no object needs, and releases the objects that have left the driver's view.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::Selector;
use tokio::time::{sleep, timeout};
use trimtab_controller::{Error, Meter, Result, backoff};
use trimtab_core::{Object, ObjectKey, printable};
use trimtab_runtime::{Cached, Event, Runtime, Store};

use super::{Driven, Failure, Keep, Running, Source};

const SWEEPS: Meter = ("trimtab_sweeps", "Collections of things outside the cluster, by result");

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
        let (timing, mut failures, mut is_first) = (self.timing, 0_u32, true);
        loop {
            let result = self.sweep(is_first).await;
            let outcome = if result.is_ok() { "success" } else { "error" };
            self.env.count(SWEEPS, &[("syncer", &self.identity.instance), ("result", outcome)]);
            if let Err(error) = result {
                failures = failures.saturating_add(1);
                let (tenant, error) = (self.env.tenant(), error.context(&self.identity.instance));
                tracing::warn!(tenant, "{}", printable(&error.to_string()));
                let delay = error.delay().unwrap_or_default();
                sleep(backoff(failures).max(timing.gc_quiet).max(delay)).await;
            } else {
                (failures, is_first) = (0, false);
                let due = self.ledger.due(timing.gc_quiet, timing.gc_latest);
                let _ = timeout(timing.gc_period, due).await;
            }
        }
    }

    async fn sweep(self: &Arc<Self>, is_first: bool) -> Result<()> {
        if !self.objects.synced().await? {
            return Err(trimtab_runtime::Error::NotServed(self.objects.kind().clone()).into());
        }
        if is_first {
            self.find_stranded().await?;
        }
        let departed = self.ledger.departed();
        let (mut stranded, mut keep) = (Vec::new(), BTreeMap::new());
        for (uid, key) in &departed {
            let (cluster, kind) = (self.env.cluster(), self.objects.kind());
            let found = cluster.read(kind, key.namespace.as_deref(), &key.name).await?;
            match found.filter(|found| found.uid() == Some(uid)) {
                Some(found) if self.env.is_stranded(&found, &self.identity.finalizer) => {
                    stranded.push(found);
                }
                // It has come back, and the cache may not know yet.
                Some(found) if self.env.is_held_in_scope(&found, &self.identity.finalizer) => {
                    keep.insert(uid.clone(), key.clone());
                }
                _ => {}
            }
        }

        self.collect(keep).await?;
        for object in &stranded {
            self.env.release(object, &self.identity.manager, &self.identity.finalizer).await?;
        }
        departed.keys().for_each(|uid| self.ledger.released(uid));
        Ok(())
    }

    /// Runs the syncer's collection, which keeps `objects` and all that are ours and in view.
    async fn collect(self: &Arc<Self>, mut objects: BTreeMap<String, ObjectKey>) -> Result<()> {
        let turn = self.ledger.alone().await;
        objects
            .extend(self.objects.all().iter().filter_map(|it| Some((it.uid()?.into(), it.key()))));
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

    /// Finds the objects that left the selector while nobody ran.
    async fn find_stranded(&self) -> Result<()> {
        if self.env.selector().selects_all() {
            return Ok(());
        }
        let (cluster, scope) = (self.env.cluster(), self.env.cache().scope());
        let all = Store::list(cluster, self.objects.kind(), scope, &Selector::default()).await?;
        for object in all.all() {
            if let Some(uid) = object.uid()
                && self.env.is_stranded(&object.object(), &self.identity.finalizer)
            {
                self.ledger.depart(uid, object.key());
            }
        }
        Ok(())
    }
}
