//! What a controller waits for before its first pass, and how it confirms its stores.
//!
//! The stores start from the API server's watch cache, and a standby's watches may lag. Nothing is
//! done on the strength of state that is older than this process's leadership.

use futures::future::join_all;
use trimtab_core::ObjectKey;
use trimtab_runtime::{
    Cached, Store,
    internal::{confirm, confirm_one, is_confirmed},
};

use super::wiring::Shared;
use crate::{Error, Result};

impl Shared {
    fn stores(&self) -> impl Iterator<Item = &Store> {
        self.children.iter().chain([self.parents.store()])
    }

    /// Waits for the parents' list. A child's kind that cannot be listed is reported on each parent.
    pub(super) async fn warm_up(&self) -> Result<()> {
        let Self { env, parents, children, writes_conditions, .. } = self;
        let kind = parents.store().kind();
        if matches!(parents.store().synced().await, Ok(false)) {
            let remedy = "install the CRD that the `manifests` command prints";
            tracing::error!("waiting for {kind}, which the cluster does not serve; {remedy}");
        }
        parents.store().listed().await;
        if *writes_conditions && !env.cluster.require(kind).await?.has_status {
            return Err(Error::permanent(format!(
                "the CRD of {kind} has no status subresource; give it `status = \"trimtab::Status\"` and install it again"
            )));
        }
        join_all(children.iter().map(Store::synced)).await;
        env.mark_ready();
        Ok(())
    }

    /// Has every store confirmed by a list. Where that fails, each pass reads what it needs.
    pub(super) async fn confirm_all(&self) {
        join_all(self.stores().map(confirm)).await;
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.stores().all(is_confirmed)
    }

    /// The parent in a fresh state, if the cache has it at all. One that it lacks comes with the watch.
    pub(super) async fn confirmed_parent(&self, key: &ObjectKey) -> Result<Option<Cached>> {
        let confirm = confirm_one(self.parents.store(), &self.env.cluster, key, self.writer(key));
        // Boxed, or every pass would carry the large state of a request.
        Ok(Box::pin(confirm).await?.then(|| self.parents.get(key)).flatten())
    }
}
