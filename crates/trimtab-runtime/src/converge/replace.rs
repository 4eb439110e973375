//! Deletes an object and creates it anew, because an immutable field changes.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;
use trimtab_core::{
    Change, Desired, Loss, Object,
    internal::{
        applying::rebase,
        changes::partly_done,
        deletion::{
            Deletion, contains, controlled_by, deletion_of, foreign_controller, is_container,
            protection, uses,
        },
    },
};

use super::{Convergence, apply::SETTLING};
use crate::{Error, Result, Served, takeover::REPLACER};

/// How often a StatefulSet is read while it scales down.
const POLL: Duration = Duration::from_millis(250);

impl Convergence {
    /// Fails unless this owner may carry out the replacement.
    pub(crate) async fn check_replacement(&self, change: &Change) -> Result<()> {
        let Some((desired, live)) = change.desired().zip(change.live()) else { return Ok(()) };
        let owner = &self.owner;
        let protected = protection(owner, live).or_else(|| protection(owner, desired.object()));
        let may_be_needed = is_container(live.key()) || change.destroys().contains(&Loss::Data);
        let members = if may_be_needed { self.owned(|_| false).await? } else { Vec::new() };
        let obstacle = if let Some(protection) = protected {
            Some(format!(
                "it is {protection}; undo that change, or first apply it without the mark"
            ))
        } else if let Some(controller) = foreign_controller(owner, live) {
            Some(format!("it is {}; undo that change", controlled_by(controller)))
        } else if change.adopts() {
            Some("it is not adopted yet; first apply it without that change".into())
        } else if change.destroys().contains(&Loss::Claims) {
            Some(
                "its successor has fewer Pods, and would delete the claims of the others; \
                  give it the same spec.replicas, and scale it down later"
                    .into(),
            )
        } else if let Some(user) = members.iter().find(|member| uses(member, live)) {
            Some(format!(
                "it is in use by {}; undo that change, or first scale that to zero or remove it",
                user.key()
            ))
        } else {
            let member = members.iter().map(Object::key).find(|key| contains(live, key));
            member.map(|key| {
                format!("that would destroy {key}; undo that change, or prune both first")
            })
        };
        if obstacle.is_none() && self.policy.replace {
            return Ok(());
        }
        let (key, fields) = (live.key().clone().into(), change.immutable_fields().to_vec());
        Err(Error::Immutable { key, fields, obstacle })
    }

    /// Returns the successor. Whatever is written before a failure is left in `written`.
    pub(super) async fn replace(
        &self,
        served: &Served,
        desired: &Desired,
        live: &Object,
        change: &Change,
        written: &mut Option<Change>,
    ) -> Result<Object> {
        let successor = rebase(desired, None)?;
        self.cluster.check_successor(served, &successor, live).await?;
        self.check_replacement(change).await?;

        let deletion = deletion_of(change).unwrap_or(Deletion::Cascade);
        let live = match deletion {
            Deletion::ScaleDownAndOrphan => self.scale_down(served, live, change, written).await?,
            _ => live.clone(),
        };
        let lingering = self.remove(served, &live, deletion).await?;
        *written = Some(partly_done(change, None, "its successor is not created yet"));

        // A quota counts the predecessor until its controller has seen it go.
        let mut pauses = SETTLING.iter();
        loop {
            match (self.create(served, &successor, lingering.clone()).await, pauses.next()) {
                (Err(Error::Refused { message, .. }), Some(pause))
                    if message.contains("exceeded quota") =>
                {
                    tokio::time::sleep(*pause).await
                }
                (created, _) => return created,
            }
        }
    }

    /// Has a StatefulSet delete its Pods and keep its claims, and returns it once it has.
    async fn scale_down(
        &self,
        served: &Served,
        live: &Object,
        change: &Change,
        written: &mut Option<Change>,
    ) -> Result<Object> {
        let (key, mut live) = (live.key(), live.clone());
        let when_scaled = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
        let wanted = [("/spec/replicas", json!(0)), (when_scaled, json!("Retain"))];
        if wanted.iter().any(|(path, value)| live.value().pointer(path) != Some(value)) {
            let operations =
                wanted.map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
            let patch = self.cluster.patch(&live, REPLACER, operations.into(), false);
            live = self.store(&live)?.record(key, self.writer, patch).await?;
            *written =
                Some(partly_done(change, Some(live.clone()), "scaled to zero, to be replaced"));
        }

        let started = Instant::now();
        loop {
            let status = &live.value()["status"];
            if status["observedGeneration"].as_i64() == live.generation()
                && status["replicas"].as_i64().unwrap_or(0) == 0
            {
                return Ok(live);
            }
            if started.elapsed()
                > self.policy.patience.ok_or_else(|| Error::Lingering(key.clone()))?
            {
                return Err(Error::Timeout(format!(
                    "the Pods of {key} to go; delete those that are stuck, and run again"
                )));
            }
            tokio::time::sleep(POLL).await;
            let is_same =
                |now: &Object| now.uid() == live.uid() && now.generation() == live.generation();
            let now = self.refresh(served, &live).await?.filter(is_same);
            live = now.ok_or_else(|| Error::Stale(format!("replace {key}")))?;
        }
    }
}
