//! A starter and a controller of Kilns that keep a diary, and can be made to stall.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, ResourceExt};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use trimtab_controller::{Controller, Error, Needs, Pass, Reconcile, Result, Status};
use trimtab_provider::{ControllerSet, ProviderConfig, Starter, Tenant};
use trimtab_reconciler::{Reconciler, step};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Kiln", namespaced, status = "Status")]
pub(crate) struct KilnSpec {}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Shelf", namespaced, status = "Status")]
pub(crate) struct ShelfSpec {}

pub(crate) const FUEL: &str = "test.trimtab.dev/fuel";

#[derive(Clone, Default)]
pub(crate) struct Workshop(pub(crate) Arc<Mutex<Diary>>);

#[derive(Default)]
pub(crate) struct Diary {
    pub(crate) lines: Vec<String>,
    stalls: HashMap<String, CancellationToken>,
    /// Lines at which the code fails, and at which it panics once.
    pub(crate) failing: HashSet<String>,
    pub(crate) panicking: HashSet<String>,
    /// Whether a stall blocks its thread, and so cannot be cancelled.
    pub(crate) blocking: bool,
}

impl Workshop {
    /// Holds up whoever writes a line that begins so, until the token is cancelled.
    pub(crate) fn stall(&self, line: &str) -> CancellationToken {
        self.0.lock().stalls.entry(line.to_owned()).or_default().clone()
    }

    async fn note(&self, line: String) -> Result<()> {
        let stall = {
            let mut diary = self.0.lock();
            diary.lines.push(line.clone());
            diary.stalls.iter().find(|(start, _)| line.starts_with(*start)).map(|it| it.1.clone())
        };
        let is_blocking = self.0.lock().blocking;
        match stall {
            Some(stall) if is_blocking => futures::executor::block_on(stall.cancelled()),
            Some(stall) => stall.cancelled().await,
            None => {}
        }
        assert!(!self.0.lock().panicking.remove(&line), "a planted panic");
        if self.0.lock().failing.contains(&line) { Err(Error::retry("no fuel")) } else { Ok(()) }
    }

    pub(crate) fn kilns(&self, tenant: &str) -> Controller<Kilns> {
        Controller::new(Kilns(self.clone(), tenant.to_owned()))
    }
}

/// Gives each Shelf a ConfigMap that names its tenant.
pub(crate) fn shelves(tenant: &str) -> Reconciler<Shelf> {
    let (mut shelves, tenant) = (Reconciler::new(), tenant.to_owned());
    shelves.add(step("sign", move |shelf: &Shelf| {
        let mut sign = ConfigMap {
            data: Some([("tenant".into(), tenant.clone())].into()),
            ..Default::default()
        };
        sign.metadata.name = Some(shelf.name_any());
        sign
    }));
    shelves
}

/// Notes the end of a set's task, also when that is aborted.
struct Ending(Workshop, String);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.0.lock().lines.push(format!("{} ended", self.1));
    }
}

impl Starter for Workshop {
    type Config = ProviderConfig;

    async fn start(&self, config: &ProviderConfig, tenant: &Tenant) -> Result<ControllerSet> {
        let name = tenant.name().rsplit('.').next().unwrap_or_default().to_owned();
        if let Some(login) = &config.spec.credentials {
            tenant.get_in::<Secret>(&login.namespace, &login.name).await?;
        }
        self.note(format!("{name} starts")).await?;
        let (workshop, set) =
            (self.clone(), tenant.controllers().with(self.kilns(&name)).with(shelves(&name)));
        Ok(set.task(|stop| async move {
            let _ending = Ending(workshop.clone(), name.clone());
            workshop.note(format!("{name} runs")).await?;
            stop.await;
            workshop.note(format!("{name} stops")).await
        }))
    }
}

/// It knows nothing of tenants.
pub(crate) struct Kilns(Workshop, String);

impl Reconcile for Kilns {
    type Parent = Kiln;
    type State = ();

    fn needs(&self) -> Result<Needs> {
        let line = format!("{} declares", self.1);
        assert!(!self.0.0.lock().panicking.remove(&line), "a planted panic");
        Ok(Needs::default())
    }

    async fn reconcile(&self, kiln: Kiln, _: &(), pass: Pass) -> Result<()> {
        let (Self(workshop, tenant), name) = (self, kiln.name_any());
        if kiln.metadata.deletion_timestamp.is_none() {
            pass.add_finalizer(FUEL).await?;
            workshop.note(format!("{tenant} fires {name}")).await
        } else if kiln.finalizers().iter().any(|held| held == FUEL) {
            workshop.note(format!("{tenant} cools {name}")).await?;
            pass.remove_finalizer(FUEL).await
        } else {
            Ok(())
        }
    }
}
