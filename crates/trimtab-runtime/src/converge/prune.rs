use std::collections::BTreeMap;

use trimtab_core::{Action, Change, Claim, Object, ObjectKey, Plan, by_deletion_turn};

use super::{Applied, CONCURRENCY, Convergence, each};
use crate::{DeleteOptions, Error, Kind, Result, Served, contention::Contention};

impl Convergence {
    /// The objects that are provably the owner's, terminating ones too, except those that `skip`
    /// names; in order of identity.
    ///
    /// # Errors
    ///
    /// If a store is not synced, which is never taken for "nothing there".
    pub async fn owned(&self, skip: impl Fn(&ObjectKey) -> bool) -> Result<Vec<Object>> {
        let mut owned = BTreeMap::new();
        for store in &self.live {
            store.synced().await?;
            let others =
                store.labelled(&self.owner).into_iter().filter(|cached| !skip(&cached.key()));
            let ours = others.map(|cached| cached.object()).filter(|live| self.is_ours(live));
            owned.extend(ours.map(|live| (live.key().clone(), live)));
        }
        Ok(owned.into_values().collect())
    }

    /// The deletes of what is provably the owner's and not `desired`. Children that are marked to
    /// outlive their parent are never among them.
    ///
    /// # Errors
    ///
    /// As [`owned`](Self::owned).
    pub async fn unwanted(&self, desired: impl Fn(&ObjectKey) -> bool) -> Result<Plan> {
        let owned = self.owned(desired).await?.into_iter();
        Ok(owned
            .filter(|live| !live.is_terminating() && !self.owner.keeps(live))
            .map(Change::delete)
            .collect())
    }

    /// Carries out the plan's deletes in reverse apply order, stopping after a rank with a failure.
    pub async fn prune(&self, plan: Plan) -> Applied {
        let mut done = Plan::default();
        let deletes = plan.into_iter().filter(|change| change.action() == Action::Delete);
        for (_, changes) in by_deletion_turn(deletes, Change::key) {
            let deletes = changes.into_iter().map(|mut change| async move {
                match change.live() {
                    Some(live) if self.delete(live).await? => {}
                    _ => change.skip(),
                }
                self.progress.iter().for_each(|report| report(&change));
                Ok(change)
            });
            let (deleted, result) = each(CONCURRENCY, deletes.collect()).await;
            done.extend(deleted);
            if result.is_err() {
                return Applied { done, result };
            }
        }
        Applied { done, result: Ok(()) }
    }

    /// Deletes `live` if it is provably the owner's, is not protected, and still is both when the
    /// server gets the request. Returns `false` if it was spared.
    ///
    /// # Errors
    ///
    /// If the server refuses, or the object outlasts the policy's patience.
    pub async fn delete(&self, live: &Object) -> Result<bool> {
        let Some(served) = self.cluster.discover(&Kind::from(live)).await? else { return Ok(true) };
        let (mut live, mut attempts) = (live.clone(), Contention::default());
        loop {
            if !self.is_ours(&live) || live.is_protected() || self.owner.keeps(&live) {
                return Ok(false);
            }
            match self.remove(&served, &live).await {
                Err(Error::Stale(_)) if attempts.again().await => {}
                removed => return removed.map(|_| true),
            }
            match self.refresh(&served, &live).await? {
                Some(now) if now.uid() == live.uid() => live = now,
                _ => return Ok(true),
            }
        }
    }

    /// A former manager's apply of the owner's mark is as good a proof as our own.
    fn is_ours(&self, live: &Object) -> bool {
        match self.owner.claim(live) {
            Claim::Manager(manager) => self.policy.former_managers.contains(&manager),
            claim => claim == Claim::Ours,
        }
    }

    /// Deletes exactly this state of the object, and returns it if it lingers.
    pub(super) async fn remove(&self, served: &Served, live: &Object) -> Result<Option<Object>> {
        let mut options = DeleteOptions::default().uid(live.uid().unwrap_or_default());
        options.resource_version = live.resource_version().map(str::to_owned);
        options.wait = self.policy.patience;
        let delete = async {
            match options.wait {
                // It was deleted before, by a run that did not see it go.
                Some(patience) if live.is_terminating() => {
                    self.cluster.await_gone(live, patience).await.map(|()| None)
                }
                _ => self.cluster.remove(served, live.key(), &options).await,
            }
        };
        self.store(live)?.record_delete(live, self.writer, delete).await
    }
}
