//! Writes to a custom resource whose `managedFields` have entries in other API versions.
//!
//! The server converts the object to each of those versions. If it cannot, because the conversion
//! webhook is down or the version was removed from the CRD, an apply fails, and a patch succeeds
//! and erases all `managedFields`.

use serde_json::{Value, json};
use trimtab_core::{
    Desired, Object,
    internal::{
        entry_versions::{move_entries, other_versions},
        workloads::items,
    },
};

use crate::{Error, Kind, Kubernetes, Result, Served, apply::Expect};

const MANAGED_FIELDS: &str = "/metadata/managedFields";

/// The `managedFields` of a stored object.
pub fn entries(live: &Object) -> &[Value] {
    items(&live.value()["metadata"]["managedFields"])
}

/// The operation of a JSON patch that replaces the `managedFields`.
pub fn set_entries(entries: &[Value]) -> Value {
    json!({"op": "add", "path": MANAGED_FIELDS, "value": entries})
}

/// Whether an apply failed for an entry in a version that the CRD no longer has.
pub(crate) fn is_removed_version(error: &Error) -> bool {
    let wording = "request to convert CR to an invalid group/version";
    matches!(error, Error::Refused { code: 500, message, .. } if message.contains(wording))
}

impl Kubernetes {
    /// Sends a JSON patch that holds only while `live` is current, unless it would erase the
    /// `managedFields`.
    pub(crate) async fn patch(
        &self,
        live: &Object,
        manager: &str,
        mut operations: Vec<Value>,
    ) -> Result<Object> {
        let replaced = operations.iter().rfind(|it| it["path"] == MANAGED_FIELDS);
        let wanted = replaced.map_or(entries(live), |it| items(&it["value"])).to_vec();
        let version = live.api_version();
        if live.key().is_built_in() || other_versions(&wanted, version).is_empty() {
            return self.send_patch(live, manager, operations, false).await;
        }

        let mut expected = self.send_patch(live, manager, operations.clone(), true).await?;
        if entries(&expected).is_empty()
            && let Some(moved) = self.without_unserved_versions(live, &wanted).await?
        {
            operations.push(set_entries(&moved));
            expected = self.send_patch(live, manager, operations.clone(), true).await?;
        }
        if entries(&expected).is_empty() {
            return Err(Error::ConversionDown(live.key().clone()));
        }
        let stored = self.send_patch(live, manager, operations, false).await?;
        if !entries(&stored).is_empty() {
            return Ok(stored);
        }
        // Conversion went down after the dry-run. Entries in this version need none.
        let moved = move_entries(entries(&expected), version, |_, fields| Some(fields.clone()));
        match self.send_patch(&stored, manager, vec![set_entries(&moved)], false).await {
            // The patch has removed its last finalizer.
            Err(Error::Stale(_)) if stored.is_terminating() => Ok(stored),
            restored => restored,
        }
    }

    /// Repeats an apply that failed with `error` for a [removed version](is_removed_version).
    pub(crate) async fn apply_despite_removed_version(
        &self,
        served: &Served,
        desired: &Desired,
        expect: Expect<'_>,
        dry_run: bool,
        error: Error,
    ) -> Result<Object> {
        let live = match expect {
            Expect::This(live) | Expect::Exactly(live) => live.clone(),
            Expect::Anything => self.get(served, desired.key()).await?.ok_or(error.clone())?,
            Expect::Nothing => return Err(Error::Stale(format!("create {}", desired.key()))),
        };
        if dry_run {
            let moved = self.without_unserved_versions(&live, entries(&live)).await?;
            let mut prepared = live.value().clone();
            prepared["metadata"]["managedFields"] = moved.ok_or(error)?.into();
            return self.predict(&live, &Object::new(prepared)?, desired).await;
        }
        let live = self.leave_removed_versions(&live, desired.manager(), error).await?;
        let expect = match expect {
            Expect::Exactly(_) => Expect::Exactly(&live),
            _ => Expect::This(&live),
        };
        self.send_apply(served, desired, expect, false).await
    }

    /// Moves the entries in removed versions to `live`'s. If there is none, it fails with `error`.
    pub(crate) async fn leave_removed_versions(
        &self,
        live: &Object,
        manager: &str,
        error: Error,
    ) -> Result<Object> {
        let moved = self.without_unserved_versions(live, entries(live)).await?.ok_or(error)?;
        self.patch(live, manager, vec![set_entries(&moved)]).await
    }

    /// The entries with those in unserved versions moved to `live`'s, if there are any. Nothing
    /// says how such a version was converted, so each manager keeps the fields that kept their path.
    async fn without_unserved_versions(
        &self,
        live: &Object,
        entries: &[Value],
    ) -> Result<Option<Vec<Value>>> {
        self.discovery.forget(&live.into());
        let mut unserved = Vec::new();
        for version in other_versions(entries, live.api_version()) {
            if self.discover(&Kind::new(version, &live.key().kind)).await?.is_none() {
                unserved.push(version);
            }
        }
        let unchanged =
            |version: &str, fields: &Value| unserved.contains(&version).then(|| fields.clone());
        Ok((!unserved.is_empty()).then(|| move_entries(entries, live.api_version(), unchanged)))
    }
}
