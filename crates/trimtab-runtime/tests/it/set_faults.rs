//! Sets whose runs are refused, cut off, or overlap.

mod sweep;

use anyhow::Result;
use serde_json::json;
use trimtab_core::Object;
use trimtab_runtime::{Error, Kubernetes, Set};
use trimtab_testkit::{Cluster, Fault, Match, Verb, eventually};

use crate::{
    fixtures::*,
    sets::{apply, inventory, listed, set},
};

fn real_writes() -> Match {
    Match::writes().when(|request| !request.dry_run)
}

#[tokio::test]
async fn a_refused_delete_stays_in_the_inventory_until_it_succeeds() -> Result<()> {
    let yard = Yard::new().await?;
    let (shop, knobs, till) =
        (set(&yard, "shop"), config_map("knobs", json!({})), secret("till", json!({})));
    apply(&shop, &[&knobs, &till]).await?;

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": yard.namespace}});
    // A webhook without a Service refuses whatever it is asked about.
    let webhook = json!({
        "name": "closed.test.trimtab.dev", "rules": [rule], "namespaceSelector": here,
        "clientConfig": {"service": {"namespace": yard.namespace, "name": "missing"}},
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
    });
    let kind = "admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration";
    let barrier = object(kind, &yard.namespace, json!({"webhooks": [webhook]}));
    let barrier = yard.they_apply(&barrier).await?;
    let (maps, dry_run) = (yard.api(&knobs).await?, kube::api::DeleteParams::default().dry_run());
    let is_denied = async |denied: bool| {
        let check = || async {
            (maps.delete("knobs", &dry_run).await.is_err() == denied).then_some(()).ok_or("not yet")
        };
        eventually("the webhook to take effect", check).await;
    };

    is_denied(true).await;
    let error = failure(apply(&shop, &[&till]).await).to_string();
    assert!(error.contains("/knobs") && error.contains("webhook"), "{error}");
    assert_eq!(listed(&yard, "shop").await?, "ConfigMap,Secret;");

    yard.they_delete(&barrier).await?;
    is_denied(false).await;
    apply(&shop, &[&till]).await?;
    assert_eq!((yard.find(&knobs).await?, listed(&yard, "shop").await?), (None, "Secret;".into()));
    Ok(())
}

#[tokio::test]
async fn whichever_write_another_run_overtakes_nothing_is_leaked_or_wrongly_pruned() -> Result<()> {
    let (knobs, till) = (config_map("knobs", json!({})), secret("till", json!({})));
    // The slow run grows the inventory, makes the Secret, prunes the account, and shrinks it.
    for at in 1..=4 {
        let yard = Yard::new().await?;
        let account = object("v1 ServiceAccount", "old", json!({}));
        let (slow, fast) =
            (set(&yard, "shop"), Set::new(yard.theirs.clone(), None, "shop")?.prune(true));
        apply(&slow, &[&knobs, &account]).await?;
        let held = yard.tap.inject(real_writes().nth(at), Fault::Hang);
        let overtake = async {
            held.hit().await;
            let done = apply(&fast, &[&knobs, &service("front")]).await;
            held.remove();
            done
        };
        let objects = [&knobs, &till];
        let (overtaken, done) = tokio::join!(apply(&slow, &objects), overtake);
        assert!(done?.has_changes());
        let error = failure(overtaken);
        assert!(matches!(error, Error::Overlap(_)), "{at}: {error}");
        assert!(yard.find(&service("front")).await?.is_some(), "{at}");

        fast.delete().await.result?;
        for object in [&knobs, &till, &account, &service("front"), &inventory("shop")] {
            assert_eq!(yard.find(object).await?, None, "{at}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_kind_whose_discovery_fails_is_not_taken_for_empty() -> Result<()> {
    let yard = Yard::on(Cluster::builder().without_node().start().await?).await?;
    let (definition, kiln) = (yard.kiln_definition(schemaless()), yard.kiln("small", json!({})));
    let knobs = config_map("knobs", json!({}));
    yard.they_apply(&definition).await?;
    eventually("the kind", || async { apply(&set(&yard, "shop"), &[&knobs, &kiln]).await }).await;

    let group = &kiln.key().group;
    let nowhere = json!({"namespace": yard.namespace, "name": "none"});
    let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": nowhere, "insecureSkipTLSVerify": true});
    let broken = object(
        "apiregistration.k8s.io/v1 APIService",
        &format!("v1.{group}"),
        json!({"spec": spec}),
    );
    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    yard.they_patch(&broken, json!({"metadata": unmanaged, "spec": spec})).await?;
    let fresh = || Kubernetes::new(yard.tap.client_in(&yard.namespace));
    eventually("discovery to fail", || async {
        let error =
            fresh().resolve("kiln").await.err().map(|it| it.to_string()).unwrap_or_default();
        error.contains(&format!("discovery of {group}/v1 is failing")).then_some(()).ok_or(error)
    })
    .await;
    assert_eq!(fresh().resolve("deploy").await?.resource().kind, "Deployment");

    let (shop, edited): (_, Object) =
        (Set::new(fresh(), None, "shop")?, with(&knobs, "/data/a", "b"));
    let error = failure(apply(&shop.clone().prune(true), &[&edited]).await).to_string();
    assert!(error.contains("cannot discover Kiln"), "{error}");
    assert!(shop.delete().await.result.is_err());
    assert!(apply(&shop, &[&edited]).await?.has_changes());
    assert_eq!(listed(&yard, "shop").await?, format!("ConfigMap,Kiln.{group};"));
    assert_eq!(yard.tap.count(Verb::Delete), 0);
    Ok(())
}
