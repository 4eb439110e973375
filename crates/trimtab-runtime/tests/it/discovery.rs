//! What discovery costs.

use anyhow::Result;
use serde_json::json;
use trimtab_runtime::Manifests;
use trimtab_testkit::Verb;

use crate::{fixtures::*, sets};

#[tokio::test]
async fn a_kind_that_is_not_served_yet_is_asked_about_once_however_many_objects_it_has()
-> Result<()> {
    let yard = Yard::new().await?;
    let mut objects = vec![yard.kiln_definition(schemaless())];
    objects.extend((0..10).map(|number| yard.kiln(&format!("kiln-{number}"), json!({}))));
    sets::set(&yard, "shop").plan(Manifests::from_iter(objects.clone())).await?;

    let group = &objects[1].key().group;
    let requests =
        yard.tap.requests().into_iter().filter(|it| it.uri.contains(&format!("/apis/{group}")));
    // One for the version, and one for the group's other versions.
    assert_eq!(Vec::from_iter(requests.map(|it| it.verb)), [Verb::Discover; 2]);
    Ok(())
}
