//! What a step's replacement keeps.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Reconciler, step};
use trimtab_testkit::eventually;

use crate::world::*;

/// The note names its Service, and the first of the maps is its Pods' label.
fn ledger(kiln: &Kiln) -> StatefulSet {
    let labels = json!({"app": kiln.spec.maps[0]});
    let size =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    typed(json!({"metadata": {"name": "ledger"}, "spec": {
        "serviceName": format!("front{}", kiln.spec.note), "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": size}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }}))
}

#[tokio::test]
async fn a_replaced_stateful_set_keeps_its_claims_and_its_deletion_is_an_event() {
    let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
    kilns.add(step("ledger", ledger).replace());
    let _running = world.start(kilns).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    let is_owned = |claim: &PersistentVolumeClaim| !claim.owner_references().is_empty();
    let claim = world.until("data-ledger-0", is_owned).await.uid();

    for (spec, keeps_pod) in [(json!({"note": "2"}), true), (json!({"maps": ["b"]}), false)] {
        let before = (world.uid::<StatefulSet>("ledger").await, world.uid::<Pod>("ledger-0").await);
        world.edit::<Kiln>("small", json!({"spec": spec})).await;
        world.ready::<Kiln>("small").await;
        assert_ne!(world.uid::<StatefulSet>("ledger").await, before.0);
        assert_eq!(world.uid::<Pod>("ledger-0").await == before.1, keeps_pod);
        let now = world.get::<PersistentVolumeClaim>("data-ledger-0").await;
        assert_eq!((now.uid(), now.metadata.deletion_timestamp), (claim.clone(), None));
    }
    eventually("the event", || async {
        let events = world.events().await;
        events
            .iter()
            .any(|it| it.contains("keeps its Pods and claims"))
            .then_some(())
            .ok_or(format!("{events:?}"))
    })
    .await;
}
