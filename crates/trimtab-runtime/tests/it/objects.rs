//! The calls on one object.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::json;
use trimtab_core::Object;
use trimtab_runtime::{
    ApplyOptions, DeleteOptions, Error, ImportOptions, Kind, Kubernetes, Runtime, Sighting,
};
use trimtab_testkit::{Match, eventually};

use crate::{fixtures::*, sets};

async fn import(yard: &Yard, like: &Object) -> Result<Object> {
    let (kind, options) = (like.into(), ImportOptions::default().show_secrets(true));
    Ok(yard.ours.import(&kind, None, &like.key().name, &options).await?.expect("it exists"))
}

#[tokio::test]
async fn a_dry_run_answers_like_an_apply_and_stores_nothing() -> Result<()> {
    let (yard, front) = (Yard::new().await?, service("front"));
    let kind = Kind::from(&front);
    let answer = yard.ours.apply(front.clone(), &ApplyOptions::new("us").dry_run(true)).await?;
    assert_eq!(answer.value()["spec"]["type"], "ClusterIP");
    assert_eq!(yard.ours.read(&kind, None, "front").await?, None);

    let stored = yard.ours.apply(front, &ApplyOptions::new("us")).await?;
    let bare = yard.ours.read_without_bookkeeping(&kind, None, "front").await?.unwrap();
    assert_eq!((bare.uid(), &bare.value()["spec"]), (None, &stored.value()["spec"]));
    Ok(())
}

#[tokio::test]
async fn an_unserved_kind_reads_as_nothing_and_a_forbidden_one_as_an_error() -> Result<()> {
    let yard = Yard::new().await?;
    assert_eq!(yard.ours.read(&Kind::new("none.example.com/v1", "Kiln"), None, "a").await?, None);
    let nobody = yard.cluster.service_account(&yard.namespace, "nobody").await?;
    let read = Kubernetes::new(nobody.client()).read(&Kind::new("v1", "Secret"), None, "a").await;
    assert!(matches!(read, Err(Error::Forbidden { .. })), "{read:?}");
    Ok(())
}

#[tokio::test]
async fn a_delete_heeds_its_uid_and_can_wait_for_finalizers() -> Result<()> {
    let yard = Yard::new().await?;
    let knobs = with(&config_map("knobs", json!({})), "/metadata/finalizers", "[a.io/hold]");
    let (kind, options) = (Kind::from(&knobs), DeleteOptions::default());
    yard.ours.delete(&kind, None, "knobs", &options).await?;
    yard.they_apply(&knobs).await?;
    let stale = yard.ours.delete(&kind, None, "knobs", &options.clone().uid("other")).await;
    assert!(matches!(stale, Err(Error::Stale(_))), "{stale:?}");

    let release = async {
        crate::cache::watching(&yard).await;
        yard.they_patch(&knobs, json!({"metadata": {"finalizers": null}})).await
    };
    let delete = async {
        yard.ours.delete(&kind, None, "knobs", &options.wait_for(Duration::from_secs(60))).await?;
        yard.find(&knobs).await
    };
    assert_eq!(tokio::try_join!(delete, release)?.0, None);
    Ok(())
}

#[tokio::test]
async fn a_key_that_is_dropped_from_an_import_goes_and_those_of_others_stay() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, config_map("knobs", json!({"red": "1", "blue": "2"})));
    yard.kubectl_apply(&[], std::slice::from_ref(&knobs))?;
    yard.they_patch(&knobs, json!({"data": {"green": "3"}})).await?;
    let manifest = import(&yard, &knobs).await?;
    assert_eq!(manifest, sets::within(&knobs, &yard.namespace));
    yard.tap.assert_quiet();

    sets::apply(&sets::set(&yard, "shop").adopt(true), &[&with(&manifest, "/data", "{red: '1'}")])
        .await?;
    assert_eq!(yard.live(&knobs).await?.value()["data"], json!({"red": "1", "green": "3"}));
    Ok(())
}

#[tokio::test]
async fn an_import_changes_no_spec_and_can_be_applied_elsewhere() -> Result<()> {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let objects = [
        with(&workload("Deployment", "wren"), "/spec/replicas", "1"),
        with(&service("front"), "/spec/type", "NodePort"),
        with(&service("headless"), "/spec/clusterIP", "None"),
        object("batch/v1 Job", "once", json!({"spec": {"template": {"spec": pod}}})),
        object("v1 PersistentVolumeClaim", "data", json!({"spec": claim})),
        secret("till", json!({"pin": "plum"})),
    ];
    for flags in [&[][..], &["--server-side"]] {
        let (yard, elsewhere) = (Yard::new().await?, Yard::new().await?);
        yard.kubectl_apply(flags, &objects)?;
        yard.they_patch(&objects[0], json!({"spec": {"replicas": 2}})).await?;
        eventually("the claim to be bound", || async {
            anyhow::ensure!(yard.live(&objects[4]).await?.value()["status"]["phase"] == "Bound");
            Ok(())
        })
        .await;
        for object in &objects {
            let (before, manifest) = (yard.live(object).await?, import(&yard, object).await?);
            sets::apply(&sets::set(&yard, "shop").prune(false).adopt(true), &[&manifest]).await?;
            let after = yard.live(object).await?;
            for field in ["spec", "data"] {
                assert_eq!(after.value()[field], before.value()[field], "{flags:?} {object:?}");
            }
            let again = import(&yard, object).await?;
            assert_eq!(again.value()["metadata"], manifest.value()["metadata"], "{flags:?}");
            let copy = elsewhere.they_apply(&sets::within(&again, &elsewhere.namespace)).await?;
            assert_eq!(
                copy.value()["spec"]["clusterIP"] == "None",
                object.key().name == "headless"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_imported_secret_is_hidden_and_cannot_be_applied_by_mistake() -> Result<()> {
    let (yard, till) = (Yard::new().await?, secret("till", json!({"pin": "plum"})));
    yard.kubectl_apply(&[], std::slice::from_ref(&till))?;
    let hidden =
        yard.ours.import(&(&till).into(), None, "till", &ImportOptions::default()).await?.unwrap();
    assert_eq!(hidden.value()["data"], json!({"pin": "(hidden)"}));
    assert!(yard.ours.apply(hidden, &ApplyOptions::new("us")).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_kind_is_found_by_any_of_kubectls_names() -> Result<()> {
    let yard = Yard::new().await?;
    for name in ["deploy", "Deployment", "deployments", "deployments.apps", "deploy.v1.apps"] {
        assert_eq!(yard.ours.resolve(name).await?, Kind::new("apps/v1", "Deployment"), "{name}");
    }
    assert_eq!(yard.ours.resolve("events").await?, Kind::new("v1", "Event"));
    assert_eq!(yard.ours.resolve("hpa").await?.resource().version, "v2");
    for name in ["deploy.batch", "", "../x"] {
        assert!(yard.ours.resolve(name).await.unwrap_err().to_string().contains("no kind called"));
    }
    Ok(())
}

#[tokio::test]
async fn a_version_that_is_no_longer_served_is_no_proof_of_absence() -> Result<()> {
    let yard = Yard::new().await?;
    let (definition, kiln) = (yard.kiln_definition(schemaless()), yard.kiln("small", json!({})));
    yard.apply(&[definition.clone(), kiln.clone()]).await?;
    let api = yard.api(&kiln).await?;
    let mut watch = yard.ours.watch(&(&kiln).into(), None, "small").await?;
    while !matches!(watch.try_next().await?, Some(Sighting::CaughtUp { .. })) {}
    let first = &definition.value()["spec"]["versions"][0];
    let (mut old, mut new) = (first.clone(), first.clone());
    (old["served"], new["name"], new["storage"]) = (false.into(), "v2".into(), false.into());
    yard.they_patch(&definition, json!({"spec": {"versions": [old, new]}})).await?;
    eventually("v1 to go", || async { api.get("small").await.err().ok_or("it is served") }).await;

    // The server lets a watch that is open go on for a while.
    yard.tap.drop_watches(Match::any());
    loop {
        match tokio::time::timeout(Duration::from_secs(30), watch.try_next()).await?? {
            Some(Sighting::Interrupted(Error::NotServed(_))) => break,
            Some(Sighting::Gone(key)) => panic!("{key} is still there"),
            other => assert!(other.is_some(), "the watch has ended"),
        }
    }

    // One client knows the old version from before, and the other does not.
    let (kind, fresh) = ((&kiln).into(), Kubernetes::new(yard.ours.client().clone()));
    for cluster in [&yard.theirs, &fresh] {
        assert!(cluster.read(&kind, None, "small").await.is_err());
        assert!(cluster.list(&kind, None, &Default::default()).await.is_err());
    }
    yard.ours.delete(&kind, None, "small", &DeleteOptions::default()).await?;
    assert_eq!(fresh.read(&kind, None, "small").await?, None);
    Ok(())
}
