//! The testkit's upgrade test.

use std::path::Path;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Secret},
};
use kube::{Api, Client};
use serde_json::json;
use trimtab::{Result, prelude::*};
use trimtab_examples::webapp::WebApp;
use trimtab_testkit::{Upgrade, until};

use super::build;
use crate::{
    webapp::webapp,
    world::{World, condition, typed},
};

/// Adds a StatefulSet that rolls on a Secret, and so on its uid; and perhaps a claim.
fn steps(name: &'static str, has_claim: bool) -> Reconciler<WebApp> {
    let mut steps = build(name);
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let login = steps
        .add(step("login", |_: &WebApp| typed::<Secret>(json!({"metadata": {"name": "login"}}))));
    let template = claim.clone();
    let store = move |cx: Context<WebApp>| {
        let pod = json!({"metadata": {"labels": {"app": "store"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        let spec = json!({"selector": {"matchLabels": {"app": "store"}}, "template": pod, "volumeClaimTemplates": [template]});
        let mut store: StatefulSet = typed(json!({"metadata": {"name": "store"}, "spec": spec}));
        async move {
            roll_on_secret(&mut store.spec.as_mut().unwrap().template, &cx.child(login).await?)?;
            Result::Ok(store)
        }
    };
    steps.add(step("store", store).after(login));
    steps.add(
        step("claim", move |_: &WebApp| typed::<PersistentVolumeClaim>(claim.clone()))
            .when(move |_| has_claim),
    );
    steps
}

async fn upgrade(
    world: &World,
    file: &Path,
    name: &'static str,
    has_claim: bool,
) -> Result<(), String> {
    let operator = move |client: Client| async move {
        let operator = Operator::new("upgraded")
            .namespaces([client.default_namespace()])
            .leader_election(false);
        operator
            .client(client)
            .with(steps(name, has_claim))
            .run(std::future::pending())
            .await
            .unwrap();
    };
    let scenario = async |client| {
        let apps = Api::default_namespaced(client);
        apps.create(&Default::default(), &webapp("shop")).await?;
        until(&apps, "shop", |it| condition(it, "Ready").starts_with("True")).await;
        Ok(())
    };
    Upgrade::new(&world.cluster, file, operator)
        .run(scenario)
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_build_passes_and_one_that_restarts_or_deletes_does_not() {
    let (world, folder) = (World::new().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("upgrade.jsonl");
    upgrade(&world, &file, "old", true).await.unwrap();
    let recording = std::fs::read_to_string(&file).unwrap();

    // Each check needs a cluster without the recorded namespace.
    let fresh = async || {
        let world = World::on(trimtab_testkit::Cluster::start().await.unwrap()).await;
        world.cluster.install_crd(<WebApp as kube::CustomResourceExt>::crd()).await.unwrap();
        world
    };
    upgrade(&fresh().await, &file, "old", true).await.unwrap();
    let error = upgrade(&fresh().await, &file, "new", false).await.unwrap_err();
    for expected in [
        "restarts the Pods of Deployment shop:",
        "+    example.com/build: new",
        "deletes PersistentVolumeClaim data\n",
    ] {
        assert!(error.contains(expected) && !error.contains("StatefulSet"), "{expected}: {error}");
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), recording);

    std::fs::write(&file, &recording[..100]).unwrap();
    let error = upgrade(&world, &file, "old", true).await.unwrap_err();
    assert!(error.contains("upgrade.jsonl") && error.contains("restore the file"), "{error}");
}
