use k8s_openapi::api::core::v1::ConfigMap;
use trimtab_controller::Result;
use trimtab_core::Object;
use trimtab_provider::{ControllerSet, Provider, ProviderConfig, Starter, Tenant};
use trimtab_reconciler::{Context, Hooks, Reconciler, Step, step};

use crate::{
    rig::Rig,
    workshop::{Shelf, Workshop},
};

/// One tenant's hooks, which note why they delete.
#[derive(Clone)]
struct Noting(Workshop, String);

impl Noting {
    fn note(&self, text: &str) {
        self.0.0.lock().lines.push(format!("{} {text}", self.1));
    }

    fn shelves(&self) -> Reconciler<Shelf> {
        let mut shelves = Reconciler::new();
        shelves.add(step("sign", self.clone()));
        shelves.hooks(self.clone());
        shelves
    }
}

impl Starter for Noting {
    type Config = ProviderConfig;

    async fn start(&self, _: &ProviderConfig, tenant: &Tenant) -> Result<ControllerSet> {
        let name = tenant.name().rsplit('.').next().unwrap_or_default().to_owned();
        Ok(tenant.controllers().with(Self(self.0.clone(), name).shelves()))
    }
}

impl Step<Shelf> for Noting {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context<Shelf>) -> Result<Vec<ConfigMap>> {
        Ok(vec![ConfigMap { metadata: cx.metadata(""), ..ConfigMap::default() }])
    }

    async fn delete(&self, cx: &Context<Shelf>, child: &Object) -> Result<()> {
        self.note(&format!("deletes the child, leaving: {}", cx.is_leaving()));
        cx.delete(child).await
    }
}

impl Hooks<Shelf> for Noting {
    async fn on_success(&self, _: &Context<Shelf>) -> Result<()> {
        self.note("is ready");
        Ok(())
    }

    async fn delete(&self, cx: &Context<Shelf>) -> Result<()> {
        self.note(&format!("deletes the parent, leaving: {}", cx.is_leaving()));
        Ok(())
    }
}

#[tokio::test]
async fn delete_hooks_tell_a_move_from_a_deletion() -> anyhow::Result<()> {
    let rig = Rig::new().await?;
    let noting = Noting(rig.workshop.clone(), String::new());
    let provider = Provider::new(noting.clone()).runs(noting.shelves());
    let _operator = rig.spawn(rig.operator().with(provider));
    for tenant in ["north", "south"] {
        rig.open(tenant).await?;
        rig.assign::<Shelf>("top", tenant).await?;
        rig.until_lines(&format!("{tenant} is ready"), 1).await;
    }
    rig.api::<Shelf>().delete("top", &Default::default()).await?;
    trimtab_testkit::until_gone(&rig.api::<Shelf>(), "top").await;

    let mut deletes = rig.lines("deletes");
    deletes.sort();
    deletes.dedup();
    let expected = [
        "north deletes the child, leaving: true",
        "north deletes the parent, leaving: true",
        "south deletes the child, leaving: false",
        "south deletes the parent, leaving: false",
    ];
    assert_eq!(deletes, expected);
    Ok(())
}
