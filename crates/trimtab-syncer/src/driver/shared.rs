use std::{sync::Arc, time::Duration};

use trimtab_controller::{
    Trigger,
    internal::{Env, Parents},
};
use trimtab_core::Object;

use super::{Failure, identity::Identity, schedule::GcSchedule};
use crate::Syncer;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub(super) timeout: Duration,
    pub(super) resync: Duration,
    pub(super) gc_period: Duration,
    pub(super) gc_quiet: Duration,
    pub(super) gc_latest: Duration,
}

/// What the syncs and the garbage collector of one running driver share.
pub(super) struct Shared<S, R> {
    pub(super) syncer: Arc<S>,
    pub(super) source: Arc<R>,
    pub(super) timing: Timing,
    pub(super) writes_conditions: bool,
    pub(super) identity: Identity,
    pub(super) env: Env,
    pub(super) objects: Arc<dyn Parents>,
    pub(super) schedule: GcSchedule,
    pub(super) trigger: Trigger,
}

impl<S, R> Shared<S, R> {
    pub(super) fn has_finalizer(&self, object: &Object) -> bool {
        object.finalizers().any(|held| held == self.identity.finalizer)
    }
}

/// A [`Syncer`] whose errors a driver can report.
pub(super) trait Driven: Syncer<SyncError: Failure, GcError: Failure> {}

impl<S: Syncer<SyncError: Failure, GcError: Failure>> Driven for S {}
