//! Operators that run while etcd is restored.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResourceExt;
use serde_json::json;
use trimtab_testkit::{Cluster, back_up_etcd, restore_etcd};

use crate::world::{Kiln, Running, World, kilns, note};

#[tokio::test]
async fn a_leader_and_a_standby_act_on_the_restored_state_and_see_new_parents() {
    let cluster = Cluster::builder().without_node().start().await.unwrap();
    cluster.install_crd(Kiln::crd()).await.unwrap();
    let world = World::on(cluster).await;
    let replica = async |lease| {
        let operator = world.operator().leader_election(true);
        let operator = operator.lease_duration(Duration::from_secs(lease));
        let running = Running::start(operator, kilns()).await;
        running.probes.answers("/readyz", 200).await;
        running
    };
    // The leader's Lease outlasts the restore.
    let leader = replica(3600).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    back_up_etcd(&world.cluster).await.unwrap();
    // So many that the restored server stays behind the watches.
    for count in 0..=200 {
        world.edit::<Kiln>("small", json!({"spec": {"note": format!("lost {count}")}})).await;
    }
    world.until::<ConfigMap>("a", |map| note(map) == "lost 200").await;
    let _standby = replica(30).await;

    restore_etcd(&world.cluster).await.unwrap();
    world.edit::<Kiln>("small", json!({"spec": {"note": "restored"}})).await;
    world.until::<ConfigMap>("a", |map| note(map) == "restored").await;
    world.ready::<Kiln>("small").await;

    leader.stop().await;
    world.kiln("large", &["b"]).await;
    world.ready::<Kiln>("large").await;
    assert_eq!(note(&world.get("a").await), "restored");
}
