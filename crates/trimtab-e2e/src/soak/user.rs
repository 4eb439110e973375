//! A user who edits, damages and deletes at random, and keeps the model up to date.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fastrand::Rng;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::{
    journal::Journal,
    model::Model,
    shop::{ShopSpec, secret_value},
    store::{Key, Kind, Store},
};

/// A page whose name a foreign object holds.
const TAKEN: &str = "taken";
const PAGES: [&str; 3] = ["news", "offers", "terms"];

/// Its choices depend on the seed alone, never on what it finds in the cluster.
pub(crate) struct User {
    pub(crate) model: Model,
    store: Store,
    journal: Journal,
    rng: Rng,
    serial: usize,
    /// Parents whose name is still held by their predecessor.
    awaiting_name: BTreeSet<String>,
    /// Parents with a spec that cannot be applied.
    invalid: BTreeSet<String>,
}

impl User {
    pub(crate) fn new(model: Model, store: Store, journal: Journal, rng: Rng) -> Self {
        let (awaiting_name, invalid) = Default::default();
        Self { model, store, journal, rng, serial: 0, awaiting_name, invalid }
    }

    pub(crate) async fn populate(&mut self, parents: usize) -> Result<()> {
        for login in 0..parents.div_ceil(5) {
            self.rotate(&format!("login-{login}")).await?;
        }
        for _ in 0..parents {
            self.create().await?;
        }
        Ok(())
    }

    pub(crate) async fn act(&mut self) -> Result<()> {
        let shop = self.rng.choice(&self.model.shops).context("no parent")?;
        let (name, mut spec) = (shop.0.clone(), shop.1.clone());
        let children = self.model.children(&name)?.into_keys();
        let children: Vec<_> = children.filter(|it| !self.model.is_foreign(it)).collect();
        let child = self.rng.choice(children).context("no child")?;
        match self.rng.u8(..100) {
            0..20 => {
                let spec = self.spec()?;
                self.write(&name, spec).await?;
            }
            20..35 => {
                spec.note = self.rng.u32(..).to_string();
                self.write(&name, spec).await?;
            }
            35..40 => self.rotate(&spec.login).await?,
            40..55 => self.damage(&name, &child).await?,
            55..70 => {
                self.journal.note(format_args!("delete {child}"))?;
                self.store.delete(&child, DeleteParams::background()).await;
                self.model.deleted.insert(child);
            }
            70..80 => {
                self.delete(&name).await?;
                self.create().await?;
            }
            80..87 => {
                self.delete(&name).await?;
                self.write(&name, spec).await?;
            }
            87..94 => {
                let copy = Key { name: self.name("foreign"), ..child.clone() };
                self.create_foreign(copy, &child).await?;
            }
            roll => {
                if roll < 97 {
                    spec.token_key = "not a key".into();
                } else {
                    let page = |it| Kind::ConfigMap.key(&self.model.home, &format!("{name}-{it}"));
                    let (taken, home) = (page(TAKEN), page("home"));
                    self.create_foreign(taken, &home).await?;
                    spec.pages.insert(TAKEN.into());
                }
                self.write(&name, spec).await?;
                self.invalid.insert(name);
            }
        }
        Ok(())
    }

    /// Takes back what cannot be applied, so that every parent can become ready.
    pub(crate) async fn fix_invalid(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.invalid) {
            if let Some(mut spec) = self.model.shops.get(&name).cloned() {
                spec.token_key = "token".into();
                spec.pages.remove(TAKEN);
                self.write(&name, spec).await?;
            }
        }
        Ok(())
    }

    /// Creates the parents whose predecessor has gone by now.
    pub(crate) async fn create_postponed(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.awaiting_name) {
            if let Some(spec) = self.model.shops.get(&name).cloned() {
                self.write(&name, spec).await?;
            }
        }
        Ok(())
    }

    /// Begins a round, and deletes what would otherwise pile up in the operator's cache.
    pub(crate) async fn tidy(&mut self, orphaned: Vec<Key>) -> Result<()> {
        self.model.dropped.clear();
        self.model.deleted.clear();
        let excess = self.model.foreign.len().saturating_sub(self.model.shops.len() / 10 + 5);
        for key in self.model.foreign.drain(..excess).map(|(key, _)| key).chain(orphaned) {
            self.journal.note(format_args!("tidy away {key}"))?;
            self.store.delete(&key, DeleteParams::background()).await;
            self.model.deleted.insert(key);
        }
        Ok(())
    }

    fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{}", self.serial)
    }

    fn spec(&mut self) -> Result<ShopSpec> {
        Ok(ShopSpec {
            note: self.rng.u32(..).to_string(),
            pages: PAGES.into_iter().filter(|_| self.rng.bool()).map(String::from).collect(),
            login: self.rng.choice(self.model.logins.keys()).context("no login")?.clone(),
            token_key: "token".into(),
            open: self.rng.u8(..4) == 0,
            branch: (self.rng.u8(..3) == 0).then(|| self.model.far.clone()),
        })
    }

    async fn create(&mut self) -> Result<()> {
        let (name, spec) = (self.name("shop"), self.spec()?);
        self.write(&name, spec).await
    }

    async fn write(&mut self, name: &str, spec: ShopSpec) -> Result<()> {
        let (key, object) = (Kind::Shop.key(&self.model.home, name), json!({"spec": spec}));
        self.model.set(name, Some(spec))?;
        if self.store.get(&key).await.is_some_and(|it| it.metadata.deletion_timestamp.is_some()) {
            self.awaiting_name.insert(name.to_owned());
            return Ok(());
        }
        self.journal.note(format_args!("apply {key} {object}"))?;
        self.store.apply(&key, object).await;
        Ok(())
    }

    async fn delete(&mut self, name: &str) -> Result<()> {
        let key = Kind::Shop.key(&self.model.home, name);
        let (how, params) = match self.rng.u8(..4) {
            0 => ("foreground", DeleteParams::foreground()),
            _ => ("background", DeleteParams::background()),
        };
        self.journal.note(format_args!("delete {key} in the {how}"))?;
        self.store.delete(&key, params).await;
        self.model.set(name, None)
    }

    async fn rotate(&mut self, login: &str) -> Result<()> {
        let key = Kind::Secret.key(&self.model.home, login);
        self.journal.note(format_args!("rotate {key}"))?;
        let stored = self.store.apply(&key, json!({"stringData": {"token": secret_value()}})).await;
        self.model.logins.insert(login.to_owned(), stored.try_parse()?);
        Ok(())
    }

    async fn damage(&mut self, parent: &str, child: &Key) -> Result<()> {
        let mut key = child.clone();
        let patch = match child.kind {
            Kind::ConfigMap => json!({"data": {"note": "drifted"}}),
            Kind::Service => json!({"spec": {"selector": {"shop": "drifted"}}}),
            Kind::Deployment => json!({"spec": {"replicas": 0}}),
            _ if child.name.ends_with("-token") => json!({"stringData": {"token": secret_value()}}),
            // Generated values are not repaired, so this takes a child out of the operator's watch.
            _ => {
                key = Kind::ConfigMap.key(&self.model.home, &format!("{parent}-home"));
                json!({"metadata": {"labels": {"trimtab.dev/operator": null}}})
            }
        };
        self.journal.note(format_args!("damage {key}"))?;
        self.store.patch(&key, patch).await;
        Ok(())
    }

    /// Makes a foreign object, most often with the labels and annotations of `like`.
    async fn create_foreign(&mut self, mut key: Key, like: &Key) -> Result<()> {
        // The built-in controllers would write to a Deployment or a Service.
        if key.kind != Kind::Secret {
            key.kind = Kind::ConfigMap;
        }
        if self.model.is_foreign(&key) {
            return Ok(());
        }
        let copies = self.rng.u8(..4) > 0;
        let original = self.store.get(like).await.filter(|_| copies);
        let marks = original.map(|it| it.metadata).unwrap_or_default();
        let metadata: Value = json!({
            "labels": marks.labels.unwrap_or_default(),
            "annotations": marks.annotations.unwrap_or_default(),
        });
        self.journal.note(format_args!("create the foreign {key} {metadata}"))?;
        let stored = self.store.apply(&key, json!({"metadata": metadata})).await;
        self.model.foreign.push_back((key, stored.metadata));
        Ok(())
    }
}
