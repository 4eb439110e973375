//! One pass over one object: sync it, or wait for the collection of its external resources.

use std::sync::Arc;

use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;
use trimtab_controller::{
    Error, Needs, Pass, Reconcile, Result,
    internal::{Meter, PassExt, emit},
};

use super::{
    Context, Failure, Source,
    schedule::{Collected, GcSchedule},
    shared::{Driven, Shared},
};
use crate::Outcome;

const SYNCS: Meter = ("trimtab_syncs", "Syncs, by result");

pub(super) struct Syncs<S, R> {
    pub(super) shared: Arc<Shared<S, R>>,
    pub(super) needs: Needs,
}

/// The fingerprint of the last sync that needs no retry.
type Settled = Mutex<Option<u64>>;

impl<S: Driven, R: Source<S>> Reconcile for Syncs<S, R> {
    // An object that cannot be decoded must still be released.
    type Parent = PartialObjectMeta<R::Resource>;
    type State = Settled;

    async fn reconcile(&self, _: Self::Parent, last: &Settled, pass: Pass) -> Result<()> {
        let cx = Context::new(&pass, &self.shared.identity);
        let is_held = self.shared.has_finalizer(pass.parent());
        pass.set_claimed(is_held);
        if !pass.parent().is_terminating() {
            let object = pass.parent().parse()?;
            if self.shared.source.claims(&object, &cx).await? {
                pass.set_claimed(true);
                return match pass.is_preview() {
                    true => self.preview(&object, &pass, &cx).await,
                    false => self.sync(&object, last, &pass, &cx).await,
                };
            }
        }
        if pass.is_preview() {
            if is_held {
                pass.performed("", "collect what was made for it");
            }
            return Ok(());
        }
        // Its finalizer may have been taken off by hand.
        let was_synced = last.lock().take().is_some();
        self.finalize(&pass, cx.uid(), was_synced).await
    }

    fn needs(&self) -> Result<Needs> {
        Ok(self.needs.clone())
    }

    fn writes_conditions(&self) -> bool {
        self.shared.writes_conditions
    }

    fn field_manager(&self) -> Option<&str> {
        Some(&self.shared.identity.manager)
    }
}

/// Asks for a collection however the sync ends, also by a panic or a timeout.
struct CollectAfter<'a>(Option<&'a GcSchedule>);

impl Drop for CollectAfter<'_> {
    fn drop(&mut self) {
        self.0.inspect(|schedule| schedule.request());
    }
}

impl<S: Driven, R: Source<S>> Syncs<S, R> {
    async fn preview(&self, object: &R::Resource, pass: &Pass, cx: &Context) -> Result<()> {
        let mut state = self.shared.source.state(object, cx).await?;
        let lines = self.shared.syncer.preview(&mut state).await.map_err(Failure::into_error)?;
        lines.iter().for_each(|line| pass.performed("", line));
        Ok(())
    }

    async fn sync(
        &self,
        object: &R::Resource,
        last: &Settled,
        pass: &Pass,
        cx: &Context,
    ) -> Result<()> {
        let Shared { syncer, source, identity, env, schedule, .. } = &*self.shared;
        pass.add_finalizer(&identity.finalizer).await?;
        let (before, mut collect) = (last.lock().take(), CollectAfter(Some(schedule)));
        let result = async {
            let _no_collection = schedule.begin_sync(cx.uid()).await;
            let mut state = source.state(object, cx).await?;
            cx.call("sync", async { syncer.sync(&mut state).await.map_err(Failure::into_error) })
                .await
        }
        .await;

        if result.as_ref().err().is_none_or(|error| error.is_permanent() || error.is_wait()) {
            let now = Some(cx.fingerprint());
            *last.lock() = now;
            collect.0.take_if(|_| now == before);
        }
        let outcome = match &result {
            Ok(Outcome::Synced) => "synced",
            Ok(Outcome::Skipped) => "skipped",
            Err(error) if error.is_wait() => "waiting",
            Err(_) => "error",
        };
        env.metrics.counter(SYNCS, &[("syncer", &identity.instance), ("result", outcome)]).inc();
        let changes = cx.take_changes().join(", ");
        if !changes.is_empty() {
            tracing::info!("{}", trimtab_core::internal::text::printable(&changes));
            emit(env, pass.parent(), "Normal", "Synced", &changes).await;
        }
        match result? {
            Outcome::Skipped if self.shared.writes_conditions => {
                Err(Error::wait("the sync stopped early").with_reason("Skipped"))
            }
            _ => Ok(()),
        }
    }

    async fn finalize(&self, pass: &Pass, uid: &str, was_synced: bool) -> Result<()> {
        let (object, schedule) = (pass.parent(), &self.shared.schedule);
        let is_held = self.shared.has_finalizer(object);
        let collected = schedule.mark_garbage(uid, is_held.then(|| object.key()));
        if was_synced {
            schedule.request();
        }
        // A pass that waits has its status written, so this comes before the finalizer goes.
        if !object.is_terminating() || pass.is_leaving() {
            pass.set_claimed(false);
            pass.set_status(|status: &mut Value| *status = Value::Null)?;
        }
        match collected {
            _ if !is_held => Ok(()),
            Collected::Pending => Err(Error::wait("what was made for it is being collected")),
            Collected::Failed(error) => Err(Error::retry(error).with_reason("GcFailed")),
            Collected::Done => {
                pass.remove_finalizer(&self.shared.identity.finalizer).await?;
                schedule.note_finalized(uid);
                Ok(())
            }
        }
    }
}
