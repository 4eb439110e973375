//! The parent object of an ApplySet (KEP-3659), which says where to look for a set's members.

use std::{collections::BTreeSet, fmt};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Error, Object, ObjectKey, Owner,
    names::{self, is_domain},
    text::is_label_value,
};

const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
const REVISION: &str = "trimtab.dev/revision";

/// The field manager of every set's members and inventory. It is stored in clusters.
pub const SET_MANAGER: &str = "trimtab-set";

/// The version is that of this format, so that a new release rewrites nothing.
const TOOL: &str = "trimtab/v1";

/// The kinds and namespaces in which a named set may have members. `Display` gives the set as
/// `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory {
    name: String,
    key: ObjectKey,
    kinds: BTreeSet<(String, String)>,
    namespaces: BTreeSet<String>,
}

impl Inventory {
    /// The empty inventory of the set `name`, stored in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Self {
        let key = ObjectKey::new("", "ConfigMap", Some(namespace), &format!("trimtab-set-{name}"));
        Self {
            name: name.into(),
            key,
            kinds: BTreeSet::new(),
            namespaces: [namespace.into()].into(),
        }
    }

    /// The empty inventory of the same set.
    #[must_use]
    pub fn emptied(&self) -> Self {
        Self::new(self.namespace(), &self.name)
    }

    /// The namespace that it is stored in.
    pub fn namespace(&self) -> &str {
        self.key.namespace.as_deref().unwrap_or_default()
    }

    /// The set, as the owner of its members.
    pub fn owner(&self) -> Owner {
        Owner::set(SET_MANAGER, &self.id())
    }

    /// The ConfigMap that holds it.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The id that the set's members carry as a label.
    pub fn id(&self) -> String {
        let ObjectKey { group, kind, name, .. } = &self.key;
        let hash = Sha256::digest(format!("{name}.{}.{kind}.{group}", self.namespace()));
        format!("applyset-{}-v1", URL_SAFE_NO_PAD.encode(hash))
    }

    /// Each group and kind.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.kinds.iter().map(|(group, kind)| (group.as_str(), kind.as_str()))
    }

    /// Each namespace, its own included.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.iter().map(String::as_str)
    }

    /// This inventory, grown so that these objects are found.
    #[must_use]
    pub fn with<'a>(mut self, members: impl IntoIterator<Item = &'a ObjectKey>) -> Self {
        for member in members {
            self.kinds.insert((member.group.clone(), member.kind.clone()));
            self.namespaces.extend(member.namespace.clone());
        }
        self
    }

    /// This inventory, grown by what its stored form lists.
    ///
    /// # Errors
    ///
    /// If `stored` is not this set's inventory, or is damaged.
    pub fn with_stored(mut self, stored: &Object) -> Result<Self, Error> {
        let fail = |problem: String| Error::Malformed { key: stored.key().clone().into(), problem };
        if stored.label(names::SET_ID) != Some(&self.id())
            || stored.annotation(TOOLING) != Some(TOOL)
        {
            let problem = "it is not an inventory that this version of trimtab wrote for this set; \
                           choose another name for the set";
            return Err(fail(problem.into()));
        }
        let damaged = |annotation: &str| {
            fail(format!(
                "its annotation {annotation} is damaged; restore the comma-separated list"
            ))
        };
        let list = |text: &'_ str| {
            Vec::from_iter(
                text.split(',').map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
            )
        };
        for entry in list(stored.annotation(KINDS).ok_or_else(|| damaged(KINDS))?) {
            let (kind, group) = entry.split_once('.').unwrap_or((&entry, ""));
            if !is_label_value(kind) || !(group.is_empty() || is_domain(group)) {
                return Err(damaged(KINDS));
            }
            self.kinds.insert((group.to_owned(), kind.to_owned()));
        }
        self.namespaces.extend(list(stored.annotation(NAMESPACES).unwrap_or_default()));
        if !self.namespaces.iter().all(|namespace| is_domain(namespace)) {
            return Err(damaged(NAMESPACES));
        }
        Ok(self)
    }

    /// The form to store in place of `previous`. Its revision is higher, so that a concurrent run
    /// notices every write.
    ///
    /// # Errors
    ///
    /// If the set's namespace is empty.
    pub fn successor_of(&self, previous: Option<&Object>) -> Result<Object, Error> {
        let revision = previous.and_then(|it| it.annotation(REVISION)?.parse::<u64>().ok());
        let spell = |(group, kind): (&str, &str)| match group {
            "" => kind.to_owned(),
            group => format!("{kind}.{group}"),
        };
        let kinds = Vec::from_iter(self.kinds().map(spell).collect::<BTreeSet<_>>());
        let others: Vec<_> = self.namespaces().filter(|it| *it != self.namespace()).collect();
        Object::new(json!({
            "apiVersion": "v1",
            "kind": self.key.kind,
            "metadata": {
                "name": self.key.name,
                "namespace": self.namespace(),
                "labels": {names::SET_ID: self.id()},
                "annotations": {
                    TOOLING: TOOL,
                    KINDS: kinds.join(","),
                    NAMESPACES: others.join(","),
                    REVISION: revision.unwrap_or(0).wrapping_add(1).to_string(),
                },
            },
        }))
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shop() -> Inventory {
        Inventory::new("yard", "shop").with(&[
            ObjectKey::new("", "Service", Some("yard"), "a"),
            ObjectKey::new("apps", "Deployment", Some("far"), "b"),
            ObjectKey::new("rbac.authorization.k8s.io", "ClusterRole", None, "c"),
        ])
    }

    #[test]
    fn the_format_is_pinned_because_a_change_orphans_every_set() {
        let stored = shop().successor_of(None).unwrap();
        let metadata = json!({
            "name": "trimtab-set-shop",
            "namespace": "yard",
            "labels": {"applyset.kubernetes.io/id": "applyset-wzFT3gYoyz6YQxNI2WOFheEIzo3HGgBH55qrJPaVYJ8-v1"},
            "annotations": {
                "applyset.kubernetes.io/tooling": "trimtab/v1",
                "applyset.kubernetes.io/contains-group-kinds": "ClusterRole.rbac.authorization.k8s.io,Deployment.apps,Service",
                "applyset.kubernetes.io/additional-namespaces": "far",
                "trimtab.dev/revision": "1",
            },
        });
        assert_eq!(
            *stored.value(),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        );
        assert_eq!(Inventory::new("yard", "shop").with_stored(&stored), Ok(shop()));
    }

    #[test]
    fn a_foreign_or_damaged_inventory_is_refused() {
        for (annotation, value, expected) in [
            (TOOLING, "kubectl/v1.34", "not an inventory"),
            (KINDS, "Deployment.apps/v1", "damaged"),
            (NAMESPACES, "../x", "damaged"),
        ] {
            let mut stored = shop().successor_of(None).unwrap();
            stored.set_annotation(annotation, value);
            assert!(shop().with_stored(&stored).unwrap_err().to_string().contains(expected));
        }
    }
}
