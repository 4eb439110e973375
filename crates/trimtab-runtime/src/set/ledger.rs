//! One run's view of the stored inventory.
//!
//! Every write holds only if nobody else has written since, and every run that changes members
//! writes first. So of two runs that overlap, the one that would shrink the inventory is stopped,
//! or the other sees that it has and grows it again.

use trimtab_core::{
    Claim, Object, ObjectKey, Preparation,
    internal::ownership::{Inventory, is_restored},
};

use super::{MANAGER, Set};
use crate::{DeleteOptions, Error, Kind, Result, Runtime, Served, apply::Expect};

/// How often the inventory is grown again while other runs keep writing to it.
const ATTEMPTS: usize = 5;

pub(super) struct Ledger<'a> {
    set: &'a Set,
    served: Served,
    stored: Option<Object>,
    pub(super) listed: Inventory,
}

impl<'a> Ledger<'a> {
    pub(super) async fn open(set: &'a Set) -> Result<Self> {
        let served = set.cluster.require(&Kind::new("v1", "ConfigMap")).await?;
        let mut listed = set.inventory();
        let stored = set.cluster.get(&served, listed.key()).await?;
        if let Some(stored) = &stored {
            listed = listed.with_stored(stored)?;
        } else {
            // The one member that has to be made before the inventory that lists it.
            match set.cluster.read(&Kind::new("v1", "Namespace"), None, &set.namespace).await {
                Ok(Some(home))
                    if set.owner().claim(&home) == Claim::Ours
                        || is_restored(&set.owner(), &home) =>
                {
                    listed = listed.with([home.key()])
                }
                Ok(_) | Err(Error::Forbidden { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { set, served, stored, listed })
    }

    pub(super) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub(super) fn covers(&self, members: &[ObjectKey]) -> bool {
        self.is_stored() && self.listed.clone().with(members) == self.listed
    }

    /// Announces a run that may make these members.
    pub(super) async fn grow(&mut self, members: &[ObjectKey]) -> Result<()> {
        self.write(self.listed.clone().with(members)).await
    }

    /// Fails if the server would refuse [`grow`](Self::grow).
    pub(super) async fn try_growing(&self, members: &[ObjectKey]) -> Result<()> {
        self.send(&self.listed.clone().with(members), true).await.map(drop)
    }

    /// Takes note that the stored inventory has gone with its namespace.
    pub(super) fn forget_stored(&mut self) {
        self.stored = None;
    }

    /// Fails if another run has begun or ended since this one was announced, after making sure
    /// that the inventory still covers what this one made.
    pub(super) async fn confirm(&mut self, members: &[ObjectKey]) -> Result<()> {
        let mut now = Self::open(self.set).await?;
        if now.version() == self.version() {
            return Ok(());
        }
        for _ in 0..ATTEMPTS {
            match now.grow(members).await {
                Err(Error::Overlap(_)) => now = Self::open(self.set).await?,
                grown => return grown.and(Err(self.overlap())),
            }
        }
        Err(self.overlap())
    }

    /// Lists just what it takes to find `members`. With none, the inventory is deleted.
    pub(super) async fn shrink(&mut self, members: &[ObjectKey]) -> Result<()> {
        match &self.stored {
            Some(stored) if members.is_empty() => {
                let mut options = DeleteOptions::default();
                options.resource_version = stored.resource_version().map(str::to_owned);
                let removed = self.set.cluster.remove(&self.served, stored.key(), &options).await;
                removed.map(drop).map_err(|error| self.explain(error))
            }
            Some(_) => match self.set.inventory().with(members) {
                needed if needed == self.listed => Ok(()),
                needed => self.write(needed).await,
            },
            None => Ok(()),
        }
    }

    async fn write(&mut self, inventory: Inventory) -> Result<()> {
        (self.stored, self.listed) = (Some(self.send(&inventory, false).await?), inventory);
        Ok(())
    }

    async fn send(&self, inventory: &Inventory, dry_run: bool) -> Result<Object> {
        let next = inventory.successor_of(self.stored.as_ref())?;
        let desired = Preparation::new(MANAGER).prepare(next, None)?;
        let expect = self.stored.as_ref().map_or(Expect::Nothing, Expect::Exactly);
        let stored = self.set.cluster.write(&self.served, &desired, expect, dry_run).await;
        stored.map_err(|error| self.explain(error))
    }

    fn version(&self) -> Option<&str> {
        self.stored.as_ref().and_then(Object::resource_version)
    }

    fn explain(&self, error: Error) -> Error {
        if matches!(error, Error::Stale(_)) { self.overlap() } else { error }
    }

    fn overlap(&self) -> Error {
        Error::Overlap(self.set.to_string())
    }
}
