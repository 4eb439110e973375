//! Earlier releases of `embed` labelled children with the field manager, and not with the name.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Reconciler, step};

use crate::world::{Kiln, Namespaced, World, kilns, map, note, typed};

const MANAGER: &str = "manager";

fn steps() -> Reconciler<Kiln> {
    let workload = |_: &Kiln| {
        let labels = json!({"app": "web"});
        let pod = json!({"containers": [{"name": "web", "image": "web"}]});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        typed::<Deployment>(json!({"metadata": {"name": "web"}, "spec": spec}))
    };
    let mut kilns = kilns();
    kilns.add(step("workload", workload).ready_when_exists());
    kilns.add(step("once", |kiln: &Kiln| map("once", &kiln.spec.note)).create_once());
    kilns.field_manager(MANAGER);
    kilns
}

async fn run_embedded(world: &World, name: &str) {
    let embedded = steps().embed(name, world.tap.client_in(&world.namespace)).unwrap();
    embedded.namespaces([&world.namespace]).reconcile(&world.get("small").await).await.unwrap();
}

async fn label<K: Namespaced>(world: &World, name: &str) -> String {
    world.get::<K>(name).await.labels()["trimtab.dev/operator"].clone()
}

#[tokio::test]
async fn children_labelled_with_the_field_manager_are_relabelled_or_pruned_and_no_pod_rolls() {
    for moves_to_operator in [false, true] {
        let world = World::new().await;
        world.kiln("small", &["a", "b"]).await;
        run_embedded(&world, MANAGER).await;
        let (before, uid) =
            (world.get::<Deployment>("web").await, world.uid::<ConfigMap>("a").await);

        world.edit::<Kiln>("small", json!({"spec": {"maps": ["a"], "note": "new"}})).await;
        if moves_to_operator {
            let _running = world.start(steps()).await;
            world.ready::<Kiln>("small").await;
        } else {
            run_embedded(&world, &world.namespace).await;
        }

        assert_eq!(label::<ConfigMap>(&world, "a").await, world.namespace);
        assert_eq!(label::<ConfigMap>(&world, "once").await, world.namespace);
        assert_eq!(label::<Deployment>(&world, "web").await, world.namespace);
        let (updated, once) = (world.get("a").await, world.get("once").await);
        assert_eq!((note(&updated), note(&once), updated.uid()), ("new", "", Some(uid)));
        assert!(!world.has::<ConfigMap>("b").await);
        let after = world.get::<Deployment>("web").await;
        assert_eq!((after.uid(), after.spec), (before.uid(), before.spec));
    }
}

#[tokio::test]
async fn a_name_that_cannot_be_a_label_still_works_beside_a_field_manager() {
    let world = World::new().await;
    world.kiln("small", &["a"]).await;
    run_embedded(&world, "example.com/My Host").await;
    assert_eq!(label::<ConfigMap>(&world, "a").await, MANAGER);
}
