//! Expands a StatefulSet's claims, and then replaces it around its Pods, since its claim templates
//! cannot change. Each pass compares what is there with what is desired, so it can resume anywhere.

use std::{future::ready, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::Selector;
use serde_json::json;
use trimtab_controller::{Error, Result, internal::PassExt};
use trimtab_core::{
    Action, Change, Object,
    internal::{applying::source_of, text::some_of, workloads::items},
};
use trimtab_runtime::{Error as RuntimeError, Kind, Query, internal::patch};

use super::{
    orphans::set_parent_as_owner,
    replicas::{polled, progressing},
};
use crate::{
    Context, Parent,
    callbacks::{Call, Revise},
    decide::growth::{CANNOT_RESIZE, REQUEST, SmallClaim, enlarged, loses_template, small_claims},
};

/// No watch sees a StorageClass or a quota being mended.
const RETRY: Duration = Duration::from_secs(60);

pub(crate) struct GrowClaims;

impl<P: Parent, D: Send + 'static> Revise<P, D> for GrowClaims {
    fn revise<'a>(
        &'a self,
        cx: &'a Context<P, D>,
        change: &'a mut Change,
    ) -> Call<'a, Option<Error>> {
        Box::pin(grow(cx, change))
    }
}

async fn grow<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    change: &mut Change,
) -> Result<Option<Error>> {
    let has_claims = |set: &Object| !items(&set.value()["spec"]["volumeClaimTemplates"]).is_empty();
    if change.key().group_kind() != ("apps", "StatefulSet")
        || !change.live().is_some_and(has_claims)
    {
        return Ok(None);
    }
    let whole = change.clone();
    let live = whole.live().filter(|live| !live.is_terminating());
    let Some((desired, live)) = whole.desired().zip(live) else { return Ok(None) };
    let (key, old_sizes) = (live.key(), enlarged(desired.object(), live)?);
    let is_enlarged = !old_sizes.is_empty();
    if is_enlarged {
        // A hook holds the change.
        if whole.action() == Action::Unchanged {
            return Ok(None);
        }
        // The rest of the change does not wait for the volumes: it may be what mends a Pod.
        let mut rest = source_of(desired).value().clone();
        for (pointer, size) in old_sizes {
            rest.pointer_mut(&pointer).into_iter().for_each(|it| *it = size.as_str().into());
        }
        cx.replan(change, Object::new(rest)?, cx.policy()).await?;
        if change.action() == Action::Replace {
            return Ok(Some(progressing(format!(
                "the claims of {key} grow after its replacement"
            ))));
        }
    }

    // A claim that was made beforehand need not have the StatefulSet's labels.
    let kind = Kind::of::<PersistentVolumeClaim>();
    let claims = Query::list(kind, key.namespace.as_deref(), Selector::default());
    let small = small_claims(desired.object(), live, cx.pass().read(claims).await?);
    match expand(cx, &small).await {
        // A small claim that the template does not cause is no reason to hold the StatefulSet.
        Err(error) if !is_enlarged => return Ok(Some(error)),
        expanded => expanded?,
    }
    if cx.pass().is_preview() {
        if is_enlarged {
            let but = match loses_template(desired, live) {
                true => ", which may then restart: it cannot keep all of their template",
                false => "",
            };
            cx.perform(&format!("replace {key} around its Pods{but}"), ready(Ok(()))).await?;
        }
        return Ok(None);
    }

    let expanding = Vec::from_iter(small.iter().filter(|claim| claim.is_used));
    if !expanding.is_empty() {
        let claims = some_of(expanding.iter().map(|claim| describe(claim)), expanding.len());
        return Ok(Some(progressing(format!("claims are expanding: {claims}"))));
    }
    if !is_enlarged {
        return Ok(set_parent_as_owner(cx, live, false).await.err());
    }
    if change.action() != Action::Unchanged {
        let wait = progressing(format!("{key} is updated first, and then replaced"));
        return Ok(Some(polled(wait)));
    }
    if !whole.destroys().is_empty() {
        let problem = format!(
            "the claims of {key} have grown, but its successor would have fewer Pods; give it the spec.replicas that it has now"
        );
        return Ok(Some(Error::permanent(problem).with_reason(CANNOT_RESIZE)));
    }
    set_parent_as_owner(cx, live, true).await?;
    cx.notes().replaceable.insert(key.clone());
    *change = whole.clone();
    Ok(None)
}

/// Asks for the new size of each claim, unless the server would refuse that for any.
async fn expand<P: Parent, D: Send + 'static>(
    cx: &Context<P, D>,
    small: &[SmallClaim],
) -> Result<()> {
    let (pass, due) = (cx.pass(), Vec::from_iter(small.iter().filter(|claim| !claim.is_requested)));
    if due.is_empty() {
        return Ok(());
    }
    let request = async |claim: &SmallClaim, dry_run| {
        let operations = vec![json!({"op": "add", "path": REQUEST, "value": claim.size})];
        let patched = patch(pass.cluster(), &claim.live, pass.field_manager(), operations, dry_run);
        patched.await.map(drop).map_err(|error| match error {
            RuntimeError::Refused { code: 403, .. } | RuntimeError::Invalid { .. } => {
                let remedy =
                    "go back to the old size, or allow this one in its StorageClass and quota";
                Error::permanent(format!("{error}; {remedy}"))
                    .with_reason(CANNOT_RESIZE)
                    .after(RETRY)
            }
            error => error.into(),
        })
    };
    if !cx.notes().is_local {
        for claim in &due {
            request(claim, true).await?;
        }
    }
    // This cannot be undone, and the spec that asks for it may have been reverted already.
    pass.confirm_parent(true).await?;
    for claim in due {
        let description = format!("expand {} to {}", claim.live.key(), claim.size);
        cx.perform(&description, request(claim, false)).await?;
        cx.notes().has_changed = true;
    }
    Ok(())
}

/// The claim's name, and what its conditions say about the expansion.
fn describe(claim: &SmallClaim) -> String {
    let last = items(&claim.live.value()["status"]["conditions"]).last();
    let state = last.and_then(|it| it["message"].as_str().or(it["type"].as_str()));
    let state = state.map(|state| format!(" ({state})")).unwrap_or_default();
    format!("{}{state}", claim.live.key().name)
}
