//! Comparing the cluster with the model.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};
use trimtab_testkit::{Request, Verb};

use super::{
    model::Model,
    operator,
    store::{Key, Kind, Objects, Store},
};

/// The uid of each object, when all was last in order.
#[derive(Default)]
pub(crate) struct Comparison(BTreeMap<Key, Option<String>>);

impl Comparison {
    /// Returns what the operator has yet to put right, and fails on what it never can.
    pub(crate) async fn run(&mut self, store: &Store, model: &Model) -> Result<Vec<String>> {
        let mut live = Objects::new();
        for kind in Kind::PARENTS {
            live.extend(store.list(kind, &model.home).await);
        }
        let unready = unready(model, &live);
        if !unready.is_empty() {
            return Ok(unready);
        }
        for kind in Kind::CHILDREN {
            live.extend(store.list(kind, &model.home).await);
            live.extend(store.list(kind, &model.far).await);
        }
        self.check_survivors(model, &live)?;
        let differences = differences(model, &live)?;
        if differences.is_empty() {
            self.0 = live.into_iter().map(|(key, it)| (key, it.metadata.uid)).collect();
        }
        Ok(differences)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    fn check_survivors(&self, model: &Model, live: &Objects) -> Result<()> {
        for (key, created) in &model.foreign {
            let Some(now) = live.get(key) else { bail!("the foreign {key} was deleted") };
            let is_untouched = now.metadata.resource_version == created.resource_version;
            ensure!(is_untouched, "the foreign {key} was written to");
        }
        for (key, uid) in &self.0 {
            let may_go = model.dropped.contains(key) || model.deleted.contains(key);
            let is_same = live.get(key).is_some_and(|it| it.metadata.uid == *uid);
            ensure!(is_same || may_go, "{key} was deleted, although it was wanted throughout");
        }
        Ok(())
    }
}

/// Also covers objects that came and went between two comparisons.
pub(crate) fn check_deletes(model: &Model, requests: &[Request]) -> Result<()> {
    let dropped = |request: &Request| {
        model.dropped.iter().any(|key| {
            request.name.as_ref() == Some(&key.name)
                && request.namespace.as_ref() == Some(&key.namespace)
        })
    };
    for request in requests.iter().filter(|it| it.verb == Verb::Delete && !it.dry_run) {
        let is_done = matches!(request.status, Some(200..300));
        ensure!(!is_done || dropped(request), "the operator deleted what was wanted: {request}");
    }
    Ok(())
}

fn unready(model: &Model, parents: &Objects) -> Vec<String> {
    let missing =
        model.parents().filter(|key| !parents.contains_key(key)).map(|it| format!("{it} is lost"));
    let unready = parents.iter().filter_map(|(key, parent)| {
        let conditions = parent.data["status"]["conditions"].as_array();
        let ready = conditions.into_iter().flatten().find(|it| it["type"] == "Ready");
        let ready = ready.unwrap_or(&Value::Null);
        if parent.metadata.deletion_timestamp.is_some() {
            return Some(format!("{key} still has {:?}: {ready}", parent.finalizers()));
        }
        let is_current = ready["observedGeneration"].as_i64() == parent.metadata.generation;
        (ready["status"] != "True" || !is_current).then(|| format!("{key} is not ready: {ready}"))
    });
    missing.chain(unready).collect()
}

fn differences(model: &Model, live: &Objects) -> Result<Vec<String>> {
    let (mut found, mut wanted) = (Vec::new(), BTreeSet::new());
    for parent in model.parents() {
        let name = &parent.name;
        let uid = live.get(&parent).and_then(ResourceExt::uid);
        for (key, desired) in model.children(name)? {
            let is_owned = |child: &DynamicObject| {
                let label = |name| child.labels().get(name).map(String::as_str);
                label("trimtab.dev/operator") == Some(operator::NAME)
                    && (label("trimtab.dev/owner") == uid.as_deref() || key == model.kept(name))
            };
            match live.get(&key).filter(|it| it.metadata.deletion_timestamp.is_none()) {
                None => found.push(format!("{key} is lost")),
                Some(child) if !is_owned(child) => found.push(format!("{key} lacks its marks")),
                Some(child) if !has_fields(&json!(child), &desired) => {
                    found.push(format!("{key} is not as desired"));
                }
                Some(_) => {}
            }
            wanted.insert(key);
        }
        wanted.insert(parent);
    }
    let is_known = |key: &Key| {
        wanted.contains(key)
            || model.orphaned.contains(key)
            || model.is_foreign(key)
            || model.logins.contains_key(&key.name)
            || key.name == "kube-root-ca.crt"
    };
    found.extend(live.keys().filter(|key| !is_known(key)).map(|key| format!("{key} is leaked")));
    Ok(found)
}

fn has_fields(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        // The items of a list come without their type.
        (_, Value::Object(fields)) => (fields.iter())
            .filter(|(name, _)| !["apiVersion", "kind"].contains(&name.as_str()))
            .all(|(name, value)| has_fields(&live[name], value)),
        (Value::Array(live), Value::Array(desired)) => {
            live.len() == desired.len() && live.iter().zip(desired).all(|(l, d)| has_fields(l, d))
        }
        _ => live == desired,
    }
}
