use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use trimtab_testkit::{Verb, until};

use crate::{
    rig::Rig,
    workshop::{FUEL, Kiln, Shelf},
};

const RECORD: &str = "test.trimtab.dev/providerconfig";

#[tokio::test]
async fn an_object_that_moves_is_cleaned_up_by_the_first_tenant_before_the_second_takes_it()
-> Result<()> {
    let rig = Rig::new().await?;
    let _operator = rig.start();
    rig.open("north").await?;
    rig.open("south").await?;
    rig.tap.clear();
    rig.assign::<Kiln>("stray", "nobody").await?;
    rig.assign::<Kiln>("big", "north").await?;
    rig.until_lines("north fires big", 1).await;
    let big = rig.api::<Kiln>().get("big").await?;
    assert_eq!(big.annotations()[RECORD], format!("{}:{FUEL}", rig.id("north")));
    assert_eq!((big.finalizers(), rig.tap.count(Verb::Patch)), (&[FUEL.to_owned()][..], 1));

    let cooling = rig.workshop.stall("north cools");
    rig.assign::<Kiln>("big", "south").await?;
    rig.until_lines("north cools big", 1).await;
    rig.assign::<Kiln>("small", "south").await?;
    rig.until_lines("south fires small", 1).await;
    assert_eq!(rig.lines("south fires big").len(), 0);
    cooling.cancel();
    rig.until_lines("south fires big", 1).await;

    let mut story = rig.lines(" big");
    story.dedup();
    assert_eq!(story, ["north fires big", "north cools big", "south fires big"]);
    assert!(rig.lines("stray").is_empty() && rig.lines("north fires small").is_empty());
    rig.assign::<Kiln>("big", "nobody").await?;
    let big = until(&rig.api::<Kiln>(), "big", |big| big.finalizers().is_empty()).await;
    assert!(!big.annotations().contains_key(RECORD) && big.metadata.deletion_timestamp.is_none());
    Ok(())
}

#[tokio::test]
async fn children_follow_their_parent_and_a_plan_covers_each_tenant() -> Result<()> {
    let rig = Rig::new().await?;
    let signs = rig.api::<ConfigMap>();
    let says = |tenant: &'static str| {
        move |sign: &ConfigMap| sign.data.as_ref().unwrap()["tenant"] == tenant
    };
    for tenant in ["north", "south"] {
        rig.configure(tenant, serde_json::json!({})).await?;
    }
    rig.assign::<Shelf>("top", "north").await?;
    let previews = rig.operator().with(rig.provider()).plan(Some("top")).await.unwrap();
    assert_eq!(previews.iter().filter(|preview| preview.plan.has_changes()).count(), 1);
    assert_eq!(rig.lines("runs").len(), 0);

    let _operator = rig.start();
    for tenant in ["north", "south"] {
        rig.assign::<Shelf>("top", tenant).await?;
        let first = until(&signs, "top", says(tenant)).await;
        signs.delete("top", &Default::default()).await?;
        assert_ne!(until(&signs, "top", says(tenant)).await.uid(), first.uid());
    }
    Ok(())
}
