use std::collections::{BTreeMap, HashSet};

use kube::api::PropagationPolicy;
use trimtab_core::{
    Action, Change, Claim, Object, ObjectKey, Plan,
    internal::{
        changes::{add_note, cancel_delete},
        deletion::{
            Deletion, by_deletion_turn, cancel_unsafe_deletes, controlled_by, deletion_turn,
            foreign_controller, is_aggregated, protection,
        },
        objects::unread,
        ownership::{is_kept, is_restored, owner_label},
    },
};

use super::{Applied, CONCURRENCY, Convergence, in_order};
use crate::{DeleteOptions, Error, Kind, Result, Served, Store, contention::Contention};

/// The field manager of the controller that gathers the rules of aggregated ClusterRoles.
const AGGREGATOR: &str = "clusterrole-aggregation-controller";

/// Takes back each of the plan's deletes that would destroy an object of the owner's which stays,
/// as a Namespace does those in it.
///
/// # Errors
///
/// As [`Convergence::owned`].
pub async fn spare(convergence: &Convergence, plan: &mut Plan) -> Result<()> {
    if plan.has(Action::Delete) {
        let planned: HashSet<_> = plan.entries().iter().map(Change::key).collect();
        let mut others = convergence.owned(|key| planned.contains(key)).await?;
        others.extend(convergence.indirect_owners(plan, &others).await?);
        cancel_unsafe_deletes(&convergence.owner, plan, &others);
    }
    Ok(())
}

/// As [`Convergence::owned`], with the objects that are [restored](is_restored).
///
/// # Errors
///
/// As [`Convergence::owned`].
pub async fn owned_or_restored(
    convergence: &Convergence,
    skip: impl Fn(&ObjectKey) -> bool,
) -> Result<Vec<Object>> {
    convergence.confirm().await?;
    convergence.labelled(skip, |live| convergence.is_ours_or_restored(live)).await
}

/// As [`Convergence::prune`], with the caller's way to delete one object. Returns the errors of
/// the turn that ended it, if any.
///
/// A turn may delete the operator, or its permissions, that has to remove the finalizers of custom
/// resources of earlier turns. So it does not start while `wait_for` has an error for one of those.
pub async fn delete_in_order<E: From<Error>, F: Future<Output = Result<(), E>>>(
    convergence: &Convergence,
    objects: Vec<Object>,
    delete: impl Fn(Object) -> F,
    wait_for: impl Fn(&Object) -> Option<E>,
) -> Vec<E> {
    for (turn, deletes) in in_turns(objects, |live| live, delete) {
        let is_other = |key: &ObjectKey| key.is_built_in() || deletion_turn(key) <= turn;
        let earlier = convergence.owned(is_other).await.map_err(E::from);
        if let Some(error) = earlier.map_or_else(Some, |all| all.iter().find_map(&wait_for)) {
            return vec![error];
        }
        let errors: Vec<_> = deletes.await.into_iter().filter_map(Result::err).collect();
        if !errors.is_empty() {
            return errors;
        }
    }
    Vec::new()
}

/// The turns of deletion in order, each with the future that runs its deletes at the same time.
fn in_turns<T, F: Future>(
    items: Vec<T>,
    live: fn(&T) -> &Object,
    delete: impl Fn(T) -> F,
) -> Vec<(u8, impl Future<Output = Vec<F::Output>>)> {
    let run = |items: Vec<T>| in_order(CONCURRENCY, items.into_iter().map(&delete).collect());
    by_deletion_turn(items, live).into_iter().map(|(turn, items)| (turn, run(items))).collect()
}

impl Convergence {
    /// The objects that are provably the owner's, terminating ones too, except those that `skip`
    /// names; in order of identity.
    ///
    /// # Errors
    ///
    /// If a store is not synced, which is never taken for "nothing there".
    pub async fn owned(&self, skip: impl Fn(&ObjectKey) -> bool) -> Result<Vec<Object>> {
        self.confirm().await?;
        self.labelled(skip, |live| self.is_ours(live)).await
    }

    /// No read by name can show that a store lacks nothing.
    async fn confirm(&self) -> Result<()> {
        super::all(self.doubtful().map(Store::confirm).collect()).await.map(drop)
    }

    fn doubtful(&self) -> impl Iterator<Item = &Store> {
        self.live.iter().filter(|store| self.confirms && !store.is_confirmed())
    }

    fn is_ours_or_restored(&self, live: &Object) -> bool {
        self.is_ours(live) || is_restored(&self.owner, live)
    }

    /// The objects with the owner's marks that `accept` takes, except those that `skip` names.
    async fn labelled(
        &self,
        skip: impl Fn(&ObjectKey) -> bool,
        accept: impl Fn(&Object) -> bool,
    ) -> Result<Vec<Object>> {
        let mut owned = BTreeMap::new();
        for store in &self.live {
            store.synced().await?;
            let others =
                store.labelled(&self.owner).into_iter().filter(|cached| !skip(&cached.key()));
            let ours = others.map(|cached| cached.object()).filter(&accept);
            let ours = ours.map(|live| if self.is_for_set() { unread(live) } else { live });
            owned.extend(ours.map(|live| (live.key().clone(), live)));
        }
        Ok(owned.into_values().collect())
    }

    /// The deletes of what is provably the owner's and not `desired`. Children that are marked to
    /// outlive their parent are never among them. An object that has only the owner's marks, as
    /// after a restore, is listed as unchanged.
    ///
    /// # Errors
    ///
    /// As [`owned`](Self::owned).
    pub async fn unwanted(&self, desired: impl Fn(&ObjectKey) -> bool) -> Result<Plan> {
        self.unwanted_among(desired, |_| true).await
    }

    /// As [`unwanted`](Self::unwanted), for those that `is_candidate` takes.
    pub(crate) async fn unwanted_among(
        &self,
        desired: impl Fn(&ObjectKey) -> bool,
        is_candidate: impl Fn(&Object) -> bool,
    ) -> Result<Plan> {
        let can_go = |live: &Object| !live.is_terminating() && !is_kept(&self.owner, live);
        let is_due = |it: &Object| self.is_ours_or_restored(it) && can_go(it) && is_candidate(it);
        // A stale store that shows nothing to delete only puts that off until its watch catches up.
        if self.doubtful().next().is_some() && self.labelled(&desired, is_due).await?.is_empty() {
            return Ok(Plan::default());
        }
        let unwanted = owned_or_restored(self, desired).await?.into_iter().filter(can_go);
        let delete = |live: Object| {
            let is_ours = self.is_ours(&live);
            let mut change = Change::delete(live);
            if !is_ours {
                cancel_delete(
                    &mut change,
                    "it is a restored child or a copy of one, and stays".into(),
                );
            }
            change
        };
        let mut plan: Plan = unwanted.map(delete).collect();
        cancel_unsafe_deletes(&self.owner, &mut plan, &[]);
        plan.retain(|change| change.live().is_some_and(&is_candidate));
        Ok(plan)
    }

    /// The objects of others through which a deletion could reach one that is desired, protected
    /// or among `others`, as far as they can be read.
    async fn indirect_owners(&self, plan: &Plan, others: &[Object]) -> Result<Vec<Object>> {
        let live = plan.entries().iter().filter_map(Change::live).chain(others);
        let mut known: HashSet<_> = live.filter_map(Object::uid).map(str::to_owned).collect();
        known.extend(owner_label(&self.owner).1.iter().cloned());
        let is_wanted = |change: &&Change| {
            change.desired().is_some()
                || change.live().is_some_and(|it| protection(&self.owner, it).is_some())
        };
        let wanted = plan.entries().iter().filter(is_wanted).filter_map(Change::live);
        let (mut dependents, mut owners) =
            (Vec::from_iter(wanted.chain(others).cloned()), Vec::new());
        while let Some(dependent) = dependents.pop() {
            let references = dependent.value()["metadata"]["ownerReferences"].as_array();
            for reference in references.into_iter().flatten() {
                let text = |field: &str| reference[field].as_str().unwrap_or_default();
                if !known.insert(text("uid").to_owned()) {
                    continue;
                }
                let kind = Kind::new(text("apiVersion"), text("kind"));
                let Some(served) = self.cluster.serving(&kind).await? else { continue };
                let key =
                    self.cluster.key(&served, dependent.key().namespace.as_deref(), text("name"));
                match self.cluster.get(&served, &key).await {
                    Ok(Some(owner)) if owner.uid() == Some(text("uid")) => {
                        dependents.push(owner.clone());
                        owners.push(owner);
                    }
                    Ok(_) | Err(Error::Forbidden { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(owners)
    }

    /// Carries out the plan's deletes in reverse apply order, stopping after a rank with a failure.
    pub async fn prune(&self, plan: Plan) -> Applied {
        let mut applied = Applied { done: Plan::default(), result: Ok(()) };
        let deletes = plan.into_iter().filter(|change| change.action() == Action::Delete);
        let deletes = deletes.filter_map(|change| Some((change.live()?.clone(), change)));
        let delete = |(live, mut change): (Object, Change)| async move {
            let result = match self.send_delete(&live).await {
                Err(error) => return (Vec::new(), Err(error)),
                Ok(Deleted::Spared(reason)) => {
                    cancel_delete(&mut change, reason);
                    Ok(())
                }
                Ok(Deleted::Sent(lingering)) => self.await_gone(lingering).await,
            };
            if result.is_err() {
                add_note(&mut change, "it is still being deleted".into());
            }
            self.progress.iter().for_each(|report| report(&change));
            (vec![change], result)
        };
        for (_, deletes) in in_turns(deletes.collect(), |(live, _)| live, delete) {
            if !applied.add(deletes.await) {
                return applied;
            }
        }
        let deleted = applied.done.with(Action::Delete).filter_map(Change::live);
        let roles = deleted.filter(|live| is_aggregated(live)).map(|it| self.delete_remnant(it));
        applied.result = super::all(roles.collect()).await.map(drop);
        applied
    }

    /// Deletes `live` if it is provably the owner's, is not protected, and still is both when the
    /// server gets the request. Returns `false` if it was spared.
    ///
    /// # Errors
    ///
    /// If the server refuses, or the object outlasts the policy's patience.
    pub async fn delete(&self, live: &Object) -> Result<bool> {
        match self.send_delete(live).await? {
            Deleted::Spared(_) => Ok(false),
            Deleted::Sent(lingering) => self.await_gone(lingering).await.map(|()| true),
        }
    }

    async fn send_delete(&self, planned: &Object) -> Result<Deleted> {
        let Some(served) = self.cluster.serving(&Kind::from(planned)).await? else {
            return Ok(Deleted::Sent(None));
        };
        let (mut live, mut attempts) = (planned.clone(), Contention::default());
        loop {
            if let Some(reason) = self.reason_to_spare(&live, planned) {
                return Ok(Deleted::Spared(reason));
            }
            match self.remove(&served, &live, Deletion::Cascade).await {
                Err(Error::Stale(_)) if attempts.again().await => {}
                removed => return removed.map(Deleted::Sent),
            }
            match self.refresh(&served, &live).await? {
                Some(now) if now.uid() == live.uid() => live = now,
                _ => return Ok(Deleted::Sent(None)),
            }
        }
    }

    /// Whoever planned the delete has judged the controller that the object had then.
    fn reason_to_spare(&self, live: &Object, planned: &Object) -> Option<String> {
        let owner = &self.owner;
        // Only a set deletes what it cannot prove its own, and only when its user asks for that.
        let is_adopted = self.policy.adopt && self.is_for_set() && is_restored(owner, live);
        if !(self.is_ours(live) || is_adopted) || is_kept(owner, live) {
            return Some("no longer ours to delete".into());
        }
        let controller = foreign_controller(owner, live);
        let is_new = controller != foreign_controller(owner, planned);
        protection(owner, live).or(controller.filter(|_| is_new).map(controlled_by))
    }

    /// Waits for a deleted object to go, if the policy has patience.
    async fn await_gone(&self, lingering: Option<Object>) -> Result<()> {
        let Some((live, patience)) = lingering.zip(self.policy.patience) else { return Ok(()) };
        let gone = async {
            crate::delete::await_gone(&self.cluster, &live, patience).await.map(|()| None)
        };
        self.store(&live)?.record_delete(&live, self.writer, gone).await.map(drop)
    }

    /// Deletes what the aggregation controller has made of a deleted role, by an apply that was
    /// already on its way: a role with nothing but the rules.
    async fn delete_remnant(&self, role: &Object) -> Result<()> {
        let served = self.cluster.require(&role.into()).await?;
        let is_remnant = |now: &Object| {
            let managers = now.value()["metadata"]["managedFields"].as_array();
            managers.is_some_and(|all| all.iter().all(|entry| entry["manager"] == AGGREGATOR))
        };
        match self.cluster.get(&served, role.key()).await?.filter(is_remnant) {
            Some(remnant) => self.remove(&served, &remnant, Deletion::Cascade).await.map(drop),
            None => Ok(()),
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
    pub(super) async fn remove(
        &self,
        served: &Served,
        live: &Object,
        how: Deletion,
    ) -> Result<Option<Object>> {
        // It was deleted before, by a run that did not see it go.
        if live.is_terminating() && self.policy.patience.is_some() {
            return Ok(Some(live.clone()));
        }
        let mut options = DeleteOptions::default().uid(live.uid().unwrap_or_default());
        options.resource_version = live.resource_version().map(str::to_owned);
        if how != Deletion::Cascade {
            options = options.propagation(PropagationPolicy::Orphan);
        }
        let delete = crate::delete::remove(&self.cluster, served, live.key(), &options);
        self.store(live)?.record_delete(live, self.writer, delete).await
    }
}

/// What became of a delete.
enum Deleted {
    /// The server took it, and this is the object if it is still there.
    Sent(Option<Object>),
    /// It was not sent, for this reason.
    Spared(String),
}
