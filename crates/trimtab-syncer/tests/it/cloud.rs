//! A cloud in memory, whose stages can be made to fail or to stall.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use trimtab_syncer::{Backends, Stage, SyncController};

#[derive(Clone, Default)]
pub(crate) struct Cloud(pub(crate) Arc<Mutex<World>>);

#[derive(Default)]
pub(crate) struct World {
    /// The backend of each owner's balancer.
    pub(crate) balancers: BTreeMap<String, String>,
    pub(crate) backends: BTreeSet<String>,
    pub(crate) calls: Vec<Stage>,
    pub(crate) failing: Vec<Stage>,
    pub(crate) panicking: Vec<Stage>,
    pub(crate) stalled: HashMap<Stage, CancellationToken>,
    /// Whether a stall blocks its thread, and so cannot be cancelled.
    pub(crate) blocking: bool,
}

pub(crate) struct Wish {
    pub(crate) owner: String,
    pub(crate) backend: String,
}

impl Cloud {
    async fn enter(&self, stage: Stage) -> io::Result<()> {
        let stall = {
            let mut world = self.0.lock();
            world.calls.push(stage);
            assert!(!world.panicking.contains(&stage), "a planted panic");
            world.stalled.get(&stage).cloned()
        };
        let is_blocking = self.0.lock().blocking;
        match stall {
            Some(stall) if is_blocking => futures::executor::block_on(stall.cancelled()),
            Some(stall) => stall.cancelled().await,
            None => {}
        }
        if self.0.lock().failing.contains(&stage) {
            Err(io::Error::other("over quota"))
        } else {
            Ok(())
        }
    }
}

impl SyncController for Cloud {
    type State = Wish;
    type GcState = BTreeSet<String>;
    type Error = io::Error;

    async fn sync_backends(&self, wish: &mut Wish) -> io::Result<Backends> {
        self.enter(Stage::Backends).await?;
        if wish.backend.is_empty() {
            return Ok(Backends::Skip);
        }
        self.0.lock().backends.insert(wish.backend.clone());
        Ok(Backends::Synced)
    }

    async fn sync_load_balancer(&self, wish: &mut Wish) -> io::Result<()> {
        self.enter(Stage::LoadBalancer).await?;
        let mut world = self.0.lock();
        if !world.backends.contains(&wish.backend) {
            return Err(io::Error::other("the backend was collected under the sync"));
        }
        world.balancers.insert(wish.owner.clone(), wish.backend.clone());
        Ok(())
    }

    async fn post_process(&self, _: &mut Wish) -> io::Result<()> {
        self.enter(Stage::PostProcess).await
    }

    async fn gc_load_balancers(&self, keep: &mut BTreeSet<String>) -> io::Result<()> {
        self.enter(Stage::GcLoadBalancers).await?;
        self.0.lock().balancers.retain(|owner, _| keep.contains(owner));
        Ok(())
    }

    async fn gc_backends(&self, _: &mut BTreeSet<String>) -> io::Result<()> {
        self.enter(Stage::GcBackends).await?;
        let World { balancers, backends, .. } = &mut *self.0.lock();
        backends.retain(|backend| balancers.values().any(|used| used == backend));
        Ok(())
    }
}
