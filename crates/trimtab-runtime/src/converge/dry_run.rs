//! The dry-runs behind a plan.

use std::collections::HashSet;

use trimtab_core::{
    Action, Answer, Change, Desired, Object, ObjectKey, Plan, Preparation,
    internal::{applying::rebase, changes, handover, ownership::SET_MANAGER},
    names,
};

use super::{all, definitions::defined_by};
use crate::{
    Error, Kubernetes, Result, Served, apply::Expect, successor::check_successor, takeover,
};

/// The objects that the server refused, each with its error.
pub(super) type Refusals = Vec<(ObjectKey, Error)>;

/// Dry-runs an update that also takes over the fields of the `former` managers.
pub(super) async fn update(
    cluster: &Kubernetes,
    served: &Served,
    desired: &Desired,
    live: &Object,
    former: &[&str],
) -> Result<Answer> {
    match stored_after(cluster, served, desired, live, former).await {
        Err(Error::Immutable { fields, .. }) => Ok(Answer::Immutable(fields)),
        stored => Ok(Answer::Stored(stored?)),
    }
}

async fn stored_after(
    cluster: &Kubernetes,
    served: &Served,
    desired: &Desired,
    live: &Object,
    former: &[&str],
) -> Result<Object> {
    let Some(prepared) = &takeover::prepare(live, desired, former)? else {
        return cluster.write(served, desired, Expect::This(live), true).await;
    };
    // The real apply sees `prepared`, and takes left fields and create-once content from it.
    let desired = rebase(desired, Some(prepared))?;
    // Only an apply finds unknown fields. An invalid field is no error yet, since the takeover
    // may remove it.
    match cluster.write(served, &desired, Expect::This(prepared), true).await {
        Err(Error::Invalid { fields, .. }) if !fields.is_empty() => {}
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    cluster.predict(live, prepared, &desired).await
}

/// What the server would store if a user applied `manifest` with their usual tool. The fields that
/// such a tool has set and that the manifest lacks are removed. It only sends dry-runs.
///
/// # Errors
///
/// If the server refuses the object.
pub async fn as_applied(cluster: &Kubernetes, mut manifest: Object) -> Result<Object> {
    let served = cluster.require(&(&manifest).into()).await?;
    let key = cluster.key(&served, manifest.key().namespace.as_deref(), &manifest.key().name);
    manifest.set_namespace(key.namespace.as_deref());
    let live = cluster.get(&served, &key).await?.filter(|live| !live.is_terminating());
    let how = Preparation::new(SET_MANAGER).status_is_subresource(served.has_status);
    let desired = how.prepare(manifest, live.as_ref())?;
    let stored = match &live {
        None => cluster.write(&served, &desired, Expect::Anything, true).await?,
        Some(live) => {
            let former = handover::MANIFEST_MANAGERS;
            stored_after(cluster, &served, &desired, live, former).await?
        }
    };
    // A builder that copies its parent's annotations must see only those that the user would store.
    let mut value = stored.into_value();
    if let Some(annotations) = value["metadata"]["annotations"].as_object_mut() {
        annotations.remove(names::STAMP);
        for name in [names::STAMP, names::LAST_APPLIED, names::SET] {
            let kept = live.as_ref().and_then(|live| live.annotation(name));
            annotations.extend(kept.map(|text| (name.to_owned(), text.into())));
        }
    }
    Ok(Object::new(value)?)
}

/// Dry-runs the creates that follow the deletes of the plan's replacements.
pub(super) async fn replacements(cluster: &Kubernetes, plan: &Plan) -> Result<Refusals> {
    refusals(cluster, plan.with(Action::Replace).collect()).await
}

/// Dry-runs the plan's creates, except those whose namespace or CRD the plan has yet to apply.
pub(super) async fn creates(cluster: &Kubernetes, plan: &Plan) -> Result<Refusals> {
    let defined: Vec<_> = plan.to_apply().flat_map(|it| defined_by(it.object())).collect();
    let is_namespace = |key: &&ObjectKey| key.group_kind() == ("", "Namespace");
    let namespaces = plan.with(Action::Create).map(Change::key).filter(is_namespace);
    let namespaces: HashSet<_> = namespaces.map(|key| &key.name).collect();
    let is_independent = |change: &&Change| {
        let key = change.key();
        change.live().is_none()
            && !defined.iter().any(|served| served.kind.includes(key))
            && key.namespace.as_ref().is_none_or(|namespace| !namespaces.contains(namespace))
    };
    refusals(cluster, plan.with(Action::Create).filter(is_independent).collect()).await
}

/// Dry-runs the create of each desired object, in place of its live object if it has one.
async fn refusals(cluster: &Kubernetes, changes: Vec<&Change>) -> Result<Refusals> {
    let creates = changes.into_iter().filter_map(|it| Some((it.desired()?, it.live())));
    let attempts = creates.map(|(desired, live)| async move {
        let served = cluster.require(&desired.object().into()).await?;
        let error = match live {
            Some(live) => {
                check_successor(cluster, &served, &rebase(desired, None)?, live).await.err()
            }
            None => cluster
                .write(&served, desired, Expect::Nothing, true)
                .await
                .err()
                .filter(stops_create),
        };
        Ok(error.map(|error| (desired.key().clone(), error)))
    });
    Ok(all(attempts.collect()).await?.into_iter().flatten().collect())
}

/// Whether the real create would fail with the error of its dry-run.
fn stops_create(error: &Error) -> bool {
    match error {
        // Admission looks up accounts, roles and classes, which an earlier plan may be creating.
        Error::Refused { code: 403 | 404, message, .. } => !message.contains("not found"),
        // The object was created after it was read. The apply decides what to do about that.
        Error::Stale(_) => false,
        _ => true,
    }
}

/// Notes the fields of a restored object that an earlier manifest may have set. The restore tool
/// manages them together with the fields that controllers had set, so none can be removed.
pub(super) async fn note_restored_fields(cluster: &Kubernetes, change: &mut Change) -> Result<()> {
    let (Some(desired), Some(live)) = (change.desired(), change.live()) else { return Ok(()) };
    let stored = change.outcome().unwrap_or(live);
    let prepared =
        takeover::prepare(stored, desired, &handover::restorers(stored, desired.manager()))?;
    let is_same = change.stamp() == live.annotation(names::STAMP);
    let Some(prepared) = prepared.filter(|_| !is_same || live.key().is_secret()) else {
        return Ok(());
    };
    // The dry-run adds the defaults, so that they are not noted. It fails if a field is required.
    let without = match cluster.predict(live, &prepared, desired).await {
        Ok(without) => without,
        Err(_) => Object::new(handover::merged(&prepared, desired))?,
    };
    changes::note_restored_fields(change, &without);
    Ok(())
}
