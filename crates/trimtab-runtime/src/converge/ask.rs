//! The dry-runs behind a plan.

use std::collections::HashSet;

use trimtab_core::{
    Action, Answer, Change, Desired, Object, ObjectKey, Plan,
    internal::{
        applying::{rebase, surplus},
        changes::note_leftover_fields,
        handover::{merged, restorers},
    },
};

use super::{Convergence, all, definitions::defined_by};
use crate::{Error, Result, Served, apply::Expect, takeover};

impl Convergence {
    /// What the server would make of an update.
    pub(super) async fn ask(
        &self,
        served: &Served,
        desired: &Desired,
        live: &Object,
        adopts: bool,
    ) -> Result<Answer> {
        let prepared = takeover::prepare(live, desired, &self.former_managers(live, adopts))?;
        let stored = async {
            let Some(prepared) = &prepared else {
                return self.cluster.write(served, desired, Expect::This(live), true).await;
            };
            // As the apply will see it, so that left fields and create-once content are carried.
            let desired = rebase(desired, Some(prepared))?;
            // Only an apply finds unknown fields. What it finds in the merged object may be the
            // fault of a field that is about to go.
            match self.cluster.write(served, &desired, Expect::This(prepared), true).await {
                Err(Error::Invalid { fields, .. }) if !fields.is_empty() => {}
                Err(error) => return Err(error),
                Ok(_) => {}
            }
            self.cluster.predict(live, prepared, &desired).await
        };
        match stored.await {
            Err(Error::Immutable { fields, .. }) => Ok(Answer::Immutable(fields)),
            stored => Ok(Answer::Stored(stored?)),
        }
    }

    /// Dry-runs the successors of the plan's replacements, and returns the refusals.
    pub(super) async fn try_successors(&self, plan: &Plan) -> Result<Vec<(ObjectKey, Error)>> {
        let replaced = plan.with(Action::Replace).filter_map(|it| it.desired().zip(it.live()));
        let attempts = replaced.map(|(desired, live)| async move {
            let served = self.cluster.require(&desired.object().into()).await?;
            let checked =
                self.cluster.check_successor(&served, &rebase(desired, None)?, live).await;
            Ok(checked.err().map(|error| (desired.key().clone(), error)))
        });
        Ok(all(attempts.collect()).await?.into_iter().flatten().collect())
    }

    /// Dry-runs the creates that depend on nothing else in the plan, and returns the refusals.
    pub(super) async fn try_creates(&self, plan: &Plan) -> Result<Vec<(ObjectKey, Error)>> {
        let defined: Vec<_> =
            plan.to_apply().flat_map(|it| defined_by(it.object())).map(|it| it.kind).collect();
        let is_namespace = |key: &&ObjectKey| key.group_kind() == ("", "Namespace");
        let namespaces = plan.with(Action::Create).map(Change::key).filter(is_namespace);
        let namespaces: HashSet<_> = namespaces.map(|key| &key.name).collect();
        let creates = plan.with(Action::Create).filter(|it| it.live().is_none());
        let independent = creates.filter_map(Change::desired).filter(|desired| {
            let key = desired.key();
            !defined.iter().any(|kind| kind.includes(key))
                && key.namespace.as_ref().is_none_or(|namespace| !namespaces.contains(namespace))
        });
        let attempts = independent.map(|desired| async move {
            let served = self.cluster.require(&desired.object().into()).await?;
            Ok(match self.cluster.write(&served, desired, Expect::Nothing, true).await {
                // Admission looks up accounts, roles and classes, which an earlier plan may be
                // creating.
                Err(Error::Refused { code: 403 | 404, message, .. })
                    if message.contains("not found") =>
                {
                    None
                }
                // It has turned up since it was read, and is judged when its turn comes.
                Err(Error::Stale(_)) | Ok(_) => None,
                Err(error) => Some((desired.key().clone(), error)),
            })
        });
        Ok(all(attempts.collect()).await?.into_iter().flatten().collect())
    }

    /// Names the fields of a restored member that an earlier manifest may have set. The tool that
    /// restored it holds them as it does those that controllers had set, so none can be removed.
    pub(super) async fn name_restored_fields(&self, change: &mut Change) -> Result<()> {
        let (Some(desired), Some(live)) = (change.desired(), change.live()) else { return Ok(()) };
        let stored = change.outcome().unwrap_or(live);
        let former = restorers(stored, desired.manager());
        let is_same = change.stamp() == live.annotation(trimtab_core::names::STAMP);
        let prepared = takeover::prepare(stored, desired, &former)?;
        let Some(prepared) = prepared.filter(|_| !is_same || live.key().is_secret()) else {
            return Ok(());
        };
        // The server tells defaults from the rest, unless it needs one of the fields.
        let without = match self.cluster.predict(live, &prepared, desired).await {
            Ok(without) => without,
            Err(_) => Object::new(merged(&prepared, desired))?,
        };
        let fields = surplus(desired, stored, &without);
        note_leftover_fields(change, &fields, "which the restore set and the input lacks");
        Ok(())
    }
}
