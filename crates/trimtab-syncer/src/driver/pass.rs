//! One pass over one object: sync it, or let go of it.

use std::sync::Arc;

use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;
use trimtab_controller::{Error, Meter, Needs, Pass, Reconcile, Result};

use super::{
    Context, Driven, Failure, Running, Source,
    ledger::{Clearance, Ledger},
};
use crate::Outcome;

const SYNCS: Meter = ("trimtab_syncs", "Syncs, by result");

pub(super) struct Syncs<S, R>(pub(super) Arc<Running<S, R>>);

/// The fingerprint of the last sync that needs no retry.
type Settled = Mutex<Option<u64>>;

impl<S: Driven, R: Source<S>> Reconcile for Syncs<S, R> {
    // An object that cannot be decoded must still be released.
    type Parent = PartialObjectMeta<R::Resource>;
    type State = Settled;

    async fn reconcile(&self, _: Self::Parent, last: &Settled, pass: Pass) -> Result<()> {
        let (running, cx) = (&self.0, Context::new(&pass, &self.0.identity.mark));
        if !pass.parent().is_terminating() {
            let object = pass.parent().parse()?;
            if running.source.claims(&object, &cx).await? {
                return running.sync(&object, last, &pass, &cx).await;
            }
        }
        // Its finalizer may have been taken off by hand.
        let was_synced = last.lock().take().is_some();
        running.let_go(&pass, cx.uid(), was_synced).await
    }

    fn needs(&self) -> Result<Needs> {
        Ok(self.0.needs.clone())
    }

    fn writes_conditions(&self) -> bool {
        false
    }

    fn field_manager(&self) -> Option<&str> {
        Some(&self.0.identity.manager)
    }
}

/// Asks for a sweep however the sync ends, also by a panic or a timeout.
struct SweepAfter<'a>(Option<&'a Ledger>);

impl Drop for SweepAfter<'_> {
    fn drop(&mut self) {
        self.0.inspect(|ledger| ledger.request());
    }
}

impl<S: Driven, R: Source<S>> Running<S, R> {
    async fn sync(
        &self,
        object: &R::Resource,
        last: &Settled,
        pass: &Pass,
        cx: &Context,
    ) -> Result<()> {
        pass.add_finalizer(&self.identity.finalizer).await?;
        let (before, mut sweep) = (last.lock().take(), SweepAfter(Some(&self.ledger)));
        let result = async {
            let _turn = self.ledger.claim(cx.uid()).await;
            let mut state = self.source.state(object, cx).await?;
            self.syncer.sync(&mut state).await.map_err(Failure::into_error)
        }
        .await;

        if result.as_ref().err().is_none_or(|error| error.is_permanent() || error.is_wait()) {
            let now = Some(cx.fingerprint());
            *last.lock() = now;
            sweep.0.take_if(|_| now == before);
        }
        let outcome = match &result {
            Ok(Outcome::Synced) => "synced",
            Ok(Outcome::Skipped) => "skipped",
            Err(error) if error.is_wait() => "waiting",
            Err(_) => "error",
        };
        self.env.count(SYNCS, &[("syncer", &self.identity.instance), ("result", outcome)]);
        let changes = cx.take_changes().join(", ");
        if !changes.is_empty() {
            tracing::info!("{}", trimtab_core::internal::text::printable(&changes));
            self.env.emit(pass.parent(), "Synced", &changes).await;
        }
        result.map(drop)
    }

    async fn let_go(&self, pass: &Pass, uid: &str, was_synced: bool) -> Result<()> {
        let (object, finalizer) = (pass.parent(), &self.identity.finalizer);
        let is_held = object.finalizers().any(|held| held == finalizer);
        let clearance = self.ledger.disown(uid, is_held.then(|| object.key()));
        if was_synced {
            self.ledger.request();
        }
        // A pass that waits has its status written, so this comes before the finalizer goes.
        if !object.is_terminating() || pass.is_leaving() {
            pass.set_status(|status: &mut Value| *status = Value::Null)?;
        }
        match clearance {
            _ if !is_held => Ok(()),
            Clearance::Pending => Err(Error::wait("what was made for it is being collected")),
            Clearance::Failed(error) => Err(Error::retry(error).with_reason("GcFailed")),
            Clearance::Granted => {
                pass.remove_finalizer(finalizer).await?;
                self.ledger.released(uid);
                Ok(())
            }
        }
    }
}
