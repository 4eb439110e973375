//! What should exist, going by what the user did.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::{
    shop::{self, Shop, ShopSpec},
    store::{Key, Kind},
};

#[derive(Default)]
pub(crate) struct Model {
    /// The namespace of the parents.
    pub(crate) home: String,
    /// The namespace of their branches.
    pub(crate) far: String,
    pub(crate) shops: BTreeMap<String, ShopSpec>,
    /// The inputs, as stored.
    pub(crate) logins: BTreeMap<String, Secret>,
    /// Objects that the operator must not touch, oldest first.
    pub(crate) foreign: VecDeque<(Key, ObjectMeta)>,
    /// The kept children of parents that are gone. One may never have been made.
    pub(crate) bequeathed: BTreeSet<Key>,
    /// What was not desired at some moment of this round, so that the operator may delete it.
    pub(crate) dropped: BTreeSet<Key>,
    /// What the user deleted in this round.
    pub(crate) deleted: BTreeSet<Key>,
}

impl Model {
    /// Each child of a parent, with fields that it must have.
    pub(crate) fn children(&self, name: &str) -> Result<BTreeMap<Key, Value>> {
        let Some(spec) = self.shops.get(name) else { return Ok(BTreeMap::new()) };
        let shop = Shop::new(name, spec.clone());
        let login = self.logins.get(&spec.login).context("no such login")?;
        let children = build(&shop, login).map_err(|error| anyhow!("{error}"))?;
        let keyed = |(kind, child): (Kind, Value)| {
            let text = |field: &str| child["metadata"][field].as_str();
            let namespace = text("namespace").unwrap_or(&self.home);
            (kind.key(namespace, text("name").unwrap_or_default()), child)
        };
        Ok(children.into_iter().map(keyed).collect())
    }

    pub(crate) fn kept(&self, name: &str) -> Key {
        Kind::Secret.key(&self.home, &format!("{name}-key"))
    }

    /// Gives a parent a spec, or removes it.
    pub(crate) fn set(&mut self, name: &str, spec: Option<ShopSpec>) -> Result<()> {
        let (before, kept) = (self.children(name)?, self.kept(name));
        if let Some(spec) = spec {
            self.shops.insert(name.to_owned(), spec);
            self.bequeathed.remove(&kept);
        } else {
            self.shops.remove(name);
            self.bequeathed.insert(kept.clone());
            self.deleted.insert(Kind::Shop.key(&self.home, name));
        }
        let after = self.children(name)?;
        let dropped = before.into_keys().filter(|key| !after.contains_key(key) && *key != kept);
        self.dropped.extend(dropped);
        Ok(())
    }

    pub(crate) fn is_foreign(&self, key: &Key) -> bool {
        self.foreign.iter().any(|(foreign, _)| foreign == key)
    }
}

fn build(shop: &Shop, login: &Secret) -> trimtab::Result<Vec<(Kind, Value)>> {
    let mut children = vec![
        (Kind::Secret, json!({"metadata": shop::password(shop)?.metadata})),
        (Kind::Secret, json!({"metadata": shop::key(shop)?.metadata})),
        (Kind::Secret, json!(shop::token(shop, login)?)),
    ];
    let maps = shop::pages(shop)?.into_iter().chain(shop::branch(shop)?);
    children.extend(maps.map(|map| (Kind::ConfigMap, json!(map))));
    if shop.spec.open {
        children.push((Kind::Deployment, json!(shop::workload(shop, login)?)));
        children.push((Kind::Service, json!(shop::service(shop)?)));
    }
    Ok(children)
}
