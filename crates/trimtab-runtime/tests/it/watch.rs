use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::json;
use trimtab_runtime::{Error, Kind, Kubernetes, Relation, Runtime, Sighting, Tree, Watch};
use trimtab_testkit::{Match, eventually};

use crate::{cache::watching, fixtures::*, sets};

const PATIENCE: Duration = Duration::from_secs(60);

/// What a watch says until it has caught up: `+name`, `-name`, and `?name` for a missing one.
async fn news(watch: &mut Watch) -> Result<String> {
    let mut said = Vec::new();
    loop {
        match tokio::time::timeout(PATIENCE, watch.try_next()).await??.expect("it never ends") {
            Sighting::Present { object, .. } => said.push(format!("+{}", object.key().name)),
            Sighting::Gone(key) => said.push(format!("-{}", key.name)),
            Sighting::CaughtUp { missing, .. } => {
                said.extend(missing.iter().map(|key| format!("?{}", key.name)));
                return Ok(said.join(" "));
            }
            _ => {}
        }
    }
}

fn shape(tree: &Tree) -> String {
    let mut rows =
        Vec::from_iter(tree.rows().iter().map(|row| format!("{}{}", row.depth, row.key.kind)));
    rows.dedup();
    rows.join(" ")
}

#[tokio::test]
async fn an_object_is_watched_before_it_exists_and_after_it_has_gone() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, config_map("knobs", json!({})));
    let mut watch = yard.ours.watch(&(&knobs).into(), None, "knobs").await?;
    assert_eq!(news(&mut watch).await?, "?knobs");
    yard.they_apply(&config_map("other", json!({}))).await?;
    yard.they_apply(&knobs).await?;
    assert_eq!(news(&mut watch).await?, "+knobs");
    yard.they_delete(&knobs).await?;
    assert_eq!(news(&mut watch).await?, "-knobs ?knobs");
    Ok(())
}

#[tokio::test]
async fn a_relation_reports_once_what_vanished_in_a_gap_and_goes_on() -> Result<()> {
    let yard = Yard::new().await?;
    let wood = yard.they_apply(&config_map("wood", json!({}))).await?;
    let member = |name| with(&secret(name, json!({})), "/metadata/labels/of", "wood");
    for object in [member("ash"), member("elm"), secret("stone", json!({}))] {
        yard.they_apply(&object).await?;
    }
    let relation = Relation::new(Kind::new("v1", "Secret"), |wood, it| {
        it.label("of") == Some(&wood.key().name)
    });
    let mut watch = yard.ours.watch_related(&wood, relation.expect(2, PATIENCE));
    assert_eq!(news(&mut watch).await?, "+ash +elm");

    let pause = yard.tap.pause_watches(Match::any());
    let gap = async {
        watching(&yard).await;
        yard.they_delete(&member("elm")).await?;
        assert_eq!(yard.tap.expire_watches(Match::any()), 1);
        pause.remove();
        Ok(())
    };
    assert_eq!(tokio::try_join!(news(&mut watch), gap)?.0, "-elm");
    yard.they_apply(&secret("ash", json!({}))).await?;
    assert_eq!(news(&mut watch).await?, "-ash");
    Ok(())
}

#[tokio::test]
async fn the_wait_for_a_count_of_matches_has_a_deadline() -> Result<()> {
    let yard = Yard::new().await?;
    let wood = yard.they_apply(&config_map("wood", json!({}))).await?;
    let relation = Relation::owned(Kind::new("v1", "Secret")).expect(1, Duration::ZERO);
    let error = yard.ours.watch_related(&wood, relation).try_collect::<Vec<_>>().await.unwrap_err();
    assert!(
        matches!(error, Error::Timeout(_)) && error.to_string().contains("there are 0"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn each_built_in_relation_leads_to_its_objects_and_to_no_others() -> Result<()> {
    let yard = Yard::new().await?;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    let job = json!({"spec": {"template": {"spec": pod}}});
    let cron = json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job}});
    let cases = [
        (workload("Deployment", "a"), "0Deployment 1ReplicaSet 2Pod"),
        (workload("StatefulSet", "b"), "0StatefulSet 1Pod 1ControllerRevision"),
        (workload("DaemonSet", "c"), "0DaemonSet 1Pod 1ControllerRevision"),
        (object("batch/v1 CronJob", "d", cron), "0CronJob 1Job 2Pod"),
        (service("a"), "0Service 1EndpointSlice"),
        (object("v1 Namespace", &yard.namespace, json!({})), "0Namespace 1ServiceAccount"),
    ];
    for (object, _) in &cases {
        yard.they_apply(object).await?;
    }
    let run = ["create", "job", "d", "--from=cronjob/d", "-n", &yard.namespace];
    assert!(yard.cluster.kubectl().args(run).output()?.status.success());
    for (object, expected) in &cases {
        eventually(expected, || async {
            let watch = yard.ours.watch(&object.into(), None, &object.key().name).await?;
            let mut last = Tree::default();
            yard.ours.until_ready(watch, PATIENCE, |tree| last = tree.clone()).await?;
            anyhow::ensure!(
                shape(&last) == *expected && last.rows().len() == expected.split(' ').count(),
                "{last:?}"
            );
            Ok(())
        })
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn a_set_is_watched_until_its_last_member_is_ready() -> Result<()> {
    let yard = Yard::new().await?;
    let shop = sets::set(&yard, "shop");
    assert!(shop.watch().await.is_err());
    yard.cluster.node().hold(&yard.namespace, "wren");
    sets::apply(&shop, &[&workload("Deployment", "wren"), &config_map("knobs", json!({}))]).await?;

    let mut last = Tree::default();
    let show = |tree: &Tree| {
        if shape(tree).ends_with("2Pod") {
            yard.cluster.node().release(&yard.namespace, "wren");
        }
        last = tree.clone();
    };
    yard.ours.until_ready(shop.watch().await?, PATIENCE, show).await?;
    assert_eq!(shape(&last), "0ConfigMap 0Deployment 1ReplicaSet 2Pod");
    Ok(())
}

#[tokio::test]
async fn a_watch_that_is_forbidden_ends_with_the_missing_rule() -> Result<()> {
    let yard = Yard::new().await?;
    let nobody = yard.cluster.service_account(&yard.namespace, "nobody").await?;
    let watch = Kubernetes::new(nobody.client())
        .watch(&Kind::new("apps/v1", "Deployment"), None, "a")
        .await?;
    let error = watch.try_collect::<Vec<_>>().await.unwrap_err();
    assert!(error.to_string().contains("deployments"), "{error}");
    Ok(())
}
