//! What stops a run before its first write. `plan` and `apply` both go through it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use trimtab_core::{
    Action, Change, Loss, Object, ObjectKey, Plan,
    internal::deletion::{contains, destroys_claim},
};

use super::{Set, survey::Survey};
use crate::{Depth, Error, Kind, Manifests, Result, Runtime, converge::all};

impl Set {
    /// The survey of an input, and whether its plan may be carried out.
    pub(super) async fn prepare(
        &self,
        mut manifests: Manifests,
    ) -> Result<(Survey<'_>, Result<()>)> {
        let survey = self.survey(self.admit(&mut manifests).await?).await?;
        let complete =
            if self.allow_empty { Ok(()) } else { manifests.check_pruning(&survey.plan) };
        let verdict = complete.and(self.check(&survey).await);
        Ok((survey, verdict))
    }

    /// Fails where carrying out the surveyed plan is known to fail, or to do harm.
    pub(super) async fn check(&self, survey: &Survey<'_>) -> Result<()> {
        let (plan, convergence) = (&survey.plan, self.convergence(&survey.live, Depth::Quick));
        let mut errors = Vec::from_iter(stranded(plan).into_iter().chain(scaled_away(plan)));
        for change in plan.with(Action::Replace) {
            errors.extend(convergence.check_replacement(change).await.err());
        }
        if survey.writes() && !plan.with(Action::Create).any(|change| self.is_home(change)) {
            errors.extend(survey.ledger.try_growing(&survey.desired()).await.err());
        }
        Error::join(errors)
    }

    /// Fails if a namespace that the set needs is being deleted, and is not among `objects` to be
    /// made again. Its members would look unchanged until they vanish.
    pub(super) async fn check_namespaces(&self, objects: &[Object]) -> Result<()> {
        let (inventory, kind) = (self.inventory(), Kind::of::<Namespace>());
        let keys = || objects.iter().map(Object::key);
        let mut needed = BTreeMap::<&str, &ObjectKey>::new();
        for key in keys().chain([inventory.key()]) {
            if let Some(name) = &key.namespace {
                needed.entry(name).or_insert(key);
            }
        }
        for key in keys().filter(|key| kind.includes(key)) {
            needed.remove(key.name.as_str());
        }
        let kind = &kind;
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

/// Refuses a definition that stops serving every version while objects of it are still to go.
fn stranded(plan: &Plan) -> Option<Error> {
    let serves_nothing = |object: &&Object| {
        let versions = object.value()["spec"]["versions"].as_array();
        versions.is_some_and(|versions| versions.iter().all(|it| it["served"] == false))
    };
    let mut definitions = plan.to_apply().map(|it| it.object()).filter(serves_nothing);
    definitions.find_map(|definition| {
        let member =
            plan.entries().iter().map(Change::key).find(|key| contains(definition, key))?;
        Some(Error::Usage(format!(
            "{} would serve no version, so that {member} could never be deleted; prune that first",
            definition.key()
        )))
    })
}

/// Refuses to scale a StatefulSet down if that deletes a claim which is to stay.
fn scaled_away(plan: &Plan) -> Option<Error> {
    let mut scaled = plan.with(Action::Update).filter(|it| it.destroys().contains(&Loss::Claims));
    scaled.find_map(|change| {
        let staying = plan.entries().iter().filter(|it| it.action() != Action::Delete);
        let claim = staying.map(Change::key).find(|key| destroys_claim(change, key))?;
        Some(Error::Usage(format!(
            "scaling {} down would destroy {claim}, which is to stay; prune that too, or set whenScaled: Retain",
            change.key()
        )))
    })
}
