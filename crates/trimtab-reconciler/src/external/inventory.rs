//! The parent's record of its things outside the cluster, and their marks. Both outlive releases.
//!
//! The record is an annotation, since a restore drops the status.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_controller::{Error, Result};
use trimtab_core::{Object, ObjectKey, internal::applying::fingerprint};

pub(crate) const INVENTORY: &str = "trimtab.dev/external";

/// Set by users: the steps whose things are forgotten in place of being deleted.
pub(crate) const ABANDON: &str = "trimtab.dev/abandon";

/// Set by users, with a step's name after it: the id of its thing, or [`NO_ID`].
pub(crate) const GIVEN_ID: &str = "id.trimtab.dev/";
pub(crate) const NO_ID: &str = "none";

/// The API group under which plans show such things.
pub(crate) const GROUP: &str = "external.trimtab.dev";

pub(crate) const MARK_PREFIX: &str = "trimtab-";
const MOST_THINGS: usize = 100;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Inventory {
    /// The uid that the parent's Namespace had at the first record. It tells the parent from one of
    /// the same name in another cluster, and not from its successor in this one.
    origin: String,
    /// The start of each mark: a hash of the parent's identity and the origin.
    pub(crate) owner: String,
    pub(crate) things: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Record {
    /// It routes, and proves nothing.
    pub(crate) step: String,
    pub(crate) kind: String,
    pub(crate) key: Value,
    /// For a thing that is found by it, it is missing while the create has no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
    /// For when the step no longer exists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) kept: bool,
}

impl Record {
    /// What two records of one thing have in common.
    pub(crate) fn identity(&self) -> ObjectKey {
        ObjectKey::new(GROUP, &self.kind, None, &self.key.to_string())
    }
}

impl Inventory {
    pub(crate) fn new(parent: &ObjectKey, origin: &str) -> Self {
        let identity = json!([parent.group, parent.kind, parent.namespace, parent.name, origin]);
        let owner = format!("{MARK_PREFIX}{}", &fingerprint(None, "", &identity)[..20]);
        Self { origin: origin.to_owned(), owner, things: Vec::new() }
    }

    /// `None` if the parent has none, or has one that was copied from another parent.
    pub(crate) fn of(parent: &Object) -> Result<Option<Self>> {
        let Some(text) = parent.annotation(INVENTORY) else { return Ok(None) };
        let found: Self = serde_json::from_str(text).map_err(|error| {
            Error::permanent(format!(
                "the annotation {INVENTORY} is malformed ({error}); repair it, or remove it to forget \
                 the things outside the cluster that are no longer desired"
            ))
            .with_reason("Invalid")
        })?;
        Ok((found.owner == Self::new(parent.key(), &found.origin).owner).then_some(found))
    }

    pub(crate) fn without_things(&self) -> Self {
        Self { things: Vec::new(), ..self.clone() }
    }

    /// The annotation's value, if it needs one.
    pub(crate) fn encode(&self) -> Result<Option<String>> {
        if self.things.len() > MOST_THINGS {
            return Err(Error::permanent(format!(
                "{MOST_THINGS} things outside the cluster are recorded already; see why the old ones are not deleted"
            )));
        }
        Ok((!self.things.is_empty()).then(|| json!(self).to_string()))
    }

    pub(crate) fn find(&self, thing: &Record) -> Option<&Record> {
        self.things.iter().find(|it| (&it.kind, &it.key) == (&thing.kind, &thing.key))
    }

    pub(crate) fn forget(&mut self, thing: &Record) {
        self.things.retain(|it| (&it.kind, &it.key) != (&thing.kind, &thing.key));
    }

    /// In an order that does not depend on which step was first.
    pub(crate) fn record(&mut self, thing: &Record) {
        self.forget(thing);
        self.things.push(thing.clone());
        self.things.sort_by_cached_key(Record::identity);
    }

    pub(crate) fn mark(&self, thing: &Record) -> String {
        format!("{}-{}", self.owner, &fingerprint(None, "", &json!([thing.kind, thing.key]))[..12])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"origin":"uid","owner":"trimtab-8129dd3500b49da28992","things":[{"id":"7","key":{"name":"a"},"kind":"Role","step":"role"}]}"#;

    fn parent(name: &str, inventory: &str) -> Object {
        let metadata =
            json!({"namespace": "shop", "name": name, "annotations": {INVENTORY: inventory}});
        Object::new(json!({"apiVersion": "example.com/v1", "kind": "App", "metadata": metadata}))
            .unwrap()
    }

    #[test]
    fn what_is_stored_never_changes() {
        let inventory = Inventory::of(&parent("web", STORED)).unwrap().unwrap();
        assert_eq!(
            inventory.mark(&inventory.things[0]),
            "trimtab-8129dd3500b49da28992-0f3d283b1421"
        );
        assert_eq!(inventory.encode().unwrap().as_deref(), Some(STORED));
    }

    #[test]
    fn a_copy_records_nothing_and_damage_is_an_error() {
        assert_eq!(Inventory::of(&parent("copy", STORED)).unwrap(), None);
        assert!(Inventory::of(&parent("web", &STORED[1..])).unwrap_err().is_permanent());
    }
}
