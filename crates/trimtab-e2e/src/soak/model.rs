//! What should exist, going by what the user did.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::{
    kiosk::{self, Kiosk, KioskSpec},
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
    pub(crate) kiosks: BTreeMap<String, Assignment>,
    /// The names of the ProviderConfigs.
    pub(crate) tenants: BTreeSet<String>,
    /// The inputs, as stored.
    pub(crate) logins: BTreeMap<String, Secret>,
    /// Objects that the operator must not touch, oldest first.
    pub(crate) foreign: VecDeque<(Key, ObjectMeta)>,
    /// The kept children of parents that are gone. One may never have been made.
    pub(crate) orphaned: BTreeSet<Key>,
    /// What was not desired at some moment of this round, so that the operator may delete it.
    pub(crate) dropped: BTreeSet<Key>,
    /// What the user deleted in this round.
    pub(crate) deleted: BTreeSet<Key>,
}

#[derive(Clone)]
pub(crate) struct Assignment {
    pub(crate) tenant: String,
    pub(crate) spec: KioskSpec,
}

impl Model {
    /// The Shops, the Kiosks and the ProviderConfigs: all that must become ready.
    pub(crate) fn parents(&self) -> impl Iterator<Item = Key> {
        let shops = self.shops.keys().map(|name| Kind::Shop.key(&self.home, name));
        let kiosks = self.kiosks.keys().map(|name| Kind::Kiosk.key(&self.home, name));
        shops
            .chain(kiosks)
            .chain(self.tenants.iter().map(|name| Kind::ProviderConfig.key("", name)))
    }

    /// Each child of a parent, with fields that it must have.
    pub(crate) fn children(&self, name: &str) -> Result<BTreeMap<Key, Value>> {
        let children = if let Some(spec) = self.shops.get(name) {
            let login = self.logins.get(&spec.login).context("no such login")?;
            build(&Shop::new(name, spec.clone()), login)
        } else if let Some(Assignment { tenant, spec }) = self.kiosks.get(name) {
            let pages = kiosk::pages(&Kiosk::new(name, spec.clone()), tenant);
            pages.map(|pages| pages.iter().map(|page| (Kind::ConfigMap, json!(page))).collect())
        } else {
            Ok(Vec::new())
        };
        let children = children.map_err(|error| anyhow!("{error}"))?;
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

    /// Gives a Shop a spec, or removes it.
    pub(crate) fn set(&mut self, name: &str, spec: Option<ShopSpec>) -> Result<()> {
        let (before, kept) = (self.children(name)?, self.kept(name));
        if let Some(spec) = spec {
            self.shops.insert(name.to_owned(), spec);
            self.orphaned.remove(&kept);
        } else {
            self.shops.remove(name);
            self.orphaned.insert(kept.clone());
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
