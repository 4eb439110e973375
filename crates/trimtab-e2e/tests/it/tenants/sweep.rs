//! The provider and its tenants' controllers, cut off around their writes.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Secret, networking::v1::Ingress};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
    core::Expression,
};
use serde_json::{Value, json};
use tokio::time::timeout;
use trimtab::{
    Operator,
    provider::{ProviderConfig, TENANT_LABEL},
};
use trimtab_e2e::rig::{Backend, Objects, SharedCaddy, TOKEN, World, get, to_loopback};
use trimtab_examples::tenants::{Site, provider};
use trimtab_testkit::{Run, Seed, Sweep, eventually, until, until_gone};

/// ProviderConfigs have no namespace, so runs keep apart by this label.
const RUN: &str = "run";

async fn operate(client: Client) {
    let namespace = client.default_namespace().to_owned();
    let operator = Operator::new("swept").namespaces([&namespace]).leader_election(false);
    let operator = operator.selector(Expression::Equal(RUN.into(), namespace).into());
    let provider = provider(to_loopback).unwrap();
    operator.client(client).with(provider).run(std::future::pending()).await.unwrap();
}

/// Caddy's configuration, and the tenants as long as there is a Site. Once there is none, which
/// tenants are left depends on how far the scenario got, but none may hang in its deletion.
async fn outside(shared: Arc<SharedCaddy>, run: Run) -> Value {
    let all = ListParams::default();
    let ours = ListParams::default().labels(&format!("{RUN}={}", run.namespace()));
    let look = async || -> Result<(Vec<Value>, bool)> {
        let sites = Api::<Site>::default_namespaced(run.client()).list(&all).await?.items;
        let ingresses = Api::<Ingress>::default_namespaced(run.client()).list(&all).await?.items;
        let mut configs = Api::<ProviderConfig>::all(run.client()).list(&ours).await?.items;
        configs.retain(|it| !sites.is_empty() || it.metadata.deletion_timestamp.is_some());
        let is_deleting = sites.is_empty() && !(configs.is_empty() && ingresses.is_empty());
        let tenants = configs.iter().map(|it| json!([it.name_any(), it.finalizers(), reason(it)]));
        Ok((tenants.collect(), is_deleting))
    };
    // A deletion goes on after the Sites have gone, with pauses that a sweep would take for its end.
    // The wait may be in vain, since a sweep also looks while the operator is down.
    let ended = eventually("the deletions to end", || async {
        ensure!(!look().await?.1);
        Ok(())
    });
    let _ = timeout(Duration::from_secs(20), ended).await;
    json!({"caddy": shared.snapshot(&run).await, "tenants": look().await.unwrap().0})
}

fn reason(config: &ProviderConfig) -> Option<&str> {
    Some(&config.status.as_ref()?.condition("Ready")?.reason)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_recovers_from_a_crash_in_a_creation_an_edit_a_move_and_a_deletion() -> Result<()> {
    let (world, shared) = (&World::start().await?, &Arc::new(SharedCaddy::start().await?));
    let backend = &Backend::start("shop").await?;

    let scenario = |run: Run| async move {
        let (namespace, configs) = (run.namespace(), &world.configs);
        let objects = Objects { client: run.client(), namespace: namespace.to_owned() };
        objects.apply::<Secret>("login", json!({"stringData": {"token": TOKEN}})).await?;
        objects.service_of("shop", backend).await?;
        let [north, south] = ["north", "south"].map(|name| format!("{namespace}-{name}"));
        let addresses = shared.addresses(namespace);
        for (name, listen) in [&north, &south].into_iter().zip(addresses.chunks(2)) {
            let spec = json!({
                "endpoint": shared.caddy.url(),
                "credentials": {"namespace": namespace, "name": "login"},
                "parameters": {"listen": listen[0], "listenTls": listen[1]},
            });
            let mut config = ProviderConfig::new(name, serde_json::from_value(spec)?);
            config.labels_mut().insert(RUN.into(), namespace.into());
            configs.create(&Default::default(), &config).await?;
        }
        let assign = async |tenant: &str| {
            let labels = json!({RUN: namespace, TENANT_LABEL: tenant});
            let spec = json!({"host": "shop.test", "service": "shop"});
            objects
                .apply::<Site>("shop", json!({"metadata": {"labels": labels}, "spec": spec}))
                .await
        };
        let until_served = async |listen, address: &str| {
            let has_address = |it: &Ingress| json!(it.status).to_string().contains(address);
            until(&objects.api(), "shop", has_address).await;
            eventually("the site", || async {
                ensure!(get(listen, "shop.test", "/").await? == "shop");
                Ok(())
            })
            .await;
        };

        assign(&north).await?;
        until_served(addresses[0], "127.0.0.1").await;
        until(configs, &south, |it| reason(it) == Some("Reconciled")).await;
        run.checkpoint("created").await?;

        let edit = Patch::Merge(json!({"spec": {"parameters": {"address": "north.test"}}}));
        configs.patch(&north, &Default::default(), &edit).await?;
        until_served(addresses[0], "north.test").await;

        configs.delete(&north, &Default::default()).await?;
        until(configs, &north, |it| reason(it) == Some("InUse")).await;
        assign(&south).await?;
        until_gone(configs, &north).await;
        until_served(addresses[2], "127.0.0.1").await;

        configs.delete(&south, &Default::default()).await?;
        until(configs, &south, |it| reason(it) == Some("InUse")).await;
        Ok(())
    };
    let observed = shared.clone();
    Sweep::new(&world.cluster, operate)
        .outside(move |run| outside(observed.clone(), run))
        .then_delete::<Site>()
        .sample(2, Seed::from_env())
        .run(scenario)
        .await?;
    Ok(())
}
