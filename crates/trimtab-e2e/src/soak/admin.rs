//! An administrator who creates, edits and deletes tenants at random, moves Kiosks between them,
//! and keeps the model up to date.

use anyhow::{Context, Result};
use fastrand::Rng;
use kube::api::DeleteParams;
use serde_json::json;
use trimtab::provider::TENANT_LABEL;

use super::{
    journal::Journal,
    kiosk::KioskSpec,
    model::{Assignment, Model},
    store::{Kind, Store},
};

/// Its choices depend on the seed alone. No name is used twice, so a leak by name would show.
pub(crate) struct Admin {
    store: Store,
    journal: Journal,
    rng: Rng,
    serial: usize,
    pub(crate) tenants_deleted: usize,
    pub(crate) kiosks_moved: usize,
}

impl Admin {
    pub(crate) fn new(store: Store, journal: Journal, rng: Rng) -> Self {
        Self { store, journal, rng, serial: 0, tenants_deleted: 0, kiosks_moved: 0 }
    }

    /// Creates a tenant for every twenty Shops, and a Kiosk for every five.
    pub(crate) async fn populate(&mut self, model: &mut Model) -> Result<()> {
        for _ in 0..(model.shops.len() / 20).max(2) {
            self.create_tenant(model).await?;
        }
        for _ in 0..(model.shops.len() / 5).max(4) {
            self.create_kiosk(model).await?;
        }
        Ok(())
    }

    pub(crate) async fn act(&mut self, model: &mut Model) -> Result<()> {
        let tenant = self.any_tenant(model)?;
        let kiosk = self.rng.choice(model.kiosks.keys()).context("no Kiosk")?.clone();
        match self.rng.u8(..100) {
            0..50 => self.replace_tenant(model, &tenant).await,
            50..60 => self.write_tenant(model, &tenant).await,
            60..90 => self.move_kiosk(model, &kiosk).await,
            _ => self.replace_kiosk(model, &kiosk).await,
        }
    }

    /// Deletes the tenant while it is in use, and only then moves or deletes its Kiosks.
    async fn replace_tenant(&mut self, model: &mut Model, tenant: &str) -> Result<()> {
        let key = Kind::ProviderConfig.key("", tenant);
        self.journal.note(format_args!("delete {key}"))?;
        self.store.delete(&key, DeleteParams::background()).await;
        model.tenants.remove(tenant);
        model.deleted.insert(key);
        self.tenants_deleted += 1;
        self.create_tenant(model).await?;

        let kiosks = model.kiosks.iter().filter(|(_, kiosk)| kiosk.tenant == tenant);
        for kiosk in kiosks.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            match self.rng.u8(..4) {
                0 => self.replace_kiosk(model, &kiosk).await?,
                _ => self.move_kiosk(model, &kiosk).await?,
            }
        }
        Ok(())
    }

    async fn create_tenant(&mut self, model: &mut Model) -> Result<()> {
        let name = self.name("tenant");
        model.tenants.insert(name.clone());
        self.write_tenant(model, &name).await
    }

    async fn write_tenant(&mut self, model: &Model, name: &str) -> Result<()> {
        let login = self.rng.choice(model.logins.keys()).context("no login")?;
        let object = json!({"spec": {
            "credentials": {"namespace": model.home, "name": login},
            "parameters": {"note": self.name("note")},
        }});
        let key = Kind::ProviderConfig.key("", name);
        self.journal.note(format_args!("apply {key} {object}"))?;
        self.store.apply(&key, object).await;
        Ok(())
    }

    async fn create_kiosk(&mut self, model: &mut Model) -> Result<()> {
        let (name, branch) = (self.name("kiosk"), self.rng.bool().then(|| model.far.clone()));
        self.write_kiosk(model, &name, branch).await
    }

    async fn move_kiosk(&mut self, model: &mut Model, name: &str) -> Result<()> {
        let Assignment { tenant, spec } = model.kiosks.get(name).context("no such Kiosk")?.clone();
        self.write_kiosk(model, name, spec.branch.clone()).await?;
        if model.kiosks[name].tenant != tenant {
            self.kiosks_moved += 1;
            // With a finalizer, the old tenant deletes the children. Without one, they move too.
            if spec.branch.is_some() {
                model.dropped.extend(model.children(name)?.into_keys());
            }
        }
        Ok(())
    }

    async fn replace_kiosk(&mut self, model: &mut Model, name: &str) -> Result<()> {
        let key = Kind::Kiosk.key(&model.home, name);
        self.journal.note(format_args!("delete {key}"))?;
        self.store.delete(&key, DeleteParams::background()).await;
        model.dropped.extend(model.children(name)?.into_keys());
        model.kiosks.remove(name);
        model.deleted.insert(key);
        self.create_kiosk(model).await
    }

    /// Gives the Kiosk to any tenant. The new note raises its generation, so that its status tells
    /// when the operator has seen the new label.
    async fn write_kiosk(
        &mut self,
        model: &mut Model,
        name: &str,
        branch: Option<String>,
    ) -> Result<()> {
        let (tenant, spec) =
            (self.any_tenant(model)?, KioskSpec { note: self.name("note"), branch });
        let object = json!({"metadata": {"labels": {TENANT_LABEL: tenant}}, "spec": spec});
        let key = Kind::Kiosk.key(&model.home, name);
        self.journal.note(format_args!("apply {key} {object}"))?;
        self.store.apply(&key, object).await;
        model.kiosks.insert(name.to_owned(), Assignment { tenant, spec });
        Ok(())
    }

    fn any_tenant(&mut self, model: &Model) -> Result<String> {
        self.rng.choice(&model.tenants).cloned().context("no tenant")
    }

    fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{}", self.serial)
    }
}
