use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    runtime::{Controller, controller::Action},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab::reconciler::Embedded;

use crate::world::{Kiln, World, kilns, note};

#[tokio::test]
async fn steps_run_inside_a_kube_controller_which_keeps_the_parent_to_itself() {
    let world = World::new().await;
    let client = world.tap.client_in(&world.namespace);
    let steps =
        Arc::new(kilns().embed("host", client.clone()).unwrap().namespaces([&world.namespace]));
    let reconcile =
        |kiln: Arc<Kiln>, steps: Arc<Embedded<Kiln>>| async move { steps.reconcile(&kiln).await };
    let host = Controller::new(Api::<Kiln>::default_namespaced(client.clone()), Default::default())
        .owns(Api::<ConfigMap>::default_namespaced(client), Default::default())
        .run(
            reconcile,
            |_, _, _| Action::requeue(std::time::Duration::from_millis(100)),
            steps.clone(),
        );
    let host = AbortOnDropHandle::new(tokio::spawn(host.count()));

    world.kiln("small", &["a", "b"]).await;
    world.until::<ConfigMap>("b", |_| true).await;
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["a"], "note": "new"}})).await;
    world.gone::<ConfigMap>("b").await;
    world.edit::<ConfigMap>("a", json!({"data": {"note": "drift"}})).await;
    world.until::<ConfigMap>("a", |map| note(map) == "new").await;
    assert!(world.tap.writes().iter().all(|write| write.resource == "configmaps"));

    drop(host);
    world.tap.clear();
    assert_eq!(steps.reconcile(&world.get("small").await).await.unwrap(), Action::await_change());
    world.tap.assert_quiet();
}
