//! Behaviour of the API server that is documented nowhere, and that the runtime relies on.

use anyhow::Result;
use futures::future::join_all;
use serde_json::json;
use trimtab_core::{Object, Owner};
use trimtab_runtime::{
    Convergence, Depth, Error, Kind, Policy,
    internal::{apply_status, patch},
};
use trimtab_testkit::Verb;

use crate::fixtures::*;

async fn set_finalizers(yard: &Yard, live: &Object, all: &[&str]) -> Result<Object, Error> {
    let operation = json!({"op": "add", "path": "/metadata/finalizers", "value": all});
    patch(&yard.ours, live, "us", vec![operation], false).await
}

fn answers(yard: &Yard) -> Vec<u16> {
    yard.tap.writes().iter().filter_map(|write| write.status).collect()
}

#[tokio::test]
async fn a_create_never_writes_over_an_object_that_the_list_did_not_show() -> Result<()> {
    let yard = Yard::new().await?;
    let theirs = yard.they_apply(&config_map("knobs", json!({"by": "them"}))).await?;

    let error = failure(yard.apply(&[config_map("knobs", json!({"by": "us"}))]).await);
    assert!(matches!(error, Error::Unowned(_)), "{error}");
    assert_eq!(answers(&yard), [409]);
    assert_eq!(yard.live(&theirs).await?, theirs);
    Ok(())
}

#[tokio::test]
async fn of_twenty_owners_that_race_to_create_exactly_one_wins() -> Result<()> {
    let yard = &Yard::new().await?;
    let racers = (0..20).map(|number| async move {
        let owner = Owner::set("us", &format!("{}-{number}", yard.namespace));
        let kinds = [Kind::new("v1", "ConfigMap")];
        let live = Convergence::list(&yard.ours, &owner, &kinds, &yard.scope()).await?;
        let policy = policy(|it| it.namespace = Some(yard.namespace.clone()));
        let convergence = Convergence::new(yard.ours.clone(), owner, live, policy);
        let objects = convergence.locate(vec![config_map("prize", json!({}))]).await?;
        convergence.apply(convergence.plan(objects).await?).await.result
    });
    let lost: Vec<_> = join_all(racers).await.into_iter().filter_map(Result::err).collect();
    assert_eq!(lost.len(), 19);
    assert!(lost.iter().all(|error| matches!(error, Error::Foreign { .. })), "{lost:?}");
    Ok(())
}

#[tokio::test]
async fn an_update_reaches_only_the_object_that_was_planned_for() -> Result<()> {
    let yard = Yard::new().await?;
    yard.apply(&[yard.kiln_definition(schemaless())]).await?;
    let review = policy(|it| (it.depth, it.replace) = (Depth::Review, true));
    for subject in [config_map("knobs", json!({})), yard.kiln("small", json!({}))] {
        for (is_recreated, code) in [(false, 409), (true, 422)] {
            let first = std::slice::from_ref(&subject);
            yard.apply(first).await?;
            let convergence = yard.convergence(&review, first).await?;
            let edited = vec![with(&subject, "/metadata/labels/tier", "web")];
            let plan = convergence.plan(convergence.locate(edited).await?).await?;

            yard.they_delete(&subject).await?;
            if is_recreated {
                yard.they_apply(&subject).await?;
            }
            let before = yard.find(&subject).await?;
            yard.tap.clear();
            let error = convergence.apply(plan).await.result.unwrap_err();
            assert!(matches!(error, Error::Stale(_)), "{error}");
            assert_eq!(answers(&yard), [code]);
            assert_eq!(yard.find(&subject).await?, before);
        }
    }
    Ok(())
}

#[tokio::test]
async fn status_and_finalizers_reach_neither_a_deleted_object_nor_its_namesake() -> Result<()> {
    let yard = Yard::new().await?;
    let kiln = yard.kiln("small", json!({}));
    yard.apply(&[yard.kiln_definition(schemaless()), kiln.clone()]).await?;
    let outdated = yard.live(&kiln).await?;
    yard.they_patch(&kiln, json!({"spec": {"size": 2}})).await?;
    let first = apply_status(&yard.ours, &outdated, "us", json!({"heat": 1})).await?;
    assert_eq!(first.value()["status"], json!({"heat": 1}));

    yard.they_delete(&kiln).await?;
    for is_recreated in [false, true] {
        if is_recreated {
            yard.they_apply(&kiln).await?;
        }
        let before = yard.find(&kiln).await?;
        let status = apply_status(&yard.ours, &first, "us", json!({"heat": 2})).await;
        assert!(matches!(status, Err(Error::Stale(_))), "{is_recreated}: {status:?}");
        let finalizers = set_finalizers(&yard, &first, &["example.com/us"]).await;
        assert!(matches!(finalizers, Err(Error::Stale(_))), "{is_recreated}: {finalizers:?}");
        assert_eq!(yard.find(&kiln).await?, before);
    }
    Ok(())
}

#[tokio::test]
async fn a_finalizer_patch_never_drops_one_that_was_added_meanwhile() -> Result<()> {
    let yard = Yard::new().await?;
    let seen = yard.they_apply(&config_map("knobs", json!({}))).await?;
    let now = yard.they_patch(&seen, json!({"metadata": {"finalizers": ["a.io/them"]}})).await?;
    let stale = set_finalizers(&yard, &seen, &["a.io/us"]).await;
    assert!(matches!(stale, Err(Error::Stale(_))), "{stale:?}");

    let both = set_finalizers(&yard, &now, &["a.io/them", "a.io/us"]).await?;
    assert_eq!(Vec::from_iter(both.finalizers()), ["a.io/them", "a.io/us"]);
    yard.they_delete(&both).await?;
    set_finalizers(&yard, &yard.live(&both).await?, &[]).await?;
    assert_eq!(yard.find(&both).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_delete_spares_an_object_that_was_protected_after_the_plan() -> Result<()> {
    let yard = Yard::new().await?;
    let knobs = [config_map("knobs", json!({}))];
    yard.apply(&knobs).await?;
    let convergence = yard.convergence(&Policy::default(), &knobs).await?;
    let plan = convergence.unwanted(|_| false).await?;
    assert_eq!(plan.tally(), "1 delete, 0 unchanged");

    let protect = json!({"metadata": {"annotations": {"trimtab.dev/prune": "false"}}});
    yard.they_patch(&knobs[0], protect).await?;
    let pruned = convergence.prune(plan).await;
    pruned.result?;
    assert!(!pruned.done.has_changes() && yard.find(&knobs[0]).await?.is_some());
    assert_eq!(yard.tap.count(Verb::Delete), 1);
    Ok(())
}

#[tokio::test]
async fn text_survives_although_an_apply_is_read_as_yaml() -> Result<()> {
    let yard = Yard::new().await?;
    let text = "\0 \u{7f} \u{85} \u{9b} \u{2028} \u{2029} \u{feff} \u{ffff} \u{1f980} \\ / \t";
    let knobs = [config_map("knobs", json!({"text": text}))];
    yard.apply(&knobs).await?;
    assert_eq!(yard.live(&knobs[0]).await?.value()["data"]["text"], text);
    Ok(())
}
