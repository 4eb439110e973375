use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use trimtab_core::{Action, Object, Plan, names};
use trimtab_runtime::{Error, Manifests, Set};
use trimtab_testkit::{Fault, Match, Verb};

use crate::fixtures::*;

pub(crate) fn set(yard: &Yard, name: &str) -> Set {
    Set::new(yard.ours.clone(), None, name).expect("a legal name").prune(true)
}

pub(crate) async fn apply(set: &Set, objects: &[&Object]) -> Result<Plan> {
    let applied = set.apply(Manifests::from_iter(objects.iter().copied().cloned())).await;
    Ok(applied.result.map(|()| applied.done)?)
}

pub(crate) fn inventory(set: &str) -> Object {
    config_map(&format!("trimtab-set-{set}"), json!({}))
}

/// The kinds that a set's inventory lists, and after a semicolon its other namespaces.
pub(crate) async fn listed(yard: &Yard, set: &str) -> Result<String> {
    let stored = yard.live(&inventory(set)).await?;
    let list = |name| stored.annotation(&format!("applyset.kubernetes.io/{name}")).unwrap_or("?");
    Ok(format!("{};{}", list("contains-group-kinds"), list("additional-namespaces")))
}

pub(crate) fn within(object: &Object, namespace: &str) -> Object {
    with(object, "/metadata/namespace", namespace)
}

#[tokio::test]
async fn the_inventory_shrinks_only_with_pruning_and_goes_with_the_set() -> Result<()> {
    let yard = Yard::new().await?;
    let (shop, far) = (set(&yard, "shop"), yard.cluster.namespace().await?);
    let (knobs, till) = (config_map("knobs", json!({})), within(&secret("till", json!({})), &far));
    apply(&shop, &[&knobs, &till]).await?;
    let live = yard.live(&knobs).await?;
    assert_eq!(live.annotation("trimtab.dev/set"), Some(&*format!("{}/shop", yard.namespace)));
    assert_eq!(live.value()["metadata"]["managedFields"][0]["manager"], "trimtab-set");

    yard.tap.clear();
    assert!(!apply(&shop.clone().prune(false), &[&knobs]).await?.has_changes());
    assert!(!apply(&shop, &[&knobs, &till]).await?.has_changes());
    yard.tap.assert_quiet();
    assert_eq!(listed(&yard, "shop").await?, format!("ConfigMap,Secret;{far}"));

    assert_eq!(apply(&shop, &[&knobs]).await?.summary(), format!("delete Secret {far}/till"));
    assert_eq!(listed(&yard, "shop").await?, "ConfigMap;");

    shop.delete().await.result?;
    assert_eq!((yard.find(&knobs).await?, yard.find(&inventory("shop")).await?), (None, None));
    Ok(shop.delete().await.result?)
}

#[tokio::test]
async fn a_new_api_version_is_the_same_member() -> Result<()> {
    let yard = Yard::new().await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "wren"});
    let spec = json!({"spec": {"maxReplicas": 3, "scaleTargetRef": target}});
    let [old, new] = ["v1", "v2"].map(|it| {
        object(&format!("autoscaling/{it} HorizontalPodAutoscaler"), "wren", spec.clone())
    });
    apply(&set(&yard, "shop"), &[&old]).await?;
    let before = yard.live(&old).await?;
    apply(&set(&yard, "shop"), &[&new]).await?;
    assert_eq!(yard.live(&new).await?.uid(), before.uid());
    assert_eq!(listed(&yard, "shop").await?, "HorizontalPodAutoscaler.autoscaling;");
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_carried_out_is_refused_before_any_write() -> Result<()> {
    let yard = Yard::new().await?;
    let fixed = with(&config_map("fixed", json!({"a": "b"})), "/immutable", "true");
    let (shop, new) = (set(&yard, "shop"), secret("new", json!({})));
    let (theirs, others) = (config_map("theirs", json!({})), config_map("others", json!({})));
    apply(&shop, &[&fixed]).await?;
    apply(&set(&yard, "other"), &[&others]).await?;
    yard.they_apply(&theirs).await?;
    let exported = yard.live(&inventory("other")).await?;

    yard.tap.clear();
    for (objects, expected) in [
        (vec![], "nothing to apply"),
        (vec![&new, &within(&new, &yard.namespace)], "desired twice"),
        (vec![&new, &theirs], "allow its adoption"),
        (vec![&new, &others], &format!("belongs to the set {}/other", yard.namespace)),
        (vec![&new, &with(&fixed, "/data/a", "c")], "data cannot change"),
        (vec![&new, &inventory("shop")], "cannot be a member"),
        (vec![&new, &exported], "cannot be a member"),
        (vec![&new, &inventory("other")], "belongs to a set, as its inventory"),
        (vec![&within(&new, "Not/one")], "cannot name a namespace"),
    ] {
        let error = failure(apply(&shop, &objects).await).to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(yard.tap.writes().iter().all(|write| write.dry_run));
    Ok(())
}

#[tokio::test]
async fn a_path_that_gave_no_object_stops_a_pruning_run() -> Result<()> {
    let (yard, folder) = (Yard::new().await?, tempfile::tempdir()?);
    let paths = ["full.json", "empty.yaml"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], config_map("knobs", json!({})).value().to_string())?;
    std::fs::write(&paths[1], "")?;
    let manifests = Manifests::read(&paths)?;
    let error = set(&yard, "shop").apply(&manifests).await.result.unwrap_err().to_string();
    assert!(error.contains("empty.yaml"), "{error}");
    yard.tap.assert_quiet();
    Ok(set(&yard, "shop").prune(false).apply(&manifests).await.result?)
}

#[tokio::test]
async fn nothing_is_pruned_after_a_failed_apply_or_wait() -> Result<()> {
    let yard = Yard::new().await?;
    let shop = set(&yard, "shop").wait(true);
    apply(&shop, &[&config_map("old", json!({}))]).await?;

    let invalid = config_map("bad", json!({"a b": ""}));
    assert!(matches!(failure(apply(&shop, &[&invalid]).await), Error::Invalid { .. }));
    yard.cluster.node().fail(&yard.namespace, "once");
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    let job = object(
        "batch/v1 Job",
        "once",
        json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}}),
    );
    let error = failure(apply(&shop, &[&job]).await);
    assert!(
        matches!(error, Error::Failed { .. }) && error.to_string().contains("backoff limit"),
        "{error}"
    );
    assert_eq!(yard.tap.count(Verb::Delete), 0);

    assert_eq!(
        apply(&shop, &[&workload("Deployment", "wren")]).await?.with(Action::Delete).count(),
        2
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_or_definition_stays_while_it_holds_what_must_stay() -> Result<()> {
    let yard = Yard::new().await?;
    let [busy, guarded, host] =
        ["busy", "guarded", "host"].map(|it| format!("{}-{it}", yard.namespace));
    let namespaces = [&busy, &guarded, &host].map(|name| object("v1 Namespace", name, json!({})));
    let knobs = within(&config_map("knobs", json!({})), &busy);
    let kept =
        with(&within(&knobs, &guarded), "/metadata/annotations/trimtab.dev~1prune", "'false'");
    let (definition, kiln) = (yard.kiln_definition(schemaless()), yard.kiln("small", json!({})));
    let shop = set(&yard, "shop");
    apply(&shop, &Vec::from_iter(namespaces.iter().chain([&knobs, &kept, &definition, &kiln])))
        .await?;
    apply(&Set::new(yard.ours.clone(), Some(&host), "guest")?, &[&knobs_in(&yard)]).await?;

    let done = apply(&shop, &[&knobs, &kiln]).await?;
    let mut notes = Vec::from_iter(done.entries().iter().filter_map(|it| it.note()));
    notes.sort();
    let expected = [
        format!("deleting it would destroy ConfigMap {busy}/knobs"),
        format!("deleting it would destroy ConfigMap {guarded}/knobs"),
        format!("deleting it would destroy Kiln {}/small", yard.namespace),
        format!("it holds ConfigMap {host}/trimtab-set-guest, the inventory of another set"),
        "protected by its annotation".into(),
    ];
    assert_eq!(notes, expected.map(|it| format!("not desired, but {it}")));
    assert_eq!(yard.tap.count(Verb::Delete), 0);

    let rescoped = with(&definition, "/spec/scope", "Cluster");
    let error = failure(apply(&shop.replace(true), &[&rescoped]).await).to_string();
    assert!(error.contains("would destroy Kiln"), "{error}");
    Ok(())
}

fn knobs_in(yard: &Yard) -> Object {
    within(&config_map("knobs", json!({})), &yard.namespace)
}

#[tokio::test]
async fn a_set_can_make_and_delete_the_namespace_of_its_own_inventory() -> Result<()> {
    let yard = Yard::new().await?;
    let name = format!("{}-home", yard.namespace);
    let (home, outside) = (object("v1 Namespace", &name, json!({})), knobs_in(&yard));
    let shop = Set::new(yard.ours.clone(), Some(&name), "shop")?.prune(true);
    let manifests = [home.clone(), outside.clone()].into_iter().collect();
    assert_eq!(shop.plan(&manifests).await?.tally(), "2 create, 0 unchanged");

    // The run ends between the namespace and the inventory, and the next no longer desires it.
    yard.tap.inject(Match::writes().name("trimtab-set-shop").nth(1), Fault::Timeout);
    assert!(shop.apply(&manifests).await.result.is_err());
    let done = apply(&shop, &[&outside]).await?;
    assert!(done.entries()[0].to_string().contains("it holds this set's inventory"), "{done:?}");

    assert_eq!(shop.delete().await.done.tally(), "2 delete, 0 unchanged");
    assert_eq!((yard.find(&home).await?, yard.find(&outside).await?), (None, None));
    Ok(())
}

#[tokio::test]
async fn an_operator_is_deleted_only_after_its_resources_have_gone() -> Result<()> {
    let yard = Yard::new().await?;
    let kiln = with(&yard.kiln("small", json!({})), "/metadata/finalizers", "[a.io/cool]");
    let (shop, operator) = (set(&yard, "shop"), workload("Deployment", "operator"));
    apply(&shop, &[&yard.kiln_definition(schemaless()), &kiln, &operator]).await?;

    // The second run finds it terminating already.
    for _ in 0..2 {
        let error = shop.clone().timeout(Duration::ZERO).delete().await.result.unwrap_err();
        assert!(error.to_string().contains("a.io/cool"), "{error}");
        assert!(yard.find(&operator).await?.is_some());
    }
    yard.they_patch(&kiln, json!({"metadata": {"finalizers": null}})).await?;
    shop.delete().await.result?;
    assert_eq!(yard.find(&operator).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_member_that_became_an_inventory_is_not_pruned() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, config_map("knobs", json!({})));
    apply(&set(&yard, "shop"), &[&knobs]).await?;
    yard.they_patch(&knobs, json!({"metadata": {"labels": {names::SET_ID: "x"}}})).await?;
    assert!(!apply(&set(&yard, "shop"), &[&secret("till", json!({}))]).await?.has(Action::Delete));
    Ok(())
}
