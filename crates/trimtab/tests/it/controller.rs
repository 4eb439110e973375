//! A loop of one's own, without steps.

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab::{
    Kind, Result,
    controller::{Controller, Needs, Pass, Reconcile},
    runtime::{ApplyOptions, Runtime},
};

use crate::world::{World, map, note, typed};

/// Keeps a ConfigMap with the address of each Service.
struct Addresses;

impl Reconcile for Addresses {
    type Parent = Service;
    type State = ();

    async fn reconcile(&self, service: Service, _: &(), pass: Pass) -> Result<()> {
        let address = service.spec.and_then(|spec| spec.external_name).unwrap_or_default();
        let child = pass.own(&map(&pass.parent().key().name, &address)).await?;
        pass.cluster().apply(child, &ApplyOptions::new(pass.field_manager())).await?;
        Ok(())
    }

    fn needs(&self) -> Result<Needs> {
        let mut needs = Needs::default();
        needs.children.push(Kind::of::<ConfigMap>());
        Ok(needs)
    }
}

#[tokio::test]
async fn an_owned_child_wakes_its_built_in_parent_whose_status_is_left_alone() {
    let world = World::new().await;
    let spec = json!({"type": "ExternalName", "externalName": "a.example"});
    let service: Service =
        world.create(&typed(json!({"metadata": {"name": "front"}, "spec": spec}))).await;
    let operator = world.operator().with(Controller::new(Addresses));
    let _running = AbortOnDropHandle::new(tokio::spawn(operator.run(std::future::pending())));

    let child = world.until("front", |it| note(it) == "a.example").await;
    assert_eq!(
        Some(&child.metadata.owner_references.unwrap()[0].uid),
        service.metadata.uid.as_ref()
    );
    for _ in 0..3 {
        world.edit::<ConfigMap>("front", json!({"data": {"note": "b.example"}})).await;
        world.until("front", |it| note(it) == "a.example").await;
    }
    assert_eq!(world.get::<Service>("front").await, service);
}
