//! What stops a run before its first write. `plan` and `apply` both go through it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use trimtab_core::{Action, Object, ObjectKey, internal::deletion::plan_hazards};

use super::{Set, plan::PlannedRun};
use crate::{
    Depth, Error, Kind, Manifests, Result, Runtime,
    converge::{all, check_replacement},
};

impl Set {
    /// Plans an apply. The inner result says whether the plan may be carried out.
    pub(super) async fn plan_and_check(
        &self,
        mut manifests: Manifests,
    ) -> Result<(PlannedRun, Result<()>)> {
        let planned = self.plan_apply(self.locate_members(&mut manifests).await?).await?;
        let complete =
            if self.allow_empty { Ok(()) } else { manifests.check_pruning(&planned.plan) };
        let checked = complete.and(self.check(&planned).await);
        Ok((planned, checked))
    }

    /// Fails where carrying out the plan is known to fail, or to do harm.
    pub(super) async fn check(&self, planned: &PlannedRun) -> Result<()> {
        let (plan, convergence) = (&planned.plan, self.convergence(&planned.live, Depth::Quick));
        let mut errors = Vec::from_iter(plan_hazards(plan).map(Error::Usage));
        for change in plan.with(Action::Replace) {
            errors.extend(check_replacement(&convergence, change).await.err());
        }
        let refused = plan.changed().filter(|it| self.fail_on.iter().any(|no| it.has_impact(*no)));
        errors.extend(refused.map(|change| Error::Impact { change: change.to_string() }));
        if planned.writes()
            && !plan.with(Action::Create).any(|change| self.is_own_namespace(change))
        {
            errors.extend(planned.inventory.dry_run_grow(&planned.desired()).await.err());
        }
        Error::join(errors)
    }

    /// Fails if a namespace that the set needs is being deleted, and is not among `objects` to be
    /// created again. Its members would look unchanged until they vanish.
    pub(super) async fn check_namespaces(&self, objects: &[Object]) -> Result<()> {
        let kind = &Kind::of::<Namespace>();
        let keys = || objects.iter().map(Object::key);
        let mut needed = BTreeMap::<&str, &ObjectKey>::new();
        for key in keys().chain([self.inventory.key()]) {
            if let Some(name) = &key.namespace {
                needed.entry(name).or_insert(key);
            }
        }
        for key in keys().filter(|key| kind.includes(key)) {
            needed.remove(key.name.as_str());
        }
        let checks = needed.into_iter().map(|(name, member)| async move {
            match self.cluster.read(kind, None, name).await {
                Ok(Some(live)) if live.is_terminating() => {
                    Err(Error::NamespaceTerminating(member.clone()))
                }
                Ok(_) | Err(Error::Forbidden { .. }) => Ok(()),
                Err(error) => Err(error),
            }
        });
        all(checks.collect()).await.map(drop)
    }
}
