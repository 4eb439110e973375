//! The contents of a namespace, comparable between runs.

mod kinds;
mod list;
mod scrub;

use std::{collections::BTreeMap, fmt};

use kube::Client;
use serde_json::Value;
use similar::TextDiff;

pub(crate) use self::{
    kinds::Kinds,
    list::{is_written_by_kubernetes, lasting, list_with_status},
    scrub::{Scrubber, items, text},
};
use crate::Result;

/// The objects in a namespace, without what differs between two runs of one test.
///
/// It displays as YAML, keyed like `Deployment.apps/web`, which suits `insta::assert_snapshot!`.
///
/// | | |
/// |---|---|
/// | Left out | Events, Leases, what the built-in controllers make (claims aside), and what the garbage collector is about to delete |
/// | Removed | Server bookkeeping in `metadata`, and the `status` of built-in kinds |
/// | Masked | The namespace, uids, times, names from `generateName`, `observedGeneration`, and allocated addresses and ports |
///
/// The values of Secrets are compared, but never shown. Nor are their labels and annotations, apart
/// from `app` and those of `app.kubernetes.io`, ApplySets and trimtab.
///
/// ```no_run
/// # async fn test(cluster: trimtab_testkit::Cluster, ns: &str) -> trimtab_testkit::Result<()> {
/// let before = cluster.snapshot(ns).await?;
/// // Restart the operator, and then:
/// if let Some(diff) = before.diff(&cluster.snapshot(ns).await?) {
///     panic!("the restart changed the namespace:\n{diff}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub(crate) objects: BTreeMap<String, Value>,
}

impl Snapshot {
    /// The keys of the objects, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.objects.keys().map(String::as_str)
    }

    /// Replaces a value that your operator generates with `<generated>`, if it is there.
    ///
    /// `pointer` is a JSON pointer into the object, such as `/data/id`.
    pub fn mask(&mut self, key: &str, pointer: &str) {
        if let Some(value) = self.objects.get_mut(key).and_then(|o| o.pointer_mut(pointer)) {
            *value = "<generated>".into();
        }
    }

    /// A unified diff from this snapshot to `other`, object by object, if they differ.
    pub fn diff(&self, other: &Self) -> Option<String> {
        let added = other.keys().filter(|key| !self.objects.contains_key(*key));
        let mut diff = String::new();
        for key in self.keys().chain(added) {
            let (old, new) = (self.objects.get(key), other.objects.get(key));
            if old != new {
                let (old, new) = (render(key, old, None), render(key, new, old));
                let lines = TextDiff::from_lines(old.as_str(), new.as_str());
                diff += &lines.unified_diff().header(key, key).to_string();
            }
        }
        (self != other).then_some(diff)
    }

    pub(crate) async fn take(
        client: &Client,
        namespace: &str,
        kinds: &Kinds,
        normalize: &(dyn Fn(&mut Value) + Sync),
    ) -> Result<Self> {
        let mut listed = list::all(client, namespace, kinds).await?;
        listed.iter_mut().for_each(normalize);
        let scrubber = Scrubber::new(namespace, &listed);
        let mut scrubbed: Vec<_> =
            list::lasting(listed, kinds).map(|object| scrubber.scrub(object)).collect();
        // Generated names are all alike by now, so their objects are ordered by content.
        scrubbed.sort_by_cached_key(|(key, object)| (key.clone(), object.to_string()));

        let mut objects = BTreeMap::new();
        for same_key in scrubbed.chunk_by(|a, b| a.0 == b.0) {
            for (number, (key, object)) in (1..).zip(same_key) {
                let key = if number == 1 { key.clone() } else { format!("{key} ({number})") };
                objects.insert(key, object.clone());
            }
        }
        Ok(Self { objects })
    }
}

/// The object as a YAML entry. Secret values that differ from those in `old` are marked.
fn render(key: &str, object: Option<&Value>, old: Option<&Value>) -> String {
    let Some(mut object) = object.cloned() else { return String::new() };
    if key.starts_with("Secret/") {
        redact(&mut object, old.unwrap_or(&Value::Null));
    }
    let entry = BTreeMap::from([(key, &object)]);
    serde_saphyr::to_string(&entry).unwrap_or_else(|_| format!("{key}: {object}\n"))
}

/// The server has checked the shape of a stored Secret, so these maps are all that can hold a value.
/// Other tools copy values into annotations; only the usual names of applications and ours are shown.
fn redact(secret: &mut Value, old: &Value) {
    let is_safe = |name: &str| {
        let domain = name.split_once('/').map_or("", |(domain, _)| domain);
        name == "app"
            || matches!(domain, "app.kubernetes.io" | "applyset.kubernetes.io" | "trimtab.dev")
            || domain.ends_with(".trimtab.dev")
    };
    for map in ["/data", "/metadata/annotations", "/metadata/labels"] {
        let entries = secret.pointer_mut(map).and_then(Value::as_object_mut).into_iter().flatten();
        for (name, value) in entries.filter(|(name, _)| map == "/data" || !is_safe(name)) {
            let changed =
                old.pointer(map).and_then(|old| old.get(name)).is_some_and(|old| old != value);
            *value = if changed { "<redacted, changed>" } else { "<redacted>" }.into();
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.iter().try_for_each(|(key, o)| f.write_str(&render(key, Some(o), None)))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
