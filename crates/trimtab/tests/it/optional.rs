//! A step whose kind comes and goes.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt};
use trimtab::prelude::*;
use trimtab_testkit::Cluster;

use crate::world::{Burner, BurnerSpec, Kiln, World, condition, maps};

#[tokio::test(flavor = "multi_thread")]
async fn a_step_starts_and_stops_with_its_definition_and_reads_no_definition() {
    let world = World::on(Cluster::start().await.unwrap()).await;
    world.cluster.install_crd(Kiln::crd()).await.unwrap();
    let mut kilns = Reconciler::<Kiln>::new();
    let burner = step("burner", |_: &Kiln| Burner::new("b", BurnerSpec::default()));
    let burner = kilns.add(burner.ready_when_exists().if_served());
    kilns.add(step("maps", maps).after(burner));
    let _running = world.start(kilns).await;
    world.kiln("k", &["a"]).await;
    let unserved = "True NotServed: the cluster does not serve Burner (test.trimtab.dev/v1)";
    assert_eq!(condition(&world.ready::<Kiln>("k").await, "BurnerReady"), unserved);

    for _ in 0..2 {
        world.cluster.install_crd(Burner::crd()).await.unwrap();
        world.reports::<Kiln>("k", "BurnerReady", "True Ready").await;
        assert!(world.has::<Burner>("b").await);

        let definitions = Api::<CustomResourceDefinition>::all(world.cluster.client());
        definitions.delete(Burner::crd_name(), &Default::default()).await.unwrap();
        world.reports::<Kiln>("k", "BurnerReady", unserved).await;
        world.ready::<Kiln>("k").await;
    }
    let events = world.events().await;
    assert!(events.iter().all(|it| it.starts_with("Normal")), "{events:?}");
    assert!(world.tap.requests().iter().all(|it| it.resource != "customresourcedefinitions"));
}
