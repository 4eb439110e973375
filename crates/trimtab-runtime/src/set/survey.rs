//! Finds a set's members, and what is to become of each.

use std::collections::HashSet;

use kube::core::{Expression, Selector};
use trimtab_core::{Action, Change, Inventory, Object, ObjectKey, Plan, names};

use super::{Ledger, Progress, Set};
use crate::{Convergence, Depth, Error, Kind, Manifests, Policy, Result, Scope, Store};

pub(super) struct Survey<'a> {
    pub(super) ledger: Ledger<'a>,
    pub(super) live: Vec<Store>,
    pub(super) plan: Plan,
}

impl Set {
    pub(super) fn convergence(&self, live: &[Store], depth: Depth) -> Convergence {
        let policy = Policy {
            depth,
            adopt: self.adopt,
            replace: self.replace,
            namespace: Some(self.namespace.clone()),
            patience: Some(self.timeout),
            ..Policy::default()
        };
        let report = self.report.clone();
        Convergence::new(self.cluster.clone(), self.owner(), live.to_vec(), policy)
            .on_progress(move |change| report(Progress::Done(change)))
    }

    pub(super) async fn survey(
        &self,
        mut manifests: Manifests,
        depth: Depth,
    ) -> Result<Survey<'_>> {
        let objects = self.admit(&mut manifests).await?;
        // Read before the members, so that a run which changes them after this is noticed.
        let ledger = Ledger::open(self).await?;
        let live = self.list(&ledger.listed, &objects, self.prune).await?;
        let convergence = self.convergence(&live, depth);
        let mut plan = convergence.plan(objects).await?;

        let desired: HashSet<_> = plan.entries().iter().map(|it| it.key().clone()).collect();
        let others = convergence.owned(|key| desired.contains(key)).await?;
        plan.extend(others.into_iter().map(Change::delete));
        for change in plan.entries_mut().iter_mut().filter(|it| it.action() == Action::Delete) {
            if !self.prune {
                change.spare("pruning is off".into());
            } else if self.is_home(change) {
                change.spare("it holds this set's inventory".into());
            }
        }
        self.spare_what_stays(&mut plan).await?;
        if !self.allow_empty {
            manifests.check_pruning(&plan)?;
        }
        Ok(Survey { ledger, live, plan })
    }

    pub(super) async fn survey_for_deletion(&self) -> Result<Survey<'_>> {
        let ledger = Ledger::open(self).await?;
        let live = self.list(&ledger.listed, &[], true).await?;
        let members = self.convergence(&live, Depth::Quick).owned(|_| false).await?;
        let mut plan = members.into_iter().map(Change::delete).collect();
        self.spare_what_stays(&mut plan).await?;
        Ok(Survey { ledger, live, plan })
    }

    /// The objects with their final identities, if they can make up this set.
    async fn admit(&self, manifests: &mut Manifests) -> Result<Vec<Object>> {
        let mut objects =
            self.convergence(&[], Depth::Quick).locate(manifests.take_objects()).await?;
        manifests.check(&objects)?;
        if let Some(path) = manifests.empty.first().filter(|_| self.prune) {
            return Err(Error::Usage(format!(
                "there is no object in {path}, so pruning might delete what belongs there; \
                 check what wrote it, or leave it out"
            )));
        }
        let (inventory, name) = (self.inventory(), format!("{}/{}", self.namespace, self.name));
        for object in &mut objects {
            if object.key() == inventory.key() || object.label(names::SET_ID).is_some() {
                return Err(Error::Usage(format!(
                    "{} is the inventory of a set, and cannot be a member; remove it from the input",
                    object.key()
                )));
            }
            object.set_annotation(names::SET, &name);
        }
        Ok(objects)
    }

    /// Lists by the set's label. Unless it is `thorough`, it skips a kind that is no longer desired
    /// and cannot be listed, so that the apply which would mend that kind's API can go ahead.
    async fn list(
        &self,
        listed: &Inventory,
        desired: &[Object],
        thorough: bool,
    ) -> Result<Vec<Store>> {
        let (cluster, owner) = (&self.cluster, self.owner());
        let whole = listed.clone().with(desired.iter().map(Object::key));
        let scope = Scope::namespaces(whole.namespaces());
        let mut kinds = Vec::from_iter(desired.iter().map(Kind::from).collect::<HashSet<_>>());
        // Definitions are by far the largest, so the others are listed meanwhile.
        kinds.sort_by_key(|kind| kind.resource().kind != "CustomResourceDefinition");
        let mut live = Convergence::list(cluster, &owner, &kinds, &scope).await?;

        let mut covered = HashSet::new();
        for kind in &kinds {
            if cluster.discover(kind).await?.is_some() {
                covered.insert((kind.resource().group.as_str(), kind.resource().kind.as_str()));
            }
        }
        for (group, kind) in listed.kinds().filter(|kind| !covered.contains(kind)) {
            let stores = async {
                let kind = cluster.any_version(group, kind).await?;
                Convergence::list(cluster, &owner, kind.as_slice(), &scope).await
            };
            match stores.await {
                Ok(stores) => live.extend(stores),
                Err(error) if thorough => return Err(error),
                Err(error) => cluster.warn(&format!("{self} may have more members: {error}")),
            }
        }
        Ok(live)
    }

    /// Takes back each delete that would destroy something that is to stay.
    async fn spare_what_stays(&self, plan: &mut Plan) -> Result<()> {
        let staying = plan.entries().iter().filter(|it| it.action() != Action::Delete);
        let staying: Vec<_> = staying.map(|it| it.key().clone()).collect();
        for change in plan.entries_mut().iter_mut().filter(|it| it.action() == Action::Delete) {
            let Some(live) = change.live() else { continue };
            let reason = if live.label(names::SET_ID).is_some() {
                Some("it is the inventory of a set".into())
            } else if let Some(member) = staying.iter().find(|member| live.holds(member)) {
                Some(format!("deleting it would destroy {member}"))
            } else {
                let inventory = self.inventory_in(live).await?;
                inventory.map(|key| format!("it holds {key}, the inventory of another set"))
            };
            reason.into_iter().for_each(|reason| change.spare(reason));
        }
        Ok(())
    }

    /// The inventory of another set, trimtab's or kubectl's, if `live` is a Namespace with one.
    async fn inventory_in(&self, live: &Object) -> Result<Option<ObjectKey>> {
        if live.key().group_kind() != ("", "Namespace") {
            return Ok(None);
        }
        let others = Selector::from_iter([
            Expression::Exists(names::SET_ID.into()),
            Expression::NotEqual(names::SET_ID.into(), self.inventory().id()),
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
