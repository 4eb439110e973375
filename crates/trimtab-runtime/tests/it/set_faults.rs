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

#[tokio::test]
async fn of_two_sets_that_adopt_one_object_at_once_one_fails() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, config_map("knobs", json!({})));
    yard.they_apply(&knobs).await?;
    let slow = set(&yard, "slow").adopt(true);
    let fast = Set::new(yard.theirs.clone(), None, "fast")?.adopt(true);
    let held = yard.tap.inject(real_writes().name("knobs").nth(1), Fault::Hang);
    let objects = [&knobs];
    let overtake = async {
        held.hit().await;
        let done = apply(&fast, &objects).await;
        held.remove();
        done
    };
    let (overtaken, done) = tokio::join!(apply(&slow, &objects), overtake);
    assert!(done?.has_changes());
    assert!(failure(overtaken).to_string().contains("belongs to the set"));
    assert!(
        yard.live(&knobs)
            .await?
            .annotation("trimtab.dev/set")
            .is_some_and(|it| it.ends_with("/fast"))
    );
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_the_plan_did_not_name_is_not_made() -> Result<()> {
    let yard = Yard::new().await?;
    let (shop, knobs) = (set(&yard, "shop").replace(true), config_map("knobs", json!({"a": "1"})));
    apply(&shop, &[&knobs]).await?;
    let held = yard.tap.inject(real_writes().name("knobs").nth(1), Fault::Hang);
    let freeze = async {
        held.hit().await;
        let frozen = yard.they_patch(&knobs, json!({"immutable": true})).await;
        held.remove();
        frozen
    };
    let edited = [&with(&knobs, "/data/a", "'2'")];
    let (refused, frozen) = tokio::join!(apply(&shop, &edited), freeze);
    assert!(matches!(failure(refused), Error::Stale(_)));
    assert_eq!(yard.live(&knobs).await?, frozen?);
    assert_eq!(apply(&shop, &edited).await?.tally(), "1 replace, 0 unchanged");
    Ok(())
}

#[tokio::test]
async fn a_takeover_whose_apply_fails_is_reported() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, config_map("knobs", json!({})));
    yard.kubectl_apply(&[], std::slice::from_ref(&knobs))?;
    yard.tap.inject(real_writes().name("knobs").nth(2), Fault::Status(500));
    let applied =
        set(&yard, "shop").adopt(true).apply(trimtab_runtime::Manifests::from_iter([knobs])).await;
    assert!(applied.result.is_err());
    assert!(
        applied.done.summary().ends_with("/knobs (only its field managers)"),
        "{:?}",
        applied.done
    );
    Ok(())
}

/// As when the caller has deleted its own RoleBinding.
#[tokio::test]
async fn a_replacement_whose_create_is_refused_reports_its_delete() -> Result<()> {
    let yard = Yard::new().await?;
    let fixed = |value: &str| with(&config_map("fixed", json!({"a": value})), "/immutable", "true");
    let shop = set(&yard, "shop").replace(true);
    apply(&shop, &[&fixed("1")]).await?;
    let creates = real_writes().name("fixed").when(|request| request.verb == Verb::Apply);
    yard.tap.inject(creates, Fault::Status(403));
    let applied = shop.apply(trimtab_runtime::Manifests::from_iter([fixed("2")])).await;
    assert!(applied.result.is_err() && yard.find(&fixed("")).await?.is_none());
    assert_eq!(applied.done.tally(), "1 delete, 0 unchanged");
    Ok(())
}
