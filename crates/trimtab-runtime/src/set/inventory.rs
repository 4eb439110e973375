//! Reads and writes the ConfigMap that holds a set's inventory.
//!
//! Each write has the last `resourceVersion` as its precondition, and a run writes the inventory
//! before it changes members. So if two runs overlap, either the run that would shrink the inventory
//! gets a conflict, or the other run notices and grows the inventory again.

use trimtab_core::{
    Claim, Object, ObjectKey, Preparation,
    internal::ownership::{Inventory, is_restored},
};

use crate::{
    DeleteOptions, Error, Kind, Kubernetes, Result, Runtime, Served, apply::Expect, delete::remove,
};

/// How often the inventory is grown again while other runs keep writing to it.
const ATTEMPTS: usize = 5;

/// The inventory as this run last read or wrote it.
pub(super) struct StoredInventory {
    cluster: Kubernetes,
    served: Served,
    stored: Option<Object>,
    pub(super) listed: Inventory,
}

impl StoredInventory {
    /// Reads the stored form of `inventory`, which need not exist.
    pub(super) async fn read(cluster: &Kubernetes, inventory: &Inventory) -> Result<Self> {
        let served = cluster.require(&Kind::new("v1", "ConfigMap")).await?;
        let (mut listed, owner) = (inventory.emptied(), inventory.owner());
        let stored = cluster.get(&served, listed.key()).await?;
        if let Some(stored) = &stored {
            listed = listed.with_stored(stored)?;
        } else {
            // The set's own Namespace is the only member that is created before the inventory.
            match cluster.read(&Kind::new("v1", "Namespace"), None, inventory.namespace()).await {
                Ok(Some(live))
                    if owner.claim(&live) == Claim::Ours || is_restored(&owner, &live) =>
                {
                    listed = listed.with([live.key()])
                }
                Ok(_) | Err(Error::Forbidden { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self { cluster: cluster.clone(), served, stored, listed })
    }

    pub(super) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub(super) fn covers(&self, members: &[ObjectKey]) -> bool {
        self.is_stored() && self.listed.clone().with(members) == self.listed
    }

    /// Adds the kinds and namespaces of `members`. The write also tells other runs of this one.
    pub(super) async fn grow(&mut self, members: &[ObjectKey]) -> Result<()> {
        self.write(self.listed.clone().with(members)).await
    }

    /// Fails if the server would refuse [`grow`](Self::grow).
    pub(super) async fn dry_run_grow(&self, members: &[ObjectKey]) -> Result<()> {
        self.send(&self.listed.clone().with(members), true).await.map(drop)
    }

    /// Records that the ConfigMap was deleted with its namespace.
    pub(super) fn forget_stored(&mut self) {
        self.stored = None;
    }

    /// Fails if another run has written the inventory since this run did. In that case, it first
    /// makes sure that the inventory still covers `members`.
    pub(super) async fn confirm(&mut self, members: &[ObjectKey]) -> Result<()> {
        let mut now = Self::read(&self.cluster, &self.listed).await?;
        if now.version() == self.version() {
            return Ok(());
        }
        for _ in 0..ATTEMPTS {
            match now.grow(members).await {
                Err(Error::Overlap(_)) => now = Self::read(&self.cluster, &self.listed).await?,
                grown => return grown.and(Err(self.overlap())),
            }
        }
        Err(self.overlap())
    }

    /// Keeps only the kinds and namespaces of `members`. With no members, it deletes the inventory.
    pub(super) async fn shrink(&mut self, members: &[ObjectKey]) -> Result<()> {
        match &self.stored {
            Some(stored) if members.is_empty() => {
                let mut options = DeleteOptions::default();
                options.resource_version = stored.resource_version().map(str::to_owned);
                let removed = remove(&self.cluster, &self.served, stored.key(), &options).await;
                removed.map(drop).map_err(|error| self.explain(error))
            }
            Some(_) => match self.listed.emptied().with(members) {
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
        let desired = Preparation::new(inventory.owner().manager()).prepare(next, None)?;
        let expect = self.stored.as_ref().map_or(Expect::Nothing, Expect::Exactly);
        let stored = self.cluster.write(&self.served, &desired, expect, dry_run).await;
        stored.map_err(|error| self.explain(error))
    }

    fn version(&self) -> Option<&str> {
        self.stored.as_ref().and_then(Object::resource_version)
    }

    fn explain(&self, error: Error) -> Error {
        if matches!(error, Error::Stale(_)) { self.overlap() } else { error }
    }

    fn overlap(&self) -> Error {
        Error::Overlap(format!("set {}", self.listed))
    }
}
