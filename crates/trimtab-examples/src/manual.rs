//! The code on the pages of the manual, which include it by its anchors.

#![allow(dead_code, reason = "the functions are here to be compiled and shown")]

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::prelude::*;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Shop", namespaced, status = "ShopStatus")]
struct ShopSpec {
    login: String,
}

// ANCHOR: status
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
struct ShopStatus {
    #[serde(flatten)]
    common: trimtab::Status,
    url: Option<String>,
}
// ANCHOR_END: status

// ANCHOR: inputs
async fn login(cx: Context<Shop>) -> trimtab::Result<Secret> {
    let given: Secret = cx.get(&cx.parent().spec.login).await?;
    Ok(Secret { metadata: cx.metadata("-login"), data: given.data, ..Default::default() })
}

fn shops() -> Reconciler<Shop> {
    let mut shops = Reconciler::new();
    shops.add(step("login", login).reads::<Secret>());
    shops
}
// ANCHOR_END: inputs

// ANCHOR: earlier
struct Settings {
    login: Handle<Secret>,
}

impl Step<Shop> for Settings {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context<Shop>) -> trimtab::Result<Vec<ConfigMap>> {
        let data = Some([("secret".into(), cx.child(self.login).await?.name_any())].into());
        Ok(vec![ConfigMap { metadata: cx.metadata(""), data, ..Default::default() }])
    }
}

fn add_settings(shops: &mut Reconciler<Shop>, login: Handle<Secret>) {
    shops.add(step("settings", Settings { login }).after(login));
}
// ANCHOR_END: earlier

// ANCHOR: fixture
#[tokio::test]
async fn a_missing_login_is_waited_for() -> trimtab::Result<()> {
    let shop = Shop::new("corner", ShopSpec { login: "admin".into() });
    let cx = trimtab::Fixture::new(shop).context()?;
    assert!(login(cx).await.is_err_and(|error| error.is_wait()));
    Ok(())
}
// ANCHOR_END: fixture

async fn embedded(client: kube::Client) -> trimtab::Result<()> {
    use std::{sync::Arc, time::Duration};

    use futures::StreamExt;
    use kube::{
        Api,
        runtime::{Controller, controller::Action},
    };

    // ANCHOR: embedded
    let steps = Arc::new(shops().embed("shops", client.clone())?);
    let host = Controller::new(Api::<Shop>::all(client.clone()), Default::default())
        .owns(Api::<Secret>::all(client), Default::default())
        .run(
            |shop, steps| async move { steps.reconcile(&shop).await },
            |_, _, _| Action::requeue(Duration::from_secs(5)),
            steps,
        );
    host.count().await;
    // ANCHOR_END: embedded
    Ok(())
}

mod controller {
    use super::Shop;

    // ANCHOR: controller
    use trimtab_controller::{Controller, Operator, Pass, Reconcile, Result};

    struct Audit;

    impl Reconcile for Audit {
        type Parent = Shop;
        type State = ();

        async fn reconcile(&self, shop: Shop, _: &(), pass: Pass) -> Result<()> {
            let is_own = shop.spec.login != "admin";
            pass.set_condition("OwnLogin", is_own, "Checked", "")
        }
    }

    fn operator() -> Operator {
        Operator::new("audit").with(Controller::new(Audit))
    }
    // ANCHOR_END: controller
}

async fn runtime() -> trimtab_runtime::Result<()> {
    // ANCHOR: runtime
    use trimtab_runtime::{Kubernetes, Manifests, Set};

    let shop = Set::new(Kubernetes::infer().await?, Some("yard"), "shop")?.prune(true);
    let manifests = Manifests::read(["deploy"])?;
    print!("{}", shop.plan(&manifests).await?);
    shop.apply(&manifests).await.result?;
    // ANCHOR_END: runtime
    Ok(())
}

#[test]
fn the_core_judges_a_job_without_a_cluster() -> anyhow::Result<()> {
    // ANCHOR: core
    use trimtab_core::{Facts, Readiness, manifest, readiness};

    let yaml = b"
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: shop}
status: {conditions: [{type: Complete, status: 'True'}]}
";
    let documents = manifest::parse("job.yaml", yaml)?;
    assert_eq!(readiness(&documents[0].object, Facts::default()), Readiness::Ready);
    // ANCHOR_END: core
    Ok(())
}

fn main() {}
