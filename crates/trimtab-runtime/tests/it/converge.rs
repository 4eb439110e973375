use anyhow::Result;
use serde_json::json;
use trimtab_core::Mode;
use trimtab_runtime::{Error, Policy};
use trimtab_testkit::Verb;

use crate::fixtures::*;

#[tokio::test]
async fn drift_is_repaired_and_the_fields_of_others_stay() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, [config_map("knobs", json!({"a": "1"}))]);
    yard.apply(&knobs).await?;
    yard.they_patch(&knobs[0], json!({"data": {"b": "2"}})).await?;
    yard.assert_settled(&Policy::default(), &knobs).await?;

    yard.they_patch(&knobs[0], json!({"data": {"a": "0"}})).await?;
    assert!(yard.apply(&knobs).await?.to_string().contains("-  a: \"0\"\n+  a: \"1\""));
    assert_eq!(yard.live(&knobs[0]).await?.value()["data"], json!({"a": "1", "b": "2"}));
    Ok(())
}

#[tokio::test]
async fn each_mode_sends_what_it_promises_for_an_unchanged_object() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, [config_map("knobs", json!({"a": "1"}))]);
    yard.apply(&knobs).await?;
    for (mode, dry_runs) in
        [(Mode::Prove, &[][..]), (Mode::DryRun, &[true]), (Mode::Always, &[false])]
    {
        yard.tap.clear();
        assert!(!yard.apply_with(&policy(|it| it.mode = mode), &knobs).await?.has_changes());
        assert_eq!(Vec::from_iter(yard.tap.writes().iter().map(|it| it.dry_run)), dry_runs);
    }
    Ok(())
}

#[tokio::test]
async fn an_object_with_copies_of_our_labels_is_never_pruned() -> Result<()> {
    let yard = Yard::new().await?;
    yard.apply(&[service("front")]).await?;
    let marks = yard.live(&service("front")).await?.into_value()["metadata"].take();
    let mirror = with(&service("front-mirror"), "/metadata/labels", &marks["labels"].to_string());
    let mirror = with(&mirror, "/metadata/annotations", &marks["annotations"].to_string());
    let mirror = yard.they_apply(&mirror).await?;

    let done = yard.apply(&[service("back")]).await?.summary();
    assert_eq!(done, format!("create Service {0}/back, delete Service {0}/front", yard.namespace));
    assert_eq!(yard.live(&mirror).await?, mirror);
    Ok(())
}

#[tokio::test]
async fn an_instance_may_come_before_its_definition() -> Result<()> {
    let yard = Yard::new().await?;
    let schema = json!({"type": "object", "properties": {"heat": {"type": "integer"}}});
    let objects = [yard.kiln("small", json!({"heat": 1})), yard.kiln_definition(schema.clone())];
    assert!(matches!(failure(yard.plan(&objects[..1]).await), Error::NotServed(_)));
    assert_eq!(yard.plan(&objects).await?.tally(), "2 create, 0 unchanged");
    assert_eq!(yard.apply(&objects).await?.tally(), "2 create, 0 unchanged");
    yard.assert_settled(&Policy::default(), &objects).await?;

    let mut wider = schema;
    wider["properties"]["fuel"] = json!({"type": "string"});
    let objects = [yard.kiln("small", json!({"fuel": "oak"})), yard.kiln_definition(wider)];
    assert_eq!(yard.plan(&objects).await?.tally(), "2 update, 0 unchanged");
    yard.apply(&objects).await?;
    assert_eq!(yard.live(&objects[0]).await?.value()["spec"], json!({"fuel": "oak"}));
    Ok(())
}

#[tokio::test]
async fn a_left_field_never_dips_to_its_default() -> Result<()> {
    let yard = Yard::new().await?;
    let leave = policy(|it| it.left = vec!["/spec/replicas".into()]);
    let wren = |replicas: &str, image: &str| {
        let wren = with(&workload("Deployment", "wren"), "/spec/replicas", replicas);
        [with(&wren, &format!("{CONTAINER}/image"), image)]
    };
    // The answer to each write is looked at, so that no value in between can go unseen.
    let replicas_after = async |objects: &[_]| -> Result<_> {
        let done = yard.apply_with(&leave, objects).await?;
        assert!(done.has_changes());
        yard.assert_settled(&leave, objects).await?;
        Ok(done.entries()[0].outcome().map(|it| it.value()["spec"]["replicas"].clone()))
    };
    assert_eq!(replicas_after(&wren("2", "a")).await?, Some(json!(2)));
    assert_eq!(replicas_after(&wren("9", "b")).await?, Some(json!(2)));

    yard.they_patch(&wren("2", "a")[0], json!({"spec": {"replicas": 3}})).await?;
    yard.assert_settled(&leave, &wren("9", "b")).await?;
    assert_eq!(replicas_after(&wren("9", "c")).await?, Some(json!(3)));
    Ok(())
}

#[tokio::test]
async fn a_left_field_that_is_taken_between_plan_and_apply_is_not_taken_back() -> Result<()> {
    let yard = Yard::new().await?;
    let leave = policy(|it| it.left = vec!["/data/theirs".into()]);
    let knobs = |ours: &str| vec![config_map("knobs", json!({"ours": ours, "theirs": "first"}))];
    yard.apply_with(&leave, &knobs("1")).await?;
    let convergence = yard.convergence(&leave, &knobs("2")).await?;
    let plan = convergence.plan(convergence.locate(knobs("2")).await?).await?;

    let live = yard.they_patch(&knobs("2")[0], json!({"data": {"theirs": "later"}})).await?;
    convergence.apply(plan).await.result?;
    assert_eq!(yard.live(&live).await?.value()["data"], json!({"ours": "2", "theirs": "later"}));
    Ok(())
}

#[tokio::test]
async fn a_create_once_object_keeps_its_content_until_it_is_deleted() -> Result<()> {
    let (yard, once) = (Yard::new().await?, policy(|it| it.create_once = true));
    let till = |pin: &str| [secret("till", json!({"pin": pin}))];
    yard.apply_with(&once, &till("1")).await?;
    yard.assert_settled(&once, &till("2")).await?;

    let relabelled = policy(|it| {
        (it.create_once, it.labels) = (true, vec![("trimtab.dev/step".into(), "b".into())]);
    });
    assert!(yard.apply_with(&relabelled, &till("2")).await?.has_changes());
    let live = yard.live(&till("")[0]).await?;
    assert_eq!(live.label("trimtab.dev/step"), Some("b"));
    assert_eq!(live.value()["data"], json!({"pin": "MQ=="}));

    yard.they_delete(&live).await?;
    yard.apply_with(&once, &till("2")).await?;
    assert_eq!(yard.live(&live).await?.value()["data"], json!({"pin": "Mg=="}));
    Ok(())
}

#[tokio::test]
async fn a_terminating_namesake_is_not_written_to() -> Result<()> {
    let yard = Yard::new().await?;
    let knobs = [with(&config_map("knobs", json!({})), "/metadata/finalizers", "[a.io/hold]")];
    yard.apply(&knobs).await?;
    yard.they_delete(&knobs[0]).await?;
    yard.tap.clear();
    assert!(matches!(failure(yard.apply(&knobs).await), Error::Lingering(_)));
    yard.tap.assert_quiet();
    Ok(())
}

#[tokio::test]
async fn a_failure_holds_back_the_later_ranks() -> Result<()> {
    let yard = Yard::new().await?;
    let objects =
        [service("front"), config_map("bad", json!({"a b": ""})), config_map("good", json!({}))];
    assert!(failure(yard.apply(&objects).await).to_string().contains("/bad"));
    assert!(yard.find(&objects[0]).await?.is_none() && yard.find(&objects[2]).await?.is_some());
    assert_eq!(yard.tap.count(Verb::Apply), 2);
    Ok(())
}
