mod operator;

use std::time::Duration;

use anyhow::Result;
use kube::{Api, CustomResourceExt, ResourceExt, api::Patch};
use serde_json::json;
use trimtab_testkit::{BoxError, Cluster, Run, Seed, Sweep, until};

use self::operator::{Cloud, Planted, SERVED};
use crate::fixtures::{Widget, create};

async fn sweep(planted: Planted) -> Result<Sweep> {
    let cluster = Cluster::shared().await?;
    cluster.install_crd(Widget::crd()).await?;
    let cloud = Cloud::default();
    let observed = cloud.clone();
    let sweep = Sweep::new(&cluster, move |client| operator::run(client, cloud.clone(), planted));
    Ok(sweep.outside(move |run| {
        let cloud = observed.lock();
        let buckets = cloud.iter().filter(|(namespace, _)| namespace == run.namespace());
        std::future::ready(json!({"buckets": buckets.map(|(_, name)| name).collect::<Vec<_>>()}))
    }))
}

async fn served(run: &Run, size: &str) {
    let widgets = Api::<Widget>::default_namespaced(run.client());
    until(&widgets, "w", |w| w.annotations().get(SERVED).is_some_and(|s| s == size)).await;
}

async fn creation(run: Run) -> Result<(), BoxError> {
    let widgets = Api::<Widget>::default_namespaced(run.client());
    create(&widgets, "w", json!({"spec": {"size": 1}})).await?;
    served(&run, "1").await;
    Ok(())
}

async fn creation_and_edit(run: Run) -> Result<(), BoxError> {
    creation(run.clone()).await?;
    run.checkpoint("created").await?;
    let edit = Patch::Merge(json!({"spec": {"size": 2}}));
    Api::<Widget>::default_namespaced(run.client()).patch("w", &Default::default(), &edit).await?;
    served(&run, "2").await;
    Ok(())
}

/// The sweep's complaint, without waiting long for a recovery that is not coming.
async fn complaint(sweep: Sweep) -> String {
    let outcome = sweep.patience(Duration::from_secs(2)).run(creation).await;
    let error = outcome.expect_err("the planted fault went unnoticed").to_string();
    println!("{error}");
    error
}

#[tokio::test]
async fn a_correct_operator_survives_a_crash_at_every_write() -> Result<()> {
    let sweep = sweep(Planted::Nothing).await?.then_delete::<Widget>().concurrency(8);
    let report = sweep.run(creation_and_edit).await?;
    // Four writes create, two edit and one deletes. Each has two sides, and the first six are also
    // tried with the deletion made while the operator is down.
    assert_eq!(report.writes.len(), 7, "{report:#?}");
    assert_eq!(report.crashes.len(), 7 * 2 + 6 * 2, "{report:#?}");
    assert_eq!(report.generated, [("Secret/w".into(), "/data/password".into())]);
    Ok(())
}

#[tokio::test]
async fn a_finalizer_added_after_the_external_resource_is_caught() -> Result<()> {
    let error = complaint(sweep(Planted::LateFinalizer).await?.then_delete::<Widget>()).await;
    let crash = "just before `patch widgets.testkit.trimtab.dev w`, with the deletion made";
    assert!(error.contains(crash));
    assert!(error.contains("--- outside") && error.contains("-  buckets: []"));
    Ok(())
}

#[tokio::test]
async fn a_password_regenerated_on_restart_is_caught() -> Result<()> {
    let error = complaint(sweep(Planted::ForgetfulPassword).await?).await;
    assert!(error.contains("just after `apply secrets w`"));
    assert!(error.contains("/data/password of Secret/w was generated again"));
    Ok(())
}

#[tokio::test]
async fn a_duplicate_child_after_a_lost_answer_is_caught() -> Result<()> {
    let error = complaint(sweep(Planted::GeneratedChildName).await?).await;
    assert!(error.contains("just after `create configmaps`"));
    assert!(error.contains("+++ ConfigMap/w-<generated> (2)"));
    Ok(())
}

#[tokio::test]
async fn a_seed_picks_the_same_sample_again() -> Result<()> {
    let sample = async |seed| {
        let report = sweep(Planted::Nothing).await?.sample(2, Seed(seed)).run(creation).await?;
        anyhow::Ok(report.crashes)
    };
    let (first, again) = tokio::try_join!(sample(7), sample(7))?;
    assert_eq!(first.len(), 2);
    assert_eq!(first, again);
    Ok(())
}

#[tokio::test]
async fn a_failing_scenario_is_reported_with_the_seed() -> Result<()> {
    let sweep = sweep(Planted::Nothing).await?.sample(1, Seed(7));
    let error = sweep.run(|_| async { panic!("no replicas") }).await.unwrap_err().to_string();
    assert!(error.ends_with("TRIMTAB_SEED=7): the scenario panicked: no replicas"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_sweep_without_a_write_does_not_pass() -> Result<()> {
    let error = sweep(Planted::Nothing).await?.run(|_| async { Ok(()) }).await.unwrap_err();
    assert!(error.to_string().contains("the operator wrote nothing"), "{error}");
    Ok(())
}

#[tokio::test]
async fn normalize_excuses_a_difference() -> Result<()> {
    let sweep = sweep(Planted::ForgetfulPassword).await?.concurrency(8).normalize(|object| {
        if object["kind"] == "Secret" {
            object["data"].take();
        }
    });
    assert_eq!(sweep.run(creation).await?.generated, []);
    Ok(())
}
