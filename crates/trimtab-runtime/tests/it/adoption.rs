use anyhow::Result;
use serde_json::json;
use trimtab_core::{Owner, names};
use trimtab_runtime::{Depth, Error, Policy};

use crate::fixtures::*;

const KUBECTL: [&[&str]; 2] = [&[], &["--server-side"]];

#[tokio::test]
async fn fields_that_kubectl_applied_go_and_those_of_others_stay() -> Result<()> {
    for flags in KUBECTL {
        let yard = Yard::new().await?;
        yard.kubectl_apply(flags, &[config_map("knobs", json!({"red": "1", "blue": "2"}))])?;
        let knobs = [config_map("knobs", json!({"red": "1"}))];
        yard.they_patch(&knobs[0], json!({"data": {"green": "3"}})).await?;
        assert!(matches!(failure(yard.apply(&knobs).await), Error::Unowned(_)));

        let adopt = policy(|it| (it.adopt, it.depth) = (true, Depth::Preview));
        let plan = yard.plan_with(&adopt, &knobs).await?.to_string();
        assert!(plan.contains("(adopts it)") && plan.contains("-  blue:"), "{plan}");
        assert!(!plan.contains("-  green:"), "{plan}");

        yard.apply_with(&adopt, &knobs).await?;
        let live = yard.live(&knobs[0]).await?;
        assert_eq!(live.value()["data"], json!({"red": "1", "green": "3"}));
        assert_eq!(live.annotation(names::LAST_APPLIED), None);
        yard.assert_settled(&Policy::default(), &knobs).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_adopted_create_once_object_keeps_its_data() -> Result<()> {
    for (flags, depth) in
        KUBECTL.into_iter().flat_map(|it| [(it, Depth::Quick), (it, Depth::Review)])
    {
        let yard = Yard::new().await?;
        let objects = |text: &str| {
            [secret("till", json!({"pin": text})), config_map("knobs", json!({"pin": text}))]
        };
        yard.kubectl_apply(flags, &objects("1"))?;
        let once = policy(|it| (it.adopt, it.create_once, it.depth) = (true, true, depth));
        assert_eq!(yard.apply_with(&once, &objects("2")).await?.tally(), "2 update, 0 unchanged");
        for (object, stored) in objects("2").iter().zip(["MQ==", "1"]) {
            assert_eq!(yard.live(object).await?.value()["data"], json!({"pin": stored}));
        }
        yard.assert_settled(&once, &objects("3")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_adopted_left_field_keeps_its_value() -> Result<()> {
    for flags in KUBECTL {
        let (yard, wren) = (Yard::new().await?, workload("Deployment", "wren"));
        yard.kubectl_apply(flags, &[with(&wren, "/spec/replicas", "2")])?;
        let leave = policy(|it| (it.adopt, it.left) = (true, vec!["/spec/replicas".into()]));
        let done = yard.apply_with(&leave, &[wren]).await?;
        assert_eq!(done.entries()[0].outcome().unwrap().value()["spec"]["replicas"], 2);
    }
    Ok(())
}

#[tokio::test]
async fn another_owners_object_is_a_conflict_even_where_adoption_is_allowed() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, [config_map("knobs", json!({}))]);
    yard.apply(&knobs).await?;
    let before = yard.live(&knobs[0]).await?;
    let rival = Yard { owner: Owner::set("us", "rival"), ..yard };
    let error = failure(rival.apply_with(&policy(|it| it.adopt = true), &knobs).await);
    assert!(matches!(error, Error::Foreign { .. }), "{error}");
    assert_eq!(rival.live(&before).await?, before);
    Ok(())
}

#[tokio::test]
async fn the_last_applied_cleanup_covers_only_what_is_still_desired() -> Result<()> {
    let yard = Yard::new().await?;
    let objects = ["stays", "goes", "clean"].map(|name| config_map(name, json!({"red": "1"})));
    yard.apply(&objects).await?;
    for object in &objects[..2] {
        let annotations = json!({names::LAST_APPLIED: "{}"});
        yard.they_patch(object, json!({"metadata": {"annotations": annotations}})).await?;
    }
    let desired = [objects[0].clone(), objects[2].clone()];
    let convergence = yard.convergence(&Policy::default(), &desired).await?;
    let mut plan = convergence.plan(convergence.locate(desired.into()).await?).await?;
    plan.extend(convergence.unwanted(|key| key.name != "goes").await?);
    assert_eq!(plan.tally(), "1 update, 1 delete, 1 unchanged");

    assert_eq!(convergence.clean_up_last_applied(&plan).await, 1);
    assert_eq!(yard.live(&objects[0]).await?.annotation(names::LAST_APPLIED), None);
    assert_eq!(yard.live(&objects[1]).await?.annotation(names::LAST_APPLIED), Some("{}"));
    Ok(())
}

#[tokio::test]
async fn a_predecessors_child_is_left_to_the_garbage_collector_with_a_remedy() -> Result<()> {
    let (yard, knobs) = (Yard::new().await?, [config_map("knobs", json!({}))]);
    let parent = yard.they_apply(&config_map("parent", json!({}))).await?;
    let earlier = Yard { owner: Owner::parent("us", &parent), ..yard };
    earlier.apply(&knobs).await?;
    let before = earlier.live(&knobs[0]).await?;

    let namesake = with(&parent, "/metadata/uid", "later");
    let later = Yard { owner: Owner::parent("us", &namesake), ..earlier };
    let error = failure(later.apply_with(&policy(|it| it.adopt = true), &knobs).await);
    assert!(matches!(error, Error::Uncollected(_)), "{error}");
    assert_eq!(later.live(&before).await?, before);
    Ok(())
}
