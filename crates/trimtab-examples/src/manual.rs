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

// ANCHOR: metrics
const KEYS: trimtab::Metric = trimtab::Metric::gauge("shop_login_keys", "Keys in shops' logins");

async fn check_login(cx: Context<Shop>) -> trimtab::Result<()> {
    let login: Secret = cx.get(&cx.parent().spec.login).await?;
    let keys = login.data.unwrap_or_default();
    cx.record(KEYS, &[("type", login.type_.as_deref().unwrap_or("Opaque"))], keys.len() as f64);
    if !keys.contains_key("password") {
        cx.emit_warning("NoPassword", "anyone can log in; add the key password to the Secret");
    }
    Ok(())
}
// ANCHOR_END: metrics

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

fn empty_secret(shop: &Shop) -> Secret {
    let mut secret = Secret::default();
    secret.metadata.name = Some(format!("{}-key", shop.name_any()));
    secret
}

// ANCHOR: generated
async fn new_key(_: Context<Shop>, secret: Secret) -> trimtab::Result<Secret> {
    let key = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    Ok(Secret { string_data: Some([("key".into(), key)].into()), ..secret })
}

fn add_key(shops: &mut Reconciler<Shop>) {
    let blank = |shop: &Shop| {
        let mut secret = empty_secret(shop);
        if let Some(request) = shop.annotations().get("example.com/rotate") {
            secret.annotations_mut().insert(trimtab::core::names::ROTATION.into(), request.clone());
        }
        secret
    };
    shops.add(step("key", blank).generate(new_key).keep());
}
// ANCHOR_END: generated

mod stateful {
    use std::time::Duration;

    use k8s_openapi::api::apps::v1::StatefulSet;
    use trimtab::prelude::*;

    use super::Shop;

    async fn connect(cx: &Context<Shop>) -> trimtab::Result<redis::aio::MultiplexedConnection> {
        let host = cx.metadata("-cache").name.unwrap_or_default();
        Ok(redis::Client::open((host, 6379))?.get_multiplexed_async_connection().await?)
    }

    // ANCHOR: action
    async fn seed(cx: Context<Shop>) -> trimtab::Result<()> {
        let mut cache = connect(&cx).await?;
        if !redis::cmd("EXISTS").arg("orders").query_async::<bool>(&mut cache).await? {
            let create = async { Ok(redis::Cmd::set("orders", 0).exec_async(&mut cache).await?) };
            cx.perform("create the counter of orders", create).await?;
        }
        cx.requeue_after(Duration::from_secs(60));
        Ok(())
    }

    fn add_seed(shops: &mut Reconciler<Shop>, cache: Handle<StatefulSet>) {
        shops.add(action("seed", seed).after(cache));
    }
    // ANCHOR_END: action

    struct Drain;

    impl PodHooks<Shop> for Drain {}

    fn add_servers(shops: &mut Reconciler<Shop>, stateful_set: fn(&Shop) -> StatefulSet) {
        // ANCHOR: stateful
        let servers = shops.add(step("servers", stateful_set).grow_claims().scale_down_with(Drain));
        shops.add(restart_pods("restart", servers, Drain)); // `Drain` implements `PodHooks`
        // ANCHOR_END: stateful
    }
}

// ANCHOR: fixture
#[tokio::test]
async fn a_missing_login_is_waited_for() -> trimtab::Result<()> {
    let shop = Shop::new("corner", ShopSpec { login: "admin".into() });
    let cx = trimtab::Fixture::new(shop).context()?;
    assert!(login(cx).await.is_err_and(|error| error.is_wait()));
    Ok(())
}
// ANCHOR_END: fixture

#[tokio::test]
async fn a_fixture_stands_in_for_a_steps_own_children() -> trimtab::Result<()> {
    let shop = Shop::new("corner", ShopSpec { login: "admin".into() });
    let mut fixture = trimtab::Fixture::<Shop>::new(shop.clone());
    fixture.own_child(&empty_secret(&shop))?;
    let cx = fixture.context()?;
    assert_eq!(cx.own_children::<Secret>().await?, [empty_secret(&shop)]);
    assert!(cx.own_children::<ConfigMap>().await?.is_empty());
    Ok(())
}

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

#[cfg(test)]
#[tokio::test]
async fn a_valkey_gets_an_image() -> Result<(), Box<dyn std::error::Error>> {
    use kube::Api;
    use trimtab::controller::Install;
    use trimtab_examples::valkey::{Valkey, webhooks};
    use trimtab_testkit::Cluster;

    // ANCHOR: webhooks
    // Webhooks admit the objects of the whole cluster, so this test has its own.
    let cluster = Cluster::start().await?;
    let operator = Operator::new("valkey").client(cluster.client()).with(webhooks().on_loopback()?);
    let operator = operator.with(trimtab_examples::valkey::reconciler());
    let manifests = operator.manifests(&Install::new("default"))?;
    cluster.install(&manifests).await?;
    tokio::spawn(operator.run(std::future::pending()));
    cluster.until_webhooks_ready(&manifests).await?;
    // ANCHOR_END: webhooks

    let spec = serde_json::from_value(serde_json::json!({"replicas": 1, "storage": "1Gi"}))?;
    let valkeys = Api::default_namespaced(cluster.client());
    let stored = valkeys.create(&Default::default(), &Valkey::new("kv", spec)).await?;
    assert_eq!(stored.spec.image, "valkey/valkey:9.1");
    Ok(())
}
