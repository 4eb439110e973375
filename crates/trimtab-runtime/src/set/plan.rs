//! Lists a set's members, and plans the change of each.

use std::collections::HashSet;

use kube::core::{Expression, Selector};
use trimtab_core::{
    Action, Change, Object, ObjectKey, Plan,
    internal::{
        changes::{add_note, cancel_delete},
        deletion,
        ownership::{Inventory, is_restored},
    },
    names,
};

use super::{Progress, Set, inventory::StoredInventory};
use crate::{
    Convergence, Depth, Error, Kind, Manifests, Policy, Result, Scope, Store,
    converge::owned_or_restored, converge::repair_of,
};

/// A plan, with the state of the cluster that it is based on.
pub(super) struct PlannedRun {
    pub(super) inventory: StoredInventory,
    pub(super) live: Vec<Store>,
    pub(super) plan: Plan,
    /// The kinds that cannot be listed until the plan has repaired them.
    pub(super) unlisted: Vec<Kind>,
    /// The input, if it has to be planned again after that.
    pub(super) input: Vec<Object>,
}

impl PlannedRun {
    pub(super) fn desired(&self) -> Vec<ObjectKey> {
        let desired = self.plan.entries().iter().filter_map(Change::desired);
        desired.map(|it| it.key().clone()).collect()
    }

    /// Whether the run writes anything, if only to the inventory.
    pub(super) fn writes(&self) -> bool {
        self.plan.has_changes() || !self.inventory.covers(&self.desired())
    }
}

impl Set {
    pub(super) fn convergence(&self, live: &[Store], depth: Depth) -> Convergence {
        let policy = Policy {
            depth,
            adopt: self.adopt,
            replace: self.replace,
            namespace: Some(self.inventory.namespace().into()),
            patience: Some(self.timeout),
            ..Policy::default()
        };
        let report = self.report.clone();
        Convergence::new(self.cluster.clone(), self.inventory.owner(), live.to_vec(), policy)
            .announced()
            .on_progress(move |change| report(Progress::Done(change)))
    }

    pub(super) async fn plan_apply(&self, objects: Vec<Object>) -> Result<PlannedRun> {
        // Read before the members, so that a run which changes them after this is noticed.
        let inventory = StoredInventory::read(&self.cluster, &self.inventory).await?;
        let (lists, checked) =
            tokio::join!(self.list(&inventory.listed, &objects), self.check_namespaces(&objects));
        checked?;
        let (live, failures) = lists;
        let input = if failures.is_empty() { Vec::new() } else { objects.clone() };
        let is_unlisted = |it: &Object| failures.iter().any(|(kind, _)| kind.includes(it.key()));
        let (unread, objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_unlisted);
        let convergence = self.convergence(&live, Depth::Preview);
        let mut plan = convergence.plan(objects).await?;

        let (mut unlisted, mut errors) = (Vec::new(), Vec::new());
        for (kind, error) in failures {
            let objects: Vec<_> = unread.iter().filter(|it| kind.describes(it)).collect();
            let repair = repair_of(&kind, &error, &plan).cloned();
            match repair.filter(|_| !matches!(error, Error::Forbidden { .. })) {
                Some(repair) => {
                    self.cluster.warn(&format!("{error}; that is tried again after {repair}"));
                    for object in objects {
                        let mut change = convergence.plan_unread(object.clone()).await?;
                        add_note(
                            &mut change,
                            format!("or an update: it cannot be read before {repair}"),
                        );
                        plan.extend([change]);
                    }
                    unlisted.push(kind);
                }
                None if self.prune || !objects.is_empty() => errors.push(error),
                None => self.cluster.warn(&format!("{self} may have more members: {error}")),
            }
        }
        Error::join(errors)?;

        self.add_deletes(&convergence, &mut plan, self.prune).await?;
        for change in plan.entries_mut().iter_mut().filter(|it| self.is_own_namespace(it)) {
            cancel_delete(change, "it holds this set's inventory".into());
        }
        self.cancel_unsafe_deletes(&live, &mut plan).await?;
        Ok(PlannedRun { inventory, live, plan, unlisted, input })
    }

    pub(super) async fn plan_delete(&self) -> Result<PlannedRun> {
        let inventory = StoredInventory::read(&self.cluster, &self.inventory).await?;
        let (live, failures) = self.list(&inventory.listed, &[]).await;
        Error::join(failures.into_iter().map(|(_, error)| error).collect())?;
        let mut plan = Plan::default();
        self.add_deletes(&self.convergence(&live, Depth::Quick), &mut plan, true).await?;
        self.cancel_unsafe_deletes(&live, &mut plan).await?;
        Ok(PlannedRun { inventory, live, plan, unlisted: Vec::new(), input: Vec::new() })
    }

    /// Adds the members that the plan does not name, and the objects that may have been members.
    async fn add_deletes(
        &self,
        convergence: &Convergence,
        plan: &mut Plan,
        prune: bool,
    ) -> Result<()> {
        let desired: HashSet<_> = plan.entries().iter().map(|it| it.key().clone()).collect();
        for live in owned_or_restored(convergence, |key| desired.contains(key)).await? {
            let is_restored = is_restored(convergence.owner(), &live);
            let mut change = Change::delete(live);
            if !prune {
                cancel_delete(&mut change, "pruning is off".into());
            } else if is_restored && !self.adopt {
                cancel_delete(
                    &mut change,
                    "it is a restored member or a copy of one, and goes only if adopted".into(),
                );
            }
            plan.extend([change]);
        }
        Ok(())
    }

    /// The objects with their final identities, if they can make up this set.
    pub(super) async fn locate_members(&self, manifests: &mut Manifests) -> Result<Vec<Object>> {
        let mut objects =
            self.convergence(&[], Depth::Quick).locate(manifests.take_objects()).await?;
        manifests.check(&objects)?;
        if let Some(path) = manifests.empty.first().filter(|_| self.prune) {
            return Err(Error::Usage(format!(
                "there is no object in {path}, so pruning might delete what belongs there; \
                 check what wrote it, or leave it out"
            )));
        }
        let name = self.inventory.to_string();
        for object in &mut objects {
            if object.key() == self.inventory.key() || object.label(names::SET_ID).is_some() {
                return Err(Error::Usage(format!(
                    "{} is the inventory of a set, and cannot be a member; remove it from the input",
                    object.key()
                )));
            }
            object.set_annotation(names::SET, &name);
        }
        Ok(objects)
    }

    /// Lists by the set's label, and returns the kinds that cannot be listed separately.
    async fn list(
        &self,
        listed: &Inventory,
        desired: &[Object],
    ) -> (Vec<Store>, Vec<(Kind, Error)>) {
        let (cluster, owner) = (&self.cluster, self.inventory.owner());
        let whole = listed.clone().with(desired.iter().map(Object::key));
        let scope = Scope::namespaces(whole.namespaces());
        let mut kinds = Vec::from_iter(desired.iter().map(Kind::from).collect::<HashSet<_>>());
        // CRDs are by far the largest, so their list starts first.
        kinds.sort_by_key(|kind| kind.resource().kind != "CustomResourceDefinition");

        let mut failures = Vec::new();
        for (group, kind) in listed.kinds() {
            let key = ObjectKey::new(group, kind, None, "");
            if !kinds.iter().any(|desired| desired.includes(&key)) {
                match cluster.any_version(group, kind).await {
                    Ok(served) => kinds.extend(served.map(|served| served.kind)),
                    // Only the group and the kind of this are used.
                    Err(error) => failures.push((Kind::new(&format!("{group}/v1"), kind), error)),
                }
            }
        }
        let (live, more) = Convergence::list_each(cluster, &owner, &kinds, &scope).await;
        failures.extend(more);
        (live, failures)
    }

    /// Cancels each delete of an object that must stay, or that would destroy such an object.
    pub(super) async fn cancel_unsafe_deletes(
        &self,
        live: &[Store],
        plan: &mut Plan,
    ) -> Result<()> {
        deletion::cancel_unsafe_deletes(&self.inventory.owner(), plan, &[]);
        for change in plan.entries_mut().iter_mut().filter(|it| it.action() == Action::Delete) {
            let Some(live) = change.live() else { continue };
            if live.label(names::SET_ID).is_some() {
                cancel_delete(change, "it is the inventory of a set".into());
            } else if let Some(key) = self.inventory_in(live).await? {
                cancel_delete(change, format!("it holds {key}, the inventory of another set"));
            }
        }
        crate::converge::spare(&self.convergence(live, Depth::Quick), plan).await
    }

    /// The inventory of another set, trimtab's or kubectl's, if `live` is a Namespace with one.
    async fn inventory_in(&self, live: &Object) -> Result<Option<ObjectKey>> {
        if live.key().group_kind() != ("", "Namespace") {
            return Ok(None);
        }
        let others = Selector::from_iter([
            Expression::Exists(names::SET_ID.into()),
            Expression::NotEqual(names::SET_ID.into(), self.inventory.id()),
        ]);
        for kind in ["ConfigMap", "Secret"].map(|kind| Kind::new("v1", kind)) {
            if let Some(found) =
                self.cluster.list(&kind, Some(&live.key().name), &others).await?.first()
            {
                return Ok(Some(found.key().clone()));
            }
        }
        Ok(None)
    }
}
