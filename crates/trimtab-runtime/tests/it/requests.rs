//! Requests that the runtime must not send.

use anyhow::Result;
use serde_json::json;
use trimtab_core::Action;
use trimtab_runtime::Manifests;
use trimtab_testkit::Verb;

use crate::{
    fixtures::*,
    sets::{apply, set},
};

#[tokio::test]
async fn an_immutable_object_is_read_again_only_if_it_has_an_empty_value() -> Result<()> {
    for (other_value, expected_reads) in [("x", 0), ("", 1)] {
        let yard = Yard::new().await?;
        let fixed = |value: &str| {
            with(&config_map("fixed", json!({"a": value, "b": other_value})), "/immutable", "true")
        };
        let shop = set(&yard, "shop");
        apply(&shop, &[&fixed("old")]).await?;

        yard.tap.clear();
        assert!(shop.plan(Manifests::from_iter([fixed("new")])).await?.has(Action::Replace));
        let mut reads = yard.tap.requests();
        reads.retain(|it| it.verb == Verb::Get && it.name.as_deref() == Some("fixed"));
        assert_eq!(reads.len(), expected_reads, "with b: {other_value:?}");
    }
    Ok(())
}
